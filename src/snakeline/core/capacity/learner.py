"""Learn how many slots the workers have, where nobody has said.

Too few are ruinous and too many cost little. So a limit is set only at a knee that the evidence
shows, and is put on trial whenever requests wait behind it.
"""

from dataclasses import dataclass, field
from enum import StrEnum
from math import ceil, inf

from snakeline.core.capacity.dip import Dip
from snakeline.core.capacity.knee import Evidence
from snakeline.core.costs import route_of
from snakeline.core.need import GUESSED_SLOTS
from snakeline.core.state import Lease, Worker

SHORT_CALL = 0.01  # A worker would idle for much of the time if the next were not already there.
SHORTEST_TRIAL = 16  # Requests.
FIRST_REST, LONGEST_REST = 8, 64  # The rests between trials, in trial lengths.
LONG_QUEUE = 6  # A queue is long at this many times the slots,
PROBATION = 2000  # or at any length until this many answers have followed the knee.
TRIAL_AT_LEAST_EVERY = 60.0
STALL, SHORTEST_STALL = 4, 1.0  # A silence, in slowest recent answers and in seconds.
OUT_OF_TURN = 0.02  # Requests sent this close together may reach a worker in any order.
AT_ONCE = 0.002  # Answers are of one batch if this close, and far closer than is usual.


class Stage(StrEnum):
    OPEN = "open"
    """No knee is known."""
    SETTLED = "settled"
    TRIAL = "trial"
    """More slots than the knee are being tried."""


@dataclass(slots=True)
class _Record:
    area: float = 0.0
    """The share of the worker that each request has had, summed over time."""
    since: float = 0.0
    area_at_start: dict[Lease, float] = field(default_factory=dict)
    ended: float = -inf
    together: int = 0
    """How many have ended at that moment, or very nearly."""


