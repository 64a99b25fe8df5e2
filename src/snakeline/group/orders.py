"""Give the other dispatchers what is ordered here, and carry out theirs."""

import logging
from typing import Any, cast

from snakeline.core.blocks import DRAINED, SCALING_IN_ELSEWHERE
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.group import Order
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.group.group import Group

log = logging.getLogger("snakeline")


class Orders:
    def __init__(self, group: Group, dispatcher: Dispatcher) -> None:
        self._group, self._dispatcher, self._pool = group, dispatcher, dispatcher.name

    def give(self, order: Order, name: str, value: str | bool) -> None:
        topic = self._pool, f"{order} {name}"
        if order is Order.DRAIN_TO_REMOVE:
            self._group.note(topic, value or None)
        else:  # That a pin or an alias has gone must be remembered, as a file may still have it.
            self._group.declare(topic, value or None if order is Order.DRAIN else value)

    def carry_out(self, key: str, value: Any) -> None:
        order, _, name = key.partition(" ")
        dispatcher, model_manager = self._dispatcher, self._dispatcher.model_manager
        if order in (Order.DRAIN, Order.DRAIN_TO_REMOVE):
            worker = cast("LiveWorker | None", dispatcher.scheduler.index.workers.get(name))
            if worker is not None:
                self.follow_drains(worker)
        elif model_manager is None or value is None:
            return
        elif order == Order.PIN:
            model_manager.placement.pin(name, value)
        elif order == Order.ALIAS and value:
            model_manager.aliases[name] = value
        elif order == Order.ALIAS:
            model_manager.aliases.pop(name, None)

    def follow_drains(self, worker: LiveWorker) -> None:
        if self._dispatcher.settings.starts_workers and not worker.is_shared:
            return  # Another dispatcher's worker of the same name is another worker.
        replica, was_draining = self._group.replica, worker.draining
        by_hand = (self._pool, f"{Order.DRAIN} {worker.name}") in replica.facts
        scalers = replica.noted(self._pool, f"{Order.DRAIN_TO_REMOVE} {worker.name}").keys()
        self._dispatcher.set_block(worker, DRAINED, by_hand)
        self._dispatcher.set_block(worker, SCALING_IN_ELSEWHERE, bool(scalers - {self._group.me}))
        if worker.draining != was_draining:
            verb = "draining" if worker.draining else "resuming"
            log.info("%s %s, as another dispatcher does", verb, worker.name)
