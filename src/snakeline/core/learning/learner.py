"""One worker's count: start narrow, widen while calls run at once, and settle where they wait.

A count that is too low is the worse fault, since it wastes the worker and no call shows that. So a
ceiling takes strong evidence, and is tried again from time to time.
"""

from math import ceil, inf
from typing import Final

from snakeline.core.learning.fit import REFUTED, Fit
from snakeline.core.learning.replay import TOGETHER, Replay
from snakeline.core.learning.timeline import Call, Timeline
from snakeline.core.need import GUESSED_SLOTS
from snakeline.core.slot_count import Basis, Count
from snakeline.core.state import Worker

FIRST_GROWTH: Final = 8
GROWTH: Final = 4
GROWTH_PAST_A_CEILING: Final = 2
MAY_BE_OPEN: Final = 2.0  # The odds against there being no ceiling, below which it is widened.
LONGEST_LAG: Final = 0.1  # Of a review, as a share of a call's time.

LEAST_KEPT: Final = 96  # Calls, besides two for each slot.
REVIEW_SPACING: Final = 6  # A review comes when the evidence has grown by one part in this many.
STEADY_SPACING: Final = 8  # While nothing changes, a review comes once in this many timelines,
STEADY_PAUSE: Final = 1.0  # and this many seconds.

FIRST_REST: Final = 64  # Answers between trials, for each slot.
LONGEST_REST: Final = 512
PATIENCE: Final = 24  # A trial's step doubles after this many answers for each slot of it.
CHECKS: Final = 4  # Answers to calls sent two above the count, which show if it makes batches.

# A worker would idle for much of the time if the next of such short calls were not already there.
SHORT_CALL: Final = 0.01
ROUND_TRIP: Final = 0.001
SILENCE: Final = 4.0  # In calls' times.
SHORTEST_SILENCE: Final = 0.02