class SlotLearner:
    def __init__(self) -> None:
        self.stage = Stage.OPEN
        self.knee = 0
        self.limit = GUESSED_SLOTS
        self.workers: dict[Worker, _Record] = {}
        self._evidence = Evidence()
        self._is_wall = False  # Whether nothing has ever run beyond the knee.
        self._is_confirmed = False  # No long queue may wait behind an unconfirmed limit.
        self._slowest = 0.0  # The longest recent time of a request that did not queue.
        self._answers = 0  # Since the stage began, like the next two.
        self._since_knee = 0
        self._beyond = 0  # Requests started beyond the limit.
        self._began = 0.0
        self._moved = 0.0  # When a request last ended, or the limit changed.
        self._longest_queue = 0.0
        self._rest = FIRST_REST
        self._dip = Dip()

    @property
    def unqueued(self) -> int:
        """The highest level at which a request is known not to wait inside its worker."""
        return self.knee or self._evidence.depth.value

    @property
    def is_idle(self) -> bool:
        """Whether it limits nothing."""
        return self.limit == GUESSED_SLOTS and not self._dip.level

    @property
    def due(self) -> float:
        """When to decide again, if requests wait and nothing else happens."""
        if self.is_idle:
            return inf
        return self._moved + max(STALL * self._slowest, SHORTEST_STALL)

    @property
    def slots(self) -> int:
        """What each worker should have now."""
        limit = _more_than(self.limit) if self.stage is Stage.TRIAL else self.limit
        return min(limit, self._dip.level or limit)

    def add(self, worker: Worker) -> None:
        self.workers[worker] = _Record()

    def note_start(self, lease: Lease, now: float) -> None:
        """The worker already has the lease."""
        record, level = self.workers[lease.worker], len(lease.worker.leases)
        if level > 1:
            record.area += (now - record.since) / (level - 1)
        record.since = now
        record.area_at_start[lease] = record.area
        self._beyond += level > self.limit
        if level == 1:
            self._moved = now

    def note_end(self, lease: Lease, is_answer: bool, now: float) -> None:
        """The worker still has the lease."""
        worker = lease.worker
        record = self.workers[worker]
        record.area += (now - record.since) / len(worker.leases)
        record.since = self._moved = now
        if (area := record.area_at_start.pop(lease, None)) is None:
            return
        if is_answer and lease.started >= self._evidence.since:
            self._note_answer(lease, record, record.area - area, now)

    def decide(self, waiting: int, order_matters: bool, now: float) -> None:
        evidence = self._evidence
        if self._is_wall and evidence.depth.count_above(self.limit) > 1.5:
            self._evidence = Evidence(now)  # The workers have changed.
            self._open(now)
        elif evidence.fresh >= 16 + 2 * evidence.top or (self._dip.level and self._dip.is_due):
            evidence.age(now)
            self._review(now)
            self._is_confirmed = bool(self.knee) and any(
                map(evidence.confirms, (self.knee, self.limit))
            )
        has_tried = self.stage is Stage.TRIAL and self._beyond >= self._trial_length
        if waiting and now >= self.due:
            self._end_stall(now)
        elif has_tried and (self._is_confirmed or not waiting):
            self._enter(Stage.SETTLED, self.limit, now)
        elif waiting and self.limit < GUESSED_SLOTS and not self._dip.level:
            self._try_more(waiting, order_matters, now)
        if self._dip.is_due:
            self._turn_dip()

    @property
    def _trial_length(self) -> int:
        return max((self.limit + 2) * len(self.workers), SHORTEST_TRIAL)

    def _note_answer(self, lease: Lease, record: _Record, area: float, now: float) -> None:
        worker, level, seconds = lease.worker, lease.beside + 1, now - lease.started
        crowd = seconds / max(area, seconds / GUESSED_SLOTS)
        is_batched = now - record.ended < min(AT_ONCE, 0.1 * seconds / crowd)
        record.ended = now
        record.together = min(record.together + 1, GUESSED_SLOTS) if is_batched else 1
        depth = _overtaken(lease, min(OUT_OF_TURN, seconds / 4)) + 1
        self._evidence.add(level, seconds / worker.slowness, crowd, depth, record.together)
        self._evidence.note_route(route_of(lease.ticket.kind or 0))
        if level <= self.unqueued:
            self._slowest = max(seconds, 0.999 * self._slowest)
        self._answers += 1
        self._since_knee += 1
        self._dip.note_answer(level)

    def _turn_dip(self) -> None:
        if self._dip.level:
            self._dip.end()
        else:
            self._dip.begin(self._evidence, self.limit)

    def _review(self, now: float) -> None:
        evidence = self._evidence
        is_too_low = evidence.floor > self.limit or evidence.may_be_two_resources(self.limit)
        if self.knee and (is_too_low or evidence.gains_above(self.limit)):
            self._open(now)
        elif (knee := evidence.knee(below=self.limit)) and self._limit_for(knee) < self.limit:
            self._settle(knee, now)
        elif self.knee and evidence.is_slowed_at(self.knee):
            self._settle(self.knee - 1, now)

    def _limit_for(self, knee: int) -> int:
        is_exact = knee < 5 or knee == self._evidence.wall
        is_short = self._evidence.seconds_at(knee) < SHORT_CALL
        return knee + max(0 if is_exact else ceil(knee / 8), is_short)

    def _settle(self, knee: int, now: float) -> None:
        self.knee, self._is_wall = knee, knee >= self._evidence.depth.value
        self._enter(Stage.SETTLED, self._limit_for(knee), now)
        self._rest, self._longest_queue = FIRST_REST, self.limit * len(self.workers)
        self._since_knee = 0
        self._dip.note_limit(self.limit)

    def _try_more(self, waiting: int, order_matters: bool, now: float) -> None:
        slots = self.limit * len(self.workers)
        has_grown = waiting > 2 * self._longest_queue
        is_long = waiting > (1 if self._since_knee < PROBATION else LONG_QUEUE) * slots
        rest = min(self._rest, 2 * FIRST_REST) if is_long else self._rest
        if self.stage is Stage.OPEN:
            rest = 2 if waiting > slots else FIRST_REST
        elif order_matters and self._is_confirmed:
            # In a trial, nobody can pass what is already in a worker.
            rest = 8 * LONGEST_REST
        is_due = self._answers >= rest * self._trial_length
        is_due = is_due or (is_long and self.stage is Stage.SETTLED and not self._is_confirmed)
        is_due = is_due or now >= self._began + TRIAL_AT_LEAST_EVERY
        if self.stage is Stage.TRIAL:
            if self._answers > PROBATION + self._trial_length:  # The evidence has not come back.
                self._open(now)
        elif has_grown or is_due:
            self._longest_queue = max(waiting, slots, 0.9 * self._longest_queue)
            if self.stage is Stage.OPEN:
                self._open(now)
            else:
                self._evidence.doubt_above(self.limit, 0.25 if has_grown else 0.9)
                self._rest = min(2 * self._rest, LONGEST_REST)
                self._enter(Stage.TRIAL, self.limit, now)

    def _end_stall(self, now: float) -> None:
        """Nothing ends any more. Calls may have begun to last, or to await each other."""
        self._dip.end()
        self._evidence.doubt_above(0, 0.1)
        self._open(now)

    def _open(self, now: float) -> None:
        """Raise the limit in steps, since work that has been sent can no longer be reordered."""
        self.knee, self._is_wall, self._rest = 0, False, FIRST_REST
        self._moved = now
        self._enter(Stage.OPEN, _more_than(self.limit), now)

    def _enter(self, stage: Stage, limit: int, now: float) -> None:
        self.stage, self.limit, self._began = stage, limit, now
        self._answers = self._beyond = 0


def _overtaken(lease: Lease, margin: float) -> int:
    """How many still run on its worker that began at least that much earlier."""
    leases = list(lease.worker.leases)
    count = leases.index(lease)
    while count and lease.started - leases[count - 1].started < margin:
        count -= 1
    return count


def _more_than(limit: int) -> int:
    """Twice as many would not let a worker that batches show any gain over one."""
    return min(2 * limit + 2, GUESSED_SLOTS)
