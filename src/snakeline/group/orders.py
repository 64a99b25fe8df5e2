"""Give the other dispatchers what is ordered here, and carry out theirs."""

import logging
from typing import Any, cast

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
                self.drain_as_ordered(worker)
        elif model_manager is None or value is None:
            return
        elif order == Order.PIN:
            model_manager.placement.pin(name, value)
        elif order == Order.ALIAS and value:
            model_manager.aliases[name] = value
        elif order == Order.ALIAS:
            model_manager.aliases.pop(name, None)

    def is_drained(self, name: str) -> bool:
        books = self._group.books
        by_hand = (self._pool, f"{Order.DRAIN} {name}") in books.facts
        return by_hand or bool(books.noted(self._pool, f"{Order.DRAIN_TO_REMOVE} {name}"))

    def drain_as_ordered(self, worker: LiveWorker) -> None:
        draining = self.is_drained(worker.name)
        is_common = worker.is_shared or not self._dispatcher.settings.starts_workers
        if is_common and not worker.leaving and draining != worker.draining:
            verb = "draining" if draining else "resuming"
            log.info("%s %s, as another dispatcher does", verb, worker.name)
            self._dispatcher.set_draining(worker, draining)
