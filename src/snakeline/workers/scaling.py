"""Run a pool's autoscaler, and carry out what it decides."""

import asyncio
import logging
from dataclasses import replace
from time import monotonic
from typing import Protocol

from snakeline.core.scaling import Autoscaler, Load, Rule
from snakeline.dispatch.demand import demand_on
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.gauges import Scaling
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.settings.errors import SetupError
from snakeline.settings.schema import PoolSettings
from snakeline.settings.units import show_duration

log = logging.getLogger("snakeline")

INTERVAL = 0.1
WORK_IF_SLOTS_ARE_UNKNOWN = 4


class Scalable(Protocol):
    @property
    def size(self) -> int | None:
        """How many workers it has been told to have. None while that cannot be known or changed."""

    @property
    def usual_size(self) -> int: ...

    @property
    def trouble(self) -> str: ...

    def scale(self, count: int) -> None: ...


class Advice:
    """For workers that something else scales, by the metric."""

    size: int | None = 1
    usual_size = 1
    trouble = ""

    def scale(self, count: int) -> None:
        self.size = count


class Scaler:
    def __init__(self, dispatcher: Dispatcher, settings: PoolSettings, target: Scalable) -> None:
        self.target = target
        self._dispatcher = dispatcher
        self._settings = settings
        self._autoscaler = Autoscaler(self._rule())
        self._per_worker = 1  # Remembered while there is no worker to tell it.
        self._works_seen = 0.0
        self._task = asyncio.create_task(self._run())

    def configure(self, settings: PoolSettings) -> None:
        self._settings = settings

    def scale_by_hand(self, count: int) -> None:
        fewest, most, *_ = self._autoscaler.rule
        if not fewest <= count <= most:
            raise SetupError(
                f"pool {self._dispatcher.name} scales by itself, from {fewest} to {most} workers; "
                "change --min-workers or --max-workers"
            )
        self.target.scale(count)

    def close(self) -> None:
        self._task.cancel()
        self._dispatcher.scaling = None

    def _rule(self) -> Rule:
        settings = self._settings
        bounds = settings.bounds(self.target.usual_size)
        return Rule(*bounds, settings.scale_wait, settings.scale_down_after)

    async def _run(self) -> None:
        dispatcher = self._dispatcher
        while True:
            self._autoscaler.rule = self._rule()  # A service's own number is known only later.
            if (size := self.target.size) is not None:
                self._decide(size)
            fewest, most, *_ = self._autoscaler.rule
            shown = dispatcher.scaling or Scaling(fewest, most, fewest, 1)
            dispatcher.scaling = replace(shown, trouble=self.target.trouble)
            await asyncio.sleep(INTERVAL)

    def _decide(self, size: int) -> None:
        load, rule = self._load(size), self._autoscaler.rule
        wanted = self._autoscaler.decide(size, load, monotonic())
        self._dispatcher.scaling = Scaling(rule.fewest, rule.most, wanted, load.per_worker)
        if wanted != size and self._may_act(grows=wanted > size):
            why = (
                f"{load.work} waiting or running, and a longest wait of {load.longest_wait:.1f}s"
                if wanted > size
                else f"no more were needed in {show_duration(rule.down_after)}"
            )
            log.info("scaling pool %s from %d to %d: %s", self._dispatcher.name, size, wanted, why)
            self.target.scale(wanted)

    def _may_act(self, grows: bool) -> bool:
        """Only a group's leader scales a Deployment. Cut off, it sees too little to shrink it."""
        group = self._dispatcher.group
        if group is None or not self._settings.scale_target:
            return True
        return group.leads or (grows and group.led_when_cut_off)

    def _load(self, size: int) -> Load:
        dispatcher = self._dispatcher
        demand = demand_on(dispatcher)
        present = [w for w in dispatcher.workers if (w.ready or w.is_left_out) and not w.leaving]
        if present:
            self._per_worker = max(
                sum(_work_for(dispatcher, each) for each in present) // len(present), 1
            )
        seen, self._works_seen = self._works_seen, demand.worked
        return Load(
            demand.work,
            self._settings.work_per_worker or self._per_worker,
            demand.longest_wait,
            starting=max(size - len(present), 0),
            patient_work=demand.patient_work,
            in_use=seen != self._works_seen or not all(w.is_quiet for w in present),
        )


def _work_for(dispatcher: Dispatcher, worker: LiveWorker) -> int:
    slots = worker.stated_slots.number or sum(model.slots or 0 for model in worker.models.values())
    subqueues = dispatcher.scheduler.index.subqueues_of[worker]
    batches = (each.need.batching.most for each in subqueues if each.need.batching)
    return (slots or WORK_IF_SLOTS_ARE_UNKNOWN) * max(batches, default=1)


def by_worth(workers: list[LiveWorker]) -> list[LiveWorker]:
    """The least useful come last, and among equals the newest."""
    return sorted(
        workers,
        key=lambda w: (not w.in_service, -w.load, -w.websockets),
    )
