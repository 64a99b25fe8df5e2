"""Simulated pools with bad input, and with workers that fall sick."""

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from snakeline.core.health.ejection import Announce
from snakeline.core.health.replacement import Replace
from snakeline.core.reasons import FAILED, OK, Result
from tests.support.machines import Threads
from tests.support.rig import Call, Rig

BAD_SHARE = 0.05
TIME_TO_FAIL = 0.002


class Input(NamedTuple):
    fingerprint: int
    status: int = 200
    """What a healthy worker answers."""


def heavy_tailed(chance, mean):
    """Pareto times, whose variance is infinite."""
    return mean * chance.paretovariate(1.5) / 3


def traffic(count, rate, mean, seed, burst=0, density=1.0, time_of=heavy_tailed):
    """Poisson arrivals. With `burst`, 5% are bad, in bursts of about that many, all different.

    `density` is the share of the requests in a burst that are bad.
    """
    chance, time, left, status = random.Random(f"traffic {seed}"), 0.0, 0, 200
    for number in range(1, count + 1):
        if burst and not left and chance.random() < BAD_SHARE / burst / (1 - BAD_SHARE / density):
            left, status = chance.randint(1, 2 * burst - 1), chance.choice([400, 422, 500, 500])
        is_bad = left > 0 and chance.random() < density
        left -= is_bad
        time += chance.expovariate(rate)
        yield Call(time, time_of(chance, mean), about=Input(number, status if is_bad else 200))


def _time_to_answer(record, status):
    return {200: record.call.work, 0: 3600}.get(status, TIME_TO_FAIL)


@dataclass
class Ward:
    """All requests come from one address, as through an ingress, so that tells nothing."""

    workers: int
    width: int = 1
    slots: int | None = 1
    status_of: Callable[[int, float], int] = lambda worker, now: 200
    """What that worker answers to good input. Zero is no answer for an hour."""
    time_to_start: float = 30.0
    lost: list = field(default_factory=list)

    def __post_init__(self):
        machines = [Threads(self.width) for _ in range(self.workers)]
        self.rig = Rig(machines, self.slots, work_of=self._work_of, result_of=self._result_of)
        self._statuses = {}
        for worker in self.rig.workers:
            worker.time_to_start = self.time_to_start

    def run(self, calls, to_the_end=True):
        self.records = self.rig.run(calls, to_the_end)
        return self

    @property
    def ejections(self):
        """The time and the worker of each."""
        told = self.rig.told
        return [(t, int(e.worker.name)) for t, e in told if isinstance(e, Announce) and e.evidence]

    @property
    def replacements(self):
        return [(t, int(e.worker.name)) for t, e in self.rig.told if isinstance(e, Replace)]

    def _work_of(self, record):
        status = self.status_of(record.worker, self.rig.now)
        if status != 200:
            self.lost.append(record)
        status = self._statuses[id(record)] = record.call.about.status if status == 200 else status
        return _time_to_answer(record, status)

    def _result_of(self, lease):
        record = lease.ticket.owner
        status = self._statuses.pop(id(record))
        lease.fingerprint, lease.caller = record.call.about.fingerprint, b"ingress"
        if status in (0, 200):
            return OK
        lease.symptom, lease.was_shed = f"status {status}", status in (429, 503)
        return FAILED if status >= 500 else Result.INCONCLUSIVE
