"""Tell the slot learner what its workers do, and set the limit that it finds."""

from collections.abc import Hashable
from math import inf
from typing import Final

from snakeline.core.capacity.learner import SlotLearner
from snakeline.core.control import Control
from snakeline.core.costs import Costs, shows_cost
from snakeline.core.need import CALLS, UNLIMITED
from snakeline.core.plugin import Plugin
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.reasons import FAILED, OK, Result
from snakeline.core.state import Lease, Limit, Ticket, Worker

LEARNED: Final = "learned"


class LearnedLimit(Plugin):
    def __init__(self, control: Control, costs: Costs) -> None:
        super().__init__(control)
        self.learner = SlotLearner()
        self._costs = costs
        # The workers whose slots nobody has stated, each with the sequences that it has open.
        self._unstated: dict[Worker, set[Ticket]] = {}
        self._watched: set[Lease] = set()
        self._limit = Limit(self.learner.slots, False)
        self._limits_nothing = True
        self._is_due = False
        self._timer_due = inf

    def set_learning(self, worker: Worker, learns: bool) -> None:
        if learns:
            self._unstated.setdefault(worker, set())
        else:
            self._unstated.pop(worker, None)
        self._update(worker)

    def may_be_queued(self, lease: Lease) -> bool:
        """Whether a lease that has just started may have to wait inside its worker."""
        return lease in self._watched and lease.beside >= self.learner.unqueued

    def on_start(self, lease: Lease, now: float) -> None:
        if self._is_awake and self._unstated and lease.worker in self.learner.workers:
            self._watched.add(lease)
            self.learner.note_start(lease, now)

    def on_finish(self, lease: Lease, result: Result, now: float) -> None:
        ticket, worker = lease.ticket, lease.worker
        if self._watched and lease in self._watched:
            self._watched.remove(lease)
            self._is_due = True
            if worker in self.learner.workers:
                self.learner.note_end(lease, self._is_awake and shows_cost(lease, result, now), now)
        # Only a sequence that the worker has taken on counts, and not one that it turned down.
        if ticket.kind is None and (sequences := self._unstated.get(worker)) is not None:
            if ticket.parent is not None and ticket.parent.lease and result in (OK, FAILED):
                sequences.add(ticket.parent)
            sequences.discard(ticket)
            self._update(worker)

    def on_wait(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        self._is_due = True

    def on_timer(self, key: Hashable, now: float) -> None:
        self._is_due, self._timer_due = True, inf

    def on_remove(self, worker: Worker, now: float) -> None:
        self.set_learning(worker, False)

    def settle(self, now: float) -> bool:
        if not self._is_due:
            return False
        self._is_due = False
        if not (self._unstated and self._is_awake and self.learner.workers):
            return False
        learner, queue = self.learner, self.control.queue
        # With nothing running, as at zero workers, it is not slots that the tickets wait for.
        waiting = queue.length if self._costs.running else 0
        learner.decide(waiting, queue.shares.are_contested, now)
        self._limits_nothing = learner.is_idle
        due = learner.due if waiting else inf
        if due < self._timer_due or (due == inf != self._timer_due):
            self._timer_due = due
            self.set_timer(None, due)
        former, self._limit = self._limit, Limit(learner.slots, bool(learner.knee))
        if self._limit == former:
            return False
        for worker in list(learner.workers):
            self._update(worker)
        return True

    @property
    def _is_awake(self) -> bool:
        """Very quick calls cost less to send than to learn from, so no limit is looked for."""
        return not (self._costs.is_sampling and self._limits_nothing)

    def _update(self, worker: Worker) -> None:
        """Open sequences hold slots while they do no work, so a limit would keep new ones out."""
        learns = worker in self._unstated and not self._unstated[worker]
        if not learns:
            self.learner.workers.pop(worker, None)
        elif worker not in self.learner.workers:
            self.learner.add(worker)
        most = self._limit.most if learns else UNLIMITED
        self.control.set_limit(worker, LEARNED, CALLS, most, self._limit.is_sure)
