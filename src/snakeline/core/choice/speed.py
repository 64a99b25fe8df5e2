"""Which workers are slower than others, beyond doubt.

Workers are sorted into tiers. Within one they count as equal, and share the work evenly.
"""

from dataclasses import dataclass
from math import exp, inf, log, sqrt

from snakeline.core.worker import Worker

LEAST_SAMPLES = 8
LEAST_RATIO = log(1.5)
LEAST_SECONDS = 0.005  # A smaller difference may be the network's, or the operating system's.
LASTING = 1.0  # Seconds. A shorter slowness may be a neighbour's burst.
CERTAINTY = 5.0  # In standard errors.
FURTHEST = 2.0  # One odd request moves an estimate by no more than this many logs would.
CHANCES = 3  # To show that it was only unlucky, when it has just been found slow.
# A slow worker may get no work at all, so it is tried after this many answers from the others.
RETRY_AFTER = 128
RETRY_AFTER_FOR_EACH_SLOWNESS = 32


@dataclass(slots=True)
class _Record:
    mean: float = 0.0
    """Of the logs of its times, each against the usual time for that kind of request."""
    count: int = 0
    slow_since: float = inf
    chances: int = 0
    latest: int = 0
    """The number of its latest answer among the pool's."""


class Speeds:
    def __init__(self) -> None:
        self.changed: dict[Worker, None] = {}  # Their places among the free workers are stale.
        self.fast_slots = 0  # Of the fastest tier, if there is a slower one.
        self._records: dict[Worker, _Record] = {}
        self._variance = 0.0  # Of one worker's samples.
        self._memory = float(LEAST_SAMPLES)
        self._answers = 0
        self._sorted_at = 0
        self._tried_at = 0

    def forget(self, worker: Worker) -> None:
        self._records.pop(worker, None)
        self.changed.pop(worker, None)
        worker.slowness = worker.latency_weight = 1.0

    def learn(self, worker: Worker, surprise: float, usual: float, now: float) -> None:
        """`surprise` already allows for the worker's slowness as it was known."""
        record = self._records.get(worker) or self._records.setdefault(worker, _Record())
        self._answers = record.latest = self._answers + 1
        sample = surprise if worker.slowness == 1 else surprise + log(worker.slowness)
        gap = max(-FURTHEST, min(sample - record.mean, FURTHEST))
        if record.count:
            self._variance += (gap * gap - self._variance) / min(self._answers, 256)
        record.count += 1
        record.mean += gap / min(record.count, self._memory)
        if worker.slowness > 1:
            record.chances -= (is_slow_again := sample > log(worker.slowness) / 2)
            if record.chances > 0 or not is_slow_again:  # It may have recovered: find out at once.
                self._give_a_try(worker)
        if self._answers - self._sorted_at >= 16 + len(self._records):
            self._sort(usual, now)

    def _sort(self, usual: float, now: float) -> None:
        self._sorted_at = self._answers
        self._memory = min(max(32 * self._variance, LEAST_SAMPLES), 64)
        # A fast worker that is too busy to be measured is no yardstick.
        stale = self._answers - 64 * len(self._records)
        known = [
            (worker, record)
            for worker, record in self._records.items()
            if record.count >= max(LEAST_SAMPLES, self._memory / 2)
            and worker.in_service
            and (record.latest > stale or worker.slowness > 1)
        ]
        tiers: list[_Tier] = []
        for worker, record in sorted(known, key=lambda pair: pair[1].mean):
            weight = min(record.count, 2 * self._memory - 1)
            if not tiers or self._is_slower(record.mean, weight, tiers[-1], usual):
                tiers.append(_Tier([], 0.0, 0.0))
            tiers[-1].add(worker, record.mean, weight)
        for tier in tiers:
            # In steps of a quarter of a doubling, so that it seldom changes.
            slowness = 2 ** (round(4 * (tier.mean - tiers[0].mean) / log(2)) / 4)
            for worker in tier.workers:
                record = self._records[worker]
                record.slow_since = min(record.slow_since, now) if slowness > 1 else inf
                is_too_soon = worker.slowness == 1 and now < record.slow_since + LASTING
                if worker.slowness != slowness and not is_too_soon:
                    is_new, worker.slowness = worker.slowness == 1, slowness
                    if is_new:
                        record.chances, worker.latency_weight = CHANCES, 1.0
                    elif worker.latency_weight > 1:
                        worker.latency_weight = slowness
                    self.changed[worker] = None
        self.fast_slots = sum(each.slots for each in tiers[0].workers) if len(tiers) > 1 else 0
        self._retry_one(
            [worker for tier in tiers[1:] for worker in tier.workers if worker.slowness > 1]
        )

    def _is_slower(self, mean: float, weight: float, tier: "_Tier", usual: float) -> bool:
        gap = mean - tier.mean
        error = sqrt(self._variance * (1 / weight + 1 / tier.weight))
        return gap > max(LEAST_RATIO, CERTAINTY * error) and usual * (exp(gap) - 1) > LEAST_SECONDS

    def _retry_one(self, slow: list[Worker]) -> None:
        if worker := min(slow, key=lambda each: self._records[each].latest, default=None):
            since = self._answers - max(self._tried_at, self._records[worker].latest)
            if since >= max(RETRY_AFTER, RETRY_AFTER_FOR_EACH_SLOWNESS * worker.slowness):
                self._tried_at = self._answers
                self._give_a_try(worker)

    def _give_a_try(self, worker: Worker) -> None:
        worker.latency_weight = 1.0  # Until it next starts a ticket.
        self.changed[worker] = None


@dataclass(slots=True)
class _Tier:
    workers: list[Worker]
    mean: float
    weight: float

    def add(self, worker: Worker, mean: float, weight: float) -> None:
        self.workers.append(worker)
        self.weight += weight
        self.mean += (mean - self.mean) * weight / self.weight
