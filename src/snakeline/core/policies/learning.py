"""Tell each policy what it needs to know of a lease's start and end."""

from typing import Final

from snakeline.core.capacity.learner import SlotLearner
from snakeline.core.choice.speed import Speeds
from snakeline.core.costs import MEMORY, Costs
from snakeline.core.order.deadlines import Deadlines
from snakeline.core.picker import Preference
from snakeline.core.queue.index import WorkerIndex
from snakeline.core.queue.shares import Shares
from snakeline.core.ticket import OK, UNSENT, Choice, Lease, Result

# Calls this quick cost less to send than to learn from, and there is little to gain by it.
QUICK: Final = 0.005
SKIPPED_WHILE_QUICK: Final = 15


class Learning:
    def __init__(self, index: WorkerIndex) -> None:
        self.costs = Costs()
        self.speeds = Speeds()
        self.slots = SlotLearner()
        self.shares = Shares()
        self.deadlines = Deadlines(self.costs)
        self.preference = Preference(index, self.costs, self.speeds)
        self.running = 0  # Of the tickets that have a kind.
        self.is_sampling = False  # Then slots are not limited, and few quick answers are looked at.
        self._skips = 0
        self._index = index

    def note_start(self, lease: Lease, now: float) -> None:
        """The worker already has the lease."""
        ticket, worker = lease.ticket, lease.worker
        if worker.latency_weight != worker.slowness:
            worker.latency_weight, lease.choice = worker.slowness, Choice.NEW_TRY
        if worker.learns and not self.is_sampling:
            self.slots.note_start(lease, now)
        if ticket.kind is None:
            return
        self.running += 1
        # One at a time, as requests that overlap tend to be slow together, whatever the worker.
        if worker.timed is None and not self.is_sampling and lease.level <= self.slots.unqueued:
            worker.timed = lease
        if self.shares.are_contested:
            lease.charged = self.costs.expected(ticket)
            self.shares.charge(ticket.share, lease.charged)
        if ticket.hints.keys:
            warmth, workers = self.preference.warmth, len(self._index.workers)
            if (home := warmth.note(ticket.hints.keys, worker.name, workers)) is not None:
                lease.choice = Choice.WARM if home == worker.name else Choice.NOT_WARM

    def note_end(self, lease: Lease, result: Result, now: float) -> None:
        """The worker still has the lease. Only whole answers teach, as failures are often quick."""
        ticket, worker = lease.ticket, lease.worker
        is_answer = result is OK and ticket.kind is not None and not lease.timed_out
        if lease.was_shed:
            self.is_sampling = False
        if worker.learns and not self.is_sampling:
            self.slots.note_end(lease, is_answer, now)
        if ticket.kind is None:
            return
        self.running -= 1
        if shows_speed := worker.timed is lease:
            worker.timed = None
        seconds = (now - lease.started) / worker.slowness
        if lease.charged:
            self.shares.correct(ticket.share, (result is not UNSENT) * seconds - lease.charged)
        if self._skips and self.is_sampling and seconds < QUICK:
            self._skips -= 1
        elif is_answer and seconds > 0:
            surprise, overall = self.costs.learn(ticket, seconds), self.costs.overall
            if surprise is not None and shows_speed:
                self.speeds.learn(worker, surprise, overall.mean, now)
            self._skips = SKIPPED_WHILE_QUICK
            is_quick = overall.mean < QUICK and overall.count == MEMORY
            are_equal = not (self.speeds.fast_slots or self.speeds.changed)
            self.is_sampling = is_quick and self.slots.is_idle and are_equal
