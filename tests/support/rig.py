"""Run the scheduler and its policies on virtual time, before workers that it knows nothing of."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from math import ceil, inf
from typing import Any, NamedTuple

from snakeline.core.blocks import DOWN
from snakeline.core.build import FullScheduler
from snakeline.core.commands import Refuse, Start
from snakeline.core.control import Policy
from snakeline.core.need import CALLS, GUESSED_SLOTS, NO_HINTS, Hints
from snakeline.core.reasons import OK, Result
from snakeline.core.slot_count import Count
from snakeline.core.state import Lease, Ticket, Worker
from tests.support.machines import Machine

PATIENT = Policy(queue_limit=2**60, queue_timeout=inf, stuck_timeout=inf, retries=0)


class Call(NamedTuple):
    arrival: float
    work: float
    kind: int | None = 0
    """None keeps the policies from learning, which leaves a plain queue or least connections."""
    hints: Hints = NO_HINTS
    timeout: float = inf
    about: Any = None
    """For `work_of`."""


@dataclass(slots=True)
class Record:
    call: Call
    worker: int | None = None
    started: float = inf
    ended: float = inf

    @property
    def latency(self) -> float:
        return self.ended - self.call.arrival


@dataclass
class Rig:
    machines: Sequence[Machine]
    slots: int | None = None
    """None if they are learned."""
    policy: Policy = PATIENT
    work_of: Callable[[Record], float] = lambda record: record.call.work
    """Called when its worker is known, as a cache may shorten it."""
    sheds: Callable[[Lease], bool] = lambda lease: False
    """Whether the worker answers 429."""
    first: Count | None = None
    """The count from which learning begins."""
    result_of: Callable[[Lease], Result] = lambda lease: OK
    told: list[tuple[float, Any]] = field(default_factory=list)
    """The plug-ins' commands, with their times."""
    now: float = 0.0
    _leases: dict[int, Lease] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.scheduler = FullScheduler(self.policy)
        self.workers = [
            Worker(str(n), {CALLS: self.slots or GUESSED_SLOTS}) for n in range(len(self.machines))
        ]
        for worker in self.workers:
            self.scheduler.add_worker(worker, 0)
            if self.slots is None:
                self.scheduler.learned.set_unstated(worker, {CALLS: self.first})
            self.scheduler.set_block(worker, DOWN, False, 0)
            self.scheduler.settle(0)

    def run(self, calls: Iterable[Call], to_the_end: bool = True) -> list[Record]:
        """The calls' times count from now. Unless `to_the_end`, it stops at the last arrival."""
        start, records = self.now, []
        for call in calls:
            records.append(record := Record(call._replace(arrival=start + call.arrival)))
            self._pass_time(record.call.arrival)
            self.now = record.call.arrival
            deadline = self.now + call.timeout
            ticket = Ticket(record, deadline=deadline, hints=call.hints, kind=call.kind)
            self.scheduler.submit(ticket, self.now)
            self.obey()
        if to_the_end:
            self._pass_time(inf)
        return records

    def crowd(self, callers: int, works: Iterable[float]) -> list[Record]:
        """Each caller sends its next when it has an answer. Some are left running at the end."""
        records = []
        for work in works:
            while len(self._leases) + self.scheduler.queue.length >= callers:
                self._pass_time(min(machine.next_due for machine in self.machines))
            records += self.run([Call(0, work)], to_the_end=False)
        return records

    def _pass_time(self, until: float) -> None:
        scheduler = self.scheduler
        while True:
            machine = min(self.machines, key=lambda each: each.next_due)
            due = min(machine.next_due, scheduler.timers.next_due)
            if due > until or due == inf:
                return
            self.now = max(due, self.now)
            if due < machine.next_due:
                scheduler.tick(self.now)
                self.obey()
                continue
            for number in machine.finish(self.now):
                lease = self._leases.pop(number)
                lease.ticket.owner.ended = self.now
                scheduler.finish(lease, self.result_of(lease), self.now)
                self.obey()

    def obey(self) -> None:
        self.scheduler.settle(self.now)
        while self.scheduler.commands:
            if isinstance(command := self.scheduler.commands.popleft(), Start):
                lease = command.lease
                if self.sheds(lease):
                    lease.was_shed = True
                    self.scheduler.finish(lease, Result.INCONCLUSIVE, self.now)
                    self.scheduler.settle(self.now)
                    continue
                self._leases[lease.ticket.number] = lease
                record = lease.ticket.owner
                record.worker, record.started = int(lease.worker.name), self.now
                machine = self.machines[record.worker]
                machine.accept(lease.ticket.number, self.work_of(record), self.now)
            elif not isinstance(command, Refuse):
                self.told.append((self.now, command))


def poisson(works: Iterable[float], rate: float, seed: int, **fields: Any) -> list[Call]:
    chance, time = random.Random(f"arrivals {seed}"), 0.0
    return [Call(time := time + chance.expovariate(rate), work, **fields) for work in works]


def uneven(works: Iterable[float], seed: int) -> list[float]:
    """No two real calls take exactly as long."""
    chance = random.Random(seed)
    return [work * chance.uniform(0.99, 1.01) for work in works]


def most_at_once(records: Iterable[Record], worker: int) -> int:
    own = [record for record in records if record.worker == worker]
    changes = sorted([(each.started, 1) for each in own] + [(each.ended, -1) for each in own])
    return max(accumulate(change for _, change in changes), default=0)


def unteaching(calls: Iterable[Call]) -> list[Call]:
    """With fixed slots these see a plain queue, and with plenty of slots least connections."""
    return [call._replace(kind=None, hints=NO_HINTS) for call in calls]


def throughput(records: Sequence[Record], start: float, end: float) -> float:
    return sum(start < record.ended <= end for record in records) / (end - start)


def percentile(values: Iterable[float], share: float) -> float:
    ordered = sorted(values)
    return ordered[max(ceil(share * len(ordered)) - 1, 0)]
