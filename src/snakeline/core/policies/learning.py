"""Tell each policy what it needs to know of a lease's start and end."""

from snakeline.core.policies.costs import Costs
from snakeline.core.policies.deadlines import Deadlines
from snakeline.core.policies.preference import Preference
from snakeline.core.policies.shares import Shares
from snakeline.core.policies.slots import SlotLearner
from snakeline.core.policies.speeds import Speeds
from snakeline.core.roster import Roster
from snakeline.core.ticket import OK, UNSENT, Lease, Result


class Learning:
    def __init__(self, roster: Roster) -> None:
        self.costs = Costs()
        self.speeds = Speeds()
        self.slots = SlotLearner()
        self.shares = Shares()
        self.deadlines = Deadlines(self.costs)
        self.preference = Preference(roster, self.costs, self.speeds)
        self.running = 0  # Of the tickets that have a kind.
        self._roster = roster

    def note_start(self, lease: Lease, now: float) -> None:
        """The worker already has the lease."""
        ticket, worker = lease.ticket, lease.worker
        worker.handicap = worker.slowness
        if worker.learns:
            self.slots.note_start(lease, now)
        if ticket.kind is None:
            return
        self.running += 1
        # One at a time, as requests that overlap tend to be slow together, whatever the worker.
        if worker.timed is None and lease.level <= self.slots.unqueued:
            worker.timed = lease
        if self.shares.are_contested:
            lease.charged = self.costs.expected(ticket)
            self.shares.charge(ticket.share, lease.charged)
        if ticket.hints.keys:
            self.preference.warmth.note(ticket.hints.keys, worker.name, len(self._roster.workers))

    def note_end(self, lease: Lease, result: Result, now: float) -> None:
        """The worker still has the lease. Only whole answers teach, as failures are often quick."""
        ticket, worker = lease.ticket, lease.worker
        is_answer = result is OK and ticket.kind is not None and not lease.set_aside
        if worker.learns:
            self.slots.note_end(lease, is_answer, now)
        if ticket.kind is None:
            return
        self.running -= 1
        if shows_speed := worker.timed is lease:
            worker.timed = None
        seconds = (now - lease.started) / worker.slowness
        if lease.charged:
            self.shares.correct(ticket.share, (result is not UNSENT) * seconds - lease.charged)
        if is_answer and seconds > 0:
            surprise = self.costs.learn(ticket, seconds)
            if surprise is not None and shows_speed:
                self.speeds.learn(worker, surprise, self.costs.overall.mean, now)