class Learner:
    def __init__(self, worker: Worker, resource: str, count: Count) -> None:
        self.worker = worker
        self.resource = resource  # The limit is on this, and the calls are those that claim it.
        self.count = count
        self.timeline = Timeline()
        self.at_once = 1  # How many calls it has been seen to run at once.
        self.work = inf  # The mean seconds of a call, without any wait inside the worker.
        self.longest = 0.0  # The longest recent latency.
        self.moved = -inf  # When it last answered, began to work, or was widened.
        self.answered = -inf
        self.due = inf  # When to review it, even if no call ends.

        # These come on top of the count.
        self.step = 0  # While it is on trial.
        self.spare = 0  # While it answers short calls.
        self.idle: set[object] = set()  # Open sequences, which hold slots while they do no work.

        self.checks_left = 0  # If not zero, its trial is also to show whether it makes batches.
        self.concluded = -inf  # When its count was last found or confirmed.
        self._latest_due = inf
        self._rest = FIRST_REST
        self._answers = 0  # Since then.
        self._tried = 0  # Answers to calls beyond its ceiling, since then.
        self._growth = FIRST_GROWTH
        self._evidence = 0  # Answers that say something of the present count.
        self._reviewed_at = 0  # The evidence at the last review,
        self._reviewed = -inf  # and its time.

    @property
    def limit(self) -> int:
        return self.count.slots + max(self.step, self.spare) + len(self.idle)

    @property
    def held(self) -> int:
        """The slots that its worker has in use, without those of idle sequences."""
        return self.worker.used[self.resource] - len(self.idle)

    @property
    def is_full(self) -> bool:
        """Whether its limit, which could be higher, is what keeps work from a worker in service."""
        worker, limit = self.worker, self.limit
        is_least = worker.allowed.get(self.resource) == limit < GUESSED_SLOTS
        return (
            is_least and worker.in_service and limit <= worker.used[self.resource] < GUESSED_SLOTS
        )

    @property
    def unqueued(self) -> int:
        """The highest level at which a call is known not to wait inside the worker."""
        count = self.count
        return count.slots if count.is_ceiling and count.basis is Basis.ANSWERS else self.at_once

    @property
    def is_rested(self) -> bool:
        return self._answers >= self._rest * self.count.slots

    @property
    def spare_wanted(self) -> int:
        return ceil(self.count.slots * ROUND_TRIP / self.work) if self.work < SHORT_CALL else 0

    @property
    def extras_due(self) -> float:
        """When its step and spare slots are taken back, as it may be in a long call."""
        if not (self.step or self.spare):
            return inf
        return self.moved + max(SILENCE * min(self.work, self.longest), SHORTEST_SILENCE)

    def begin(self, key: object, kind: int | None, now: float) -> None:
        if not self.timeline.running:
            self.moved = now
        self.timeline.begin(key, kind, now)

    def end(self, key: object, is_answer: bool, now: float) -> bool:
        """Return whether that was an answer to a call of its own."""
        if (call := self.timeline.end(key, is_answer, now)) is None:
            return False
        self.timeline.keep(LEAST_KEPT + 2 * self.count.slots)
        self.moved = self.answered = now
        if not is_answer:
            return False
        latency = now - call.sent
        self.longest = max(latency, 0.999 * self.longest)
        self._answers += 1
        if self._is_review_due(call, now):
            # The rest of a batch, or of calls that began together, is about to end too.
            self._latest_due = min(self._latest_due, now + LONGEST_LAG * latency)
            self.due = min(now + TOGETHER * latency, self._latest_due)
        return True

    def _is_review_due(self, call: Call, now: float) -> bool:
        count, kept = self.count, LEAST_KEPT + 2 * self.count.slots
        if count.is_ceiling and call.level > count.slots:
            self._tried += 1
            if self.checks_left and call.level > count.slots + 1:
                self.checks_left -= 1
        elif call.level == 1 and not self.timeline.running:
            return False  # A call that ran alone shows nothing by itself.
        self._evidence += 1
        fresh = self._evidence - self._reviewed_at
        if self._evidence <= 2 * kept and (self.step or self._tried or not count.is_sure):
            return fresh * REVIEW_SPACING >= self._evidence
        if self._evidence <= kept:
            return 2 * fresh >= self._evidence
        is_open = self.step or not (count.is_ceiling or count.slots == GUESSED_SLOTS)
        if is_open and len(self.timeline.running) + 1 >= count.slots:
            return 2 * fresh >= kept
        return fresh >= STEADY_SPACING * kept and now >= self._reviewed + STEADY_PAUSE

    def note_sign_of_work(self, key: object, now: float) -> bool:
        """Calls that stream, or call pools, show that they run. Return whether that widened it."""
        running, count = self.timeline.running, self.count
        if (call := running.get(key)) is None:
            return False
        call.has_begun, enough = True, max(count.slots + count.is_ceiling, 2)
        if count.is_sure or len(running) < enough or count.slots == GUESSED_SLOTS:
            return False
        if (begun := sum([each.has_begun for each in running.values()])) < enough:
            return False
        self.at_once = begun
        self._widen(Basis.ANSWERS, now)
        return True

    def review(self, peers_batch: bool, now: float) -> bool:
        """Return whether its answers have changed its count, or confirmed it."""
        former = self.count, self.concluded
        self.due = self._latest_due = inf
        self._reviewed_at, self._reviewed = self._evidence, now
        if not self.timeline.ended or not (replay := Replay(self.timeline, now)).answers:
            return False
        fit = Fit(replay)
        self.at_once, self.work = fit.at_once, fit.work
        ceiling, slots = fit.ceiling, self.count.slots
        if peers_batch and ceiling and not fit.batch and replay.answers_above(ceiling + 1) < CHECKS:
            ceiling = None
        basis = Basis.BATCHES if fit.batch else Basis.ANSWERS
        if self.count.is_ceiling:
            self._review_ceiling(fit, ceiling, basis, now)
        elif ceiling is not None:
            self._conclude(Count(ceiling, basis, True), now)
        elif fit.batch:
            self._widen_for_batches(fit.batch, now)
        elif 2 * fit.at_once > slots and fit.odds_against_from(GUESSED_SLOTS) < MAY_BE_OPEN:
            self._widen(basis, now)
        return (self.count, self.concluded) != former

    def adopt(self, count: Count, now: float) -> None:
        """Take a count that its own answers have yet to confirm."""
        self.count, self.moved, self.due = count, now, inf
        self._latest_due = inf
        self.step = self.checks_left = self._tried = self._evidence = self._reviewed_at = 0

    def try_more(self) -> None:
        slots = self.count.slots
        if not (self.step or self._tried):
            # Old answers would outweigh the news, if the worker has changed.
            self.timeline.keep(8 + 2 * slots)
            self._evidence = self._reviewed_at = 0
        step = max(slots // 4, 2 if self.checks_left else 1)
        self.step = min(step << min(self._tried // (PATIENCE * step), 8), GUESSED_SLOTS - slots)

    def _review_ceiling(self, fit: Fit, ceiling: int | None, basis: Basis, now: float) -> None:
        slots = self.count.slots
        odds = fit.odds_against_up_to(slots)
        is_asked = (self._tried or not self.count.is_sure) and not self.checks_left
        is_too_low = odds > 0 if fit.batch else fit.top > slots and odds >= REFUTED
        if ceiling is not None and (ceiling < slots or is_too_low or fit.overlap > 1):
            self._conclude(Count(ceiling, basis, True), now)
        elif is_too_low and fit.batch:
            self._widen_for_batches(fit.batch, now)
        elif is_too_low:
            self._growth = GROWTH_PAST_A_CEILING
            self._widen(basis, now)
        elif ceiling is not None and odds < MAY_BE_OPEN and is_asked:
            self._conclude(Count(slots, basis, True), now)

    def _conclude(self, count: Count, now: float) -> None:
        is_confirmed = count.slots == self.count.slots and self.count.is_sure
        self._rest = min(2 * self._rest, LONGEST_REST) if is_confirmed else FIRST_REST
        evidence = self._evidence
        self.adopt(count, now)
        self.concluded, self._answers = now, 0
        if is_confirmed:
            self._evidence = self._reviewed_at = max(evidence, 3 * (LEAST_KEPT + 2 * count.slots))

    def _widen(self, basis: Basis, now: float) -> None:
        slots = min(max(self.at_once * self._growth, self.count.slots + self.step), GUESSED_SLOTS)
        self._growth = GROWTH
        if (wider := Count(slots, basis)) != self.count:
            self.adopt(wider, now)

    def _widen_for_batches(self, largest: int, now: float) -> None:
        slots = min(max(FIRST_GROWTH * largest, 32, self.count.slots), GUESSED_SLOTS)
        if (wider := Count(slots, Basis.BATCHES)) != self.count:
            self.adopt(wider, now)
