"""One pool: a queue that outlasts any change of its workers."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from snakeline.app.generation import Generation
from snakeline.app.shared import Shared
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.models.executor import LoadExecutor
from snakeline.proxy.routing import Destination
from snakeline.settings.errors import SetupError
from snakeline.settings.schema import PoolSettings
from snakeline.settings.values import MOST_WORKERS
from snakeline.workers.scaling import Advice, Scalable, Scaler
from snakeline.workers.started_fleet import StartedFleet

if TYPE_CHECKING:
    from snakeline.workers.deployment import Deployment


class Pool:
    def __init__(self, name: str, settings: PoolSettings, shared: Shared) -> None:
        self.dispatcher = Dispatcher(name, settings)
        if (model_manager := self.dispatcher.model_manager) is not None:
            model_manager.attach(LoadExecutor(self.dispatcher, model_manager))
        if shared.group is not None:
            from snakeline.group.pool import SharedPool  # It needs an extra.

            SharedPool(shared.group, self.dispatcher)
        self.generations: list[Generation] = []  # Starting, current and retiring.
        self._numbers = itertools.count(1)
        self._shared = shared
        self._scaler: Scaler | None = None
        self._deployment: Deployment | None = None
        self._scaled_as: object = None
        self.current = self.new_generation(settings)

    def new_generation(self, settings: PoolSettings) -> Generation:
        generation = Generation(self.dispatcher, settings, next(self._numbers), self._shared)
        self.generations.append(generation)
        return generation

    def destination(self, **changes: object) -> Destination:
        current = self.current
        settings = current.settings.model_copy(update=changes)
        return self._shared.destination(self.dispatcher, settings, current.bypass, current.methods)

    def scale_by_hand(self, count: int) -> None:
        if self._scaler is not None and not isinstance(self._scaler.target, Advice):
            self._scaler.scale_by_hand(count)
        elif self.current.fleet is not None:
            self.current.fleet.scale(count)
            self.current.scaled_to = count
        else:
            raise SetupError(f"pool {self.dispatcher.name} is starting; try again later")

    def scale_as_set(self) -> None:
        """Start, change or stop the autoscaler, as the current settings have it."""
        settings = self.current.settings
        scaled_as = (settings.scales, settings.scale_target, settings.starts_workers)
        if scaled_as != self._scaled_as:
            self.stop_scaling()
            self._scaled_as = scaled_as
        if self._scaler is not None:
            self._scaler.configure(settings)
        elif settings.scales:
            self._scaler = Scaler(self.dispatcher, settings, self._target(settings))

    def stop_scaling(self) -> None:
        for part in (self._scaler, self._deployment):
            if part is not None:
                part.close()
        self._scaler = self._deployment = None

    def _target(self, settings: PoolSettings) -> Scalable:
        if settings.scale_target:
            from snakeline.workers.deployment import Deployment

            self._deployment = Deployment(self.dispatcher, settings.scale_target)
            return self._deployment
        return _Processes(self) if settings.starts_workers else Advice()


class _Processes:
    """Those of whichever generation is current."""

    trouble = ""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    @property
    def size(self) -> int | None:
        fleet = self._pool.current.fleet
        return fleet.size if isinstance(fleet, StartedFleet) else None

    @property
    def usual_size(self) -> int:
        fleet = self._pool.current.fleet
        return fleet.usual_size if isinstance(fleet, StartedFleet) else 1

    @property
    def room(self) -> int:
        fleet = self._pool.current.fleet
        return fleet.room if isinstance(fleet, StartedFleet) else MOST_WORKERS

    def scale(self, count: int) -> None:
        current = self._pool.current
        assert isinstance(current.fleet, StartedFleet)
        current.fleet.resize(count)
        current.scaled_to = max(count, 1)  # So that a reload's new command is tried.
