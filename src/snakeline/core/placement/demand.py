"""Tell placement of one pool's tickets: which wait for a model, and which have used one."""

from math import inf

from snakeline.core.commands import Settle
from snakeline.core.control import Control
from snakeline.core.placement.placement import Placement
from snakeline.core.placement.records import PlacedModel
from snakeline.core.plugin import Plugin
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.reasons import OK, Ending, Result
from snakeline.core.state import Lease, Ticket, Worker


class Demand(Plugin):
    def __init__(self, control: Control, placement: Placement) -> None:
        super().__init__(control)
        self._placement = placement

    def check_arrival(self, ticket: Ticket, now: float) -> Ending | None:
        if (name := ticket.need.model) is None:
            return None
        placement = self._placement
        model, names = placement.models.get(name), placement.names
        if model is None or not model.serving:
            if name not in names.known and not (model and model.copies):
                placement.look_up(now)
                if not names.is_reading:
                    return Ending.UNKNOWN_MODEL
                names.unconfirmed[name] = None
            model = placement.model(name)
            placement.dirty_models[model] = None
            if name not in names.unconfirmed and (ending := placement.refusal_for(name, now)):
                return ending
            placement.count(model, "misses")
        else:
            placement.count(model, "hits")
        placement.note_use(model, now)
        return None

    def on_wait(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        if ticket.need.model is not None and ticket not in self.control.queue.aside:
            self._placement.add_waiter(ticket.need.model, ticket)

    def on_wait_end(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        if ticket.need.model is not None and ticket not in self.control.queue.aside:
            self._placement.remove_waiter(ticket.need.model, ticket)

    def on_start(self, lease: Lease, now: float) -> None:
        ticket = lease.ticket
        model = self._placement.models.get(ticket.need.model or "")
        copy = model.copies.get(lease.worker) if model else None
        if copy is not None and copy.since > ticket.arrived and ticket.record is not None:
            ticket.record.load = copy.started, copy.since

    def on_finish(self, lease: Lease, result: Result, now: float) -> None:
        ticket = lease.ticket
        model = self._placement.models.get((ticket.parent or ticket).need.model or "")
        if model is None:
            return
        model.answered_at = now
        if not ticket.is_spare:
            model.live_at = now
        if (copy := model.copies.get(lease.worker)) is not None:
            copy.worth_lasts = -inf
        if ticket.parent is not None:
            self._placement.note_use(model, now)
        if result is OK:
            took = (now - lease.started) / (lease.batch.size if lease.batch else 1)
            model.work += took
            model.work_time += (took - model.work_time) / (8 if model.work_time else 1)


class ServerDemand(Demand):
    """For the pool of one swapped model. Its placement runs beside the cards, which pools share."""

    def __init__(self, model: PlacedModel, placement: Placement) -> None:
        super().__init__(model.control, placement)
        self._model = model
        self._changed: dict[Worker, None] = {}
        self._is_news = False

    def check_arrival(self, ticket: Ticket, now: float) -> Ending | None:
        self._is_news = True
        return super().check_arrival(ticket, now)

    def on_wait_end(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        self._is_news = True
        super().on_wait_end(ticket, subqueue, now)

    def on_change(self, worker: Worker, now: float) -> None:
        self._changed[worker] = None

    def on_offer(self, worker: Worker, now: float) -> None:
        """Its copy may have become idle, and so make room for another."""
        self._is_news = True
        if (copy := self._model.copies.get(worker)) is not None:
            self._placement.note_room(copy.devices)

    def settle(self, now: float) -> bool:
        if self._changed:
            if (copy := self._model.copies.get(self._changed.popitem()[0])) is not None:
                self._placement.inventory.update(copy, now)
            self._is_news = True
            return True
        if self._is_news:
            self._is_news = False
            self._placement.dirty_models[self._model] = None
            self.control.commands.append(Settle(self._placement.control))
        return False
