"""Keep each sequence on one worker, in order, with a slot of its own from start to end.

A sequence's slot is the lease of a ticket that does no work. When that lease is granted, its worker
gains one unit of a resource that only this sequence's requests claim. So they wait in the
scheduler like any other, can go nowhere else, and run one at a time.

In a group, the dispatcher that gets a sequence's next request takes that lease over.
"""

from __future__ import annotations

import asyncio
import itertools
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from snakeline.core.record import SEQUENCE, Record
from snakeline.core.ticket import Ending, Hints, Lease, Need, Result, Ticket
from snakeline.dispatch.live_worker import LiveWorker

if TYPE_CHECKING:
    from snakeline.dispatch.dispatcher import Dispatcher

RESOURCE_PREFIX = "sequence:"

_numbers = itertools.count()


class Key(NamedTuple):
    model: str
    id: int | str
    """The number 7 and the text "7" are different sequences."""
    version: str
    """Empty if the caller named none."""


class OpenSequence(NamedTuple):
    """One on this dispatcher, or on another of its group."""

    key: Key
    tenant: str
    worker: LiveWorker | None


class Sequence:
    def __init__(
        self,
        dispatcher: Dispatcher,
        key: Key,
        need: Need,
        longest_idle: float,
        tenant: str,
        hints: Hints,
        begun_on: LiveWorker | None,
    ) -> None:
        """`begun_on` is where it has a slot through another dispatcher."""
        self.tenant = tenant  # Whose key began it. No other tenant may use it.
        self.begun_on = begun_on
        self._dispatcher = dispatcher
        self.key = key
        self.longest_idle = longest_idle
        self._resource = f"{RESOURCE_PREFIX}{next(_numbers)}"
        self.step_need = Need(((self._resource, 1),), follow_up=True)
        self.ending = False  # Whether its latest request said that it is the last.
        self.worker: LiveWorker | None = None
        model, id_ = (ascii(part).strip("'")[:200] for part in (key.model, key.id))
        record = Record(id_.encode(), SEQUENCE, model, monotonic())
        record.hints = hints = hints._replace(cost=0.0, keys=())
        self._reservation = Ticket(self, need, hints=hints, record=record)
        self._steps: dict[Ticket, bool] = {}  # Waiting or running, and whether each is a last.
        self._open_on_worker = begun_on is not None
        self._rejected = self._is_handed_over = False
        self._idle_timer: asyncio.TimerHandle | None = None
        self._closed_by: Ending | None = None
        dispatcher.sequences[key] = self
        dispatcher.stop_learning_slots()

    @property
    def is_closed(self) -> bool:
        return self._closed_by is not None

    def submit(self, step: Ticket, last: bool) -> None:
        """Its owner must call `step_over` once both the step and its lease have ended."""
        self._stop_timer()
        self._steps[step] = last
        self.ending = last
        if not self._reservation.number:
            self._reserve()
        if self._closed_by is None:
            self._dispatcher.submit(step)
        else:
            self._dispatcher.refuse_at_once(step, self._closed_by)

    def note_rejection(self) -> None:
        """The worker turned the running step down, though its stream did not fail."""
        self._rejected = True

    def step_over(self, step: Ticket, result: Result | None) -> None:
        """The result is that of its last lease. A step that was turned down changes nothing."""
        was_last = self._steps.pop(step)
        if result in (Result.OK, Result.FAILED):
            if not self._rejected:
                self._open_on_worker = not was_last
            self._rejected = False
        if self._steps or self._closed_by is not None:
            return
        if self._open_on_worker and not self._is_handed_over:
            self.ending = False
            self._idle_timer = asyncio.get_running_loop().call_later(self.longest_idle, self.close)
        else:
            self.close()

    def hand_over(self) -> None:
        """Another dispatcher has its slot now. The requests that are here are still served."""
        self._is_handed_over = True
        if not self._steps:
            self.close()

    def close(self, ending: Ending = Ending.SEQUENCE_LOST) -> None:
        """Give its slot back, and refuse any requests that it still has."""
        if self._closed_by is not None:
            return
        self._closed_by = ending
        dispatcher, reservation = self._dispatcher, self._reservation
        del dispatcher.sequences[self.key]
        self._stop_timer()
        if self.worker is not None:
            del self.worker.sequences[self]
            dispatcher.set_capacity(self.worker, {self._resource: 0})
        for step in list(self._steps):
            if step.number:
                dispatcher.refuse(step, ending)
        if reservation.lease is None:
            dispatcher.leave(reservation)
        else:
            dispatcher.release(reservation.lease, Result.OK if self.ending else Result.INCONCLUSIVE)
        reservation.owner = None

    # As the owner of its reservation

    def start(self, lease: Lease, worker: LiveWorker) -> None:
        self.worker = worker
        worker.sequences[self] = None
        self._dispatcher.set_capacity(worker, {self._resource: 1})

    def refuse(self, ending: Ending) -> None:
        self.close(ending)

    def abandon(self) -> None:
        self.close()

    def _reserve(self) -> None:
        if self.begun_on is None:
            self._dispatcher.submit(self._reservation)
        else:
            now = self._reservation.arrived = monotonic()
            self._dispatcher.scheduler.start_on(self._reservation, self.begun_on, now)
            self._dispatcher.settle()

    def _stop_timer(self) -> None:
        if self._idle_timer is not None:
            self._idle_timer.cancel()
            self._idle_timer = None
