"""Learn which workers are slower beyond doubt, and let a ticket wait for a much faster one.

Workers are sorted into tiers. Within one they count as equal, and share the work evenly.
"""

from collections import deque
from dataclasses import dataclass
from itertools import islice
from math import exp, inf, log, sqrt
from typing import Final

from snakeline.core.control import Control
from snakeline.core.costs import Costs, shows_cost
from snakeline.core.learning.observer import Observer
from snakeline.core.need import Need
from snakeline.core.plugin import Nominee, Scorer
from snakeline.core.reasons import Choice, Result, Wait
from snakeline.core.state import Lease, Ticket, Worker

MUCH_SLOWER: Final = 2.0
PATIENCE = 0.5  # A ticket waits for this share of the time that it would lose on a slow worker.
WORKERS_COMPARED = 4
LEAST_SAMPLES = 8
LEAST_RATIO = log(1.5)
LEAST_SECONDS = 0.005  # A smaller difference may be the network's, or the operating system's.
LASTING = 1.0  # Seconds. A shorter slowness may be a neighbour's burst.
CERTAINTY = 5.0  # In standard errors.
FURTHEST = 2.0  # One odd request moves an estimate by no more than this many logs would.
CHANCES = 3  # A worker just found slow gets this many tries to show that it was only unlucky.
# A slow worker may get no work at all, so it is tried after this many answers from the others.
RETRY_AFTER = 128
RETRY_AFTER_FOR_EACH_SLOWNESS = 32


@dataclass(slots=True)
class _Record:
    mean: float = 0.0
    """The mean log of its times, each against the usual time for that kind of request."""
    count: int = 0
    slow_since: float = inf
    chances: int = 0
    latest: int = 0
    """The number of its latest answer among the pool's."""


class Speeds(Scorer):
    def __init__(self, control: Control, costs: Costs, observer: Observer) -> None:
        super().__init__(control)
        self._costs = costs
        self._observer = observer
        self._timed: dict[Worker, Lease] = {}  # The lease from which each speed will be learned.
        self._fastest: dict[Need, tuple[deque[Worker], int]] = {}  # A cache, with their slots.
        self._has_tiers = False
        self._records: dict[Worker, _Record] = {}
        self._variance = 0.0  # The variance within one worker's samples.
        self._memory = float(LEAST_SAMPLES)
        self._answers = 0
        self._sorted_at = 0
        self._tried_at = 0

    def nominate(self, ticket: Ticket, free: Worker) -> Nominee | None:
        if free.latency_weight < MUCH_SLOWER:
            return None
        need = ticket.need
        fastest, slots = self._fastest_for(need)
        if not fastest or free.latency_weight < MUCH_SLOWER * fastest[0].slowness:
            return None
        fastest.rotate(WORKERS_COMPARED)
        compared = islice(fastest, WORKERS_COMPARED)
        fast = min(compared, key=lambda each: (not each.has_room(need), each.standing))
        if fast.has_room(need) and not fast.room_is_known(need):
            return None  # It may be queueing inside, and its standing has allowed for that.
        # As many may wait as the fast workers would start within the wait.
        most = PATIENCE * (free.latency_weight / fast.slowness - 1) * slots
        return Nominee(fast, Wait.FASTER_WORKER, int(most), inf, PATIENCE, accepts_equals=True)

    def delay(self, ticket: Ticket, worker: Worker, now: float) -> float:
        return (worker.latency_weight - 1) * self._costs.expected(ticket)

    def on_start(self, lease: Lease, now: float) -> None:
        worker = lease.worker
        if worker.latency_weight != worker.slowness:
            worker.latency_weight, lease.choice = worker.slowness, Choice.NEW_TRY
        if lease.ticket.kind is None or (self._costs.is_sampling and not self._has_tiers):
            return
        # One lease is timed at a time, as requests that overlap tend to be slow together.
        if worker not in self._timed and not self._observer.may_be_queued(lease):
            self._timed[worker] = lease

    def on_finish(self, lease: Lease, result: Result, now: float) -> None:
        """This must come before `Costs` takes the same answer into its usual time."""
        worker = lease.worker
        if not self._timed or self._timed.get(worker) is not lease:
            return
        del self._timed[worker]
        if shows_cost(lease, result, now):
            surprise = self._costs.surprise(lease.ticket, (now - lease.started) / worker.slowness)
            if surprise is not None:
                self._learn(worker, surprise, self._costs.overall.mean, now)

    def on_change(self, worker: Worker, now: float) -> None:
        self._fastest.clear()

    def on_reset(self, worker: Worker, now: float) -> None:
        self._records.pop(worker, None)
        worker.slowness = worker.latency_weight = 1.0

    def _fastest_for(self, need: Need) -> tuple[deque[Worker], int]:
        if need not in self._fastest:
            able = [each for each in self.control.index.able_to_serve(need) if each.in_service]
            least = min([each.slowness for each in able], default=1.0)
            tier = deque([each for each in able if each.slowness == least])
            self._fastest[need] = tier, sum([each.slots_for(need) for each in tier])
        return self._fastest[need]

    def _learn(self, worker: Worker, surprise: float, usual: float, now: float) -> None:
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
                self._retry(worker)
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
            # Slowness goes in steps of a quarter of a doubling, so that it seldom changes.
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
                    self.control.refill(worker)
        self._has_tiers = len(tiers) > 1
        self._fastest.clear()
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
                self._retry(worker)

    def _retry(self, worker: Worker) -> None:
        worker.latency_weight = 1.0  # This lasts until it next starts a ticket.
        self.control.refill(worker)


@dataclass(slots=True)
class _Tier:
    workers: list[Worker]
    mean: float
    weight: float

    def add(self, worker: Worker, mean: float, weight: float) -> None:
        self.workers.append(worker)
        self.weight += weight
        self.mean += (mean - self.mean) * weight / self.weight
