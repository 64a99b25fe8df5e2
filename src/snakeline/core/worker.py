"""The scheduler's record of one worker."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from snakeline.core.ticket import CALLS, JOBS, Lease, Need

if TYPE_CHECKING:
    from snakeline.core.queue.subqueue import SubQueue

NEVER_ASKS: Final = -1
ANY_NUMBER: Final = 2**30


class Worker:
    """Capacity and condition of one server process. Only the scheduler changes it."""

    def __init__(self, name: str, capacity: dict[str, int]) -> None:
        self.name = name
        self.capacity = {resource: amount for resource, amount in capacity.items() if amount}
        self.used = dict.fromkeys(capacity, 0)
        self.leases: dict[Lease, None] = {}  # A set that iterates in a repeatable order.
        self.subqueues: list[SubQueue] = []  # Those whose tickets it can serve.
        self.turn = 0  # Rises with each change, so the lowest has been left alone longest.
        self.busy = 0.0  # Seconds of its slots that ended leases have used.
        self.learns = False  # Whether its slots are the learner's to set.
        self.knows_slots = True  # Or they are only a high guess, and it may be queueing.
        self.slowness = 1.0  # Its times, against those of the fastest workers.
        self.latency_weight = 1.0  # The same, except while it is being given a new try.
        self.timed: Lease | None = None  # The one from which its speed will be learned.

        self.is_shared = False  # Whether other dispatchers may give it work.
        self.elsewhere: dict[str, int] = {}  # The part of `used` that is theirs.
        self.leases_elsewhere = 0

        self.ready = False
        self.draining = False
        self.withheld = False  # The ledger says that its slots are in use elsewhere.
        self.resting = False  # Takes nothing until a set time.
        self.asks = NEVER_ASKS  # How many tickets a worker that pulls its work would take now.
        self.job_limit = ANY_NUMBER  # It is lowered for a while when the worker refuses a job.

        self.failures = 0  # In a row.
        self.contained = False  # Takes one trial at a time, with rests between.
        self.rest = 0.0
        self.successes_at_rest = 0  # The pool's, when its latest rest began.
        self.trial: Lease | None = None

    @property
    def slots(self) -> int:
        return self.capacity.get(CALLS, 0)

    @property
    def standing(self) -> tuple[float, int]:
        """The free worker with the lowest should finish soonest, and has been idle longest."""
        return (len(self.leases) + self.leases_elsewhere + 1) * self.latency_weight, self.turn

    @property
    def in_service(self) -> bool:
        return self.ready and not self.draining and not self.contained

    @property
    def has_work(self) -> bool:
        """From any dispatcher."""
        return bool(self.leases or self.leases_elsewhere)

    def used_here(self, resource: str) -> int:
        return self.used.get(resource, 0) - self.elsewhere.get(resource, 0)

    def busy_until(self, now: float) -> float:
        """Seconds of its slots that have been used."""
        holders = {lease.batch.first if lease.batch else lease for lease in self.leases}
        times = [now - each.started for each in holders if (CALLS, 1) in each.ticket.need.claims]
        return self.busy + sum(times)

    def can_serve(self, need: Need) -> bool:
        """Whether it could run such a ticket if it were idle."""
        for resource, amount in need.claims:
            if self.capacity.get(resource, 0) < amount:
                return False
        return need.worker in (None, self.name)

    def has_room(self, need: Need) -> bool:
        """Whether a ticket that it can serve could start on it now."""
        if not self.ready or self.withheld or not self.asks:
            return False
        if (self.draining or self.resting or self.trial) and not need.follow_up:
            return False
        if need.background and self.used_here(JOBS) >= self.job_limit:
            return False
        for resource, amount in need.claims:
            if self.used[resource] + amount > self.capacity[resource]:
                return False
        return True
