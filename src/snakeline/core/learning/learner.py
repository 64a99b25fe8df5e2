"""One worker's count: start narrow, widen while calls run at once, and settle where they wait.

A count that is too low is the worse fault, since it wastes the worker and no call shows that. So a
ceiling takes strong evidence, and is put on trial from time to time.
"""

from math import ceil, inf
from typing import Final

from snakeline.core.learning.fit import BEYOND_DOUBT, REFUTED, Fit
from snakeline.core.learning.replay import Replay
from snakeline.core.learning.reviews import Reviews
from snakeline.core.learning.timeline import Timeline
from snakeline.core.need import GUESSED_SLOTS
from snakeline.core.slot_count import NARROW, Basis, Count
from snakeline.core.state import Worker

FIRST_GROWTH: Final = 8
GROWTH: Final = 4
GROWTH_PAST_A_CEILING: Final = 2
LEAST_FOR_BATCHES: Final = 32
PLAUSIBLE: Final = 2.0  # The odds against something, up to which it is acted on.
DIP_AFTER: Final = 5
SECOND_LOOK: Final = 0.15  # A share of a call's time.
LEAST_KEPT: Final = 96  # Calls, besides two for each slot.

FIRST_REST: Final = 8  # Answers between trials, for each slot. Each trial makes it four times that.
LONGEST_REST: Final = 512
PATIENCE: Final = 24  # A trial's step doubles after this many answers for each slot of the step.
CHECKS: Final = 4  # Answers to calls sent two above a count, which show if the worker batches.
# A blocked event loop sends its answers in bunches. It shows that they are no batches when it is
# sent this many at once, and that is believed for so many seconds.
DEEP: Final = 8
SERIAL_FOR: Final = 900.0

# A worker would idle for much of the time if the next of such short calls were not already there.
SHORT_CALL: Final = 0.01
TOO_SHORT: Final = 0.002  # Such latencies are mostly the round trip, and show nothing.
ROUND_TRIP: Final = 0.001
SILENCE: Final = 4.0  # In calls' times.
SHORTEST_SILENCE: Final = 0.02


class Learner:
    def __init__(self, worker: Worker, resource: str, count: Count) -> None:
        self.worker = worker
        self.resource = resource  # The limit is on this, and the calls are those that claim it.
        self.count = self.first = count
        self.timeline = Timeline()
        self.reviews = Reviews()
        self.at_once = 1  # How many calls it has been seen to run at once.
        self.work = inf  # The mean seconds of a call, without any wait inside the worker.
        self.longest = 0.0  # The longest recent latency.
        self.answered = -inf  # When a call last ended.
        self.moved = -inf  # The same, or when it began to work or got a new count, if later.

        # These come on top of the count.
        self.step = 0  # While it is on trial.
        self.spare = 0  # While it answers short calls.
        self.idle: set[object] = set()  # Open sequences, which hold slots while they do no work.

        self.applied = 0  # The limit as it was last set.
        self.is_dipping = False  # It is held at one call, to show how long a call takes alone.
        self.checks_left = 0  # If not zero, its trial is also to show whether it makes batches.
        self.has_passed_check = False
        self.serial_until = -inf  # Until then, answers that come together are no batch.
        self.concluded = -inf  # When its ceiling was last found or confirmed.
        self._answers = 0  # Since then.
        self._hopeful = inf  # Since when its reviews have said that it could be wider.
        self._rest = FIRST_REST
        self._tried: int | None = None  # The answers above the count, in a trial yet to conclude.

    @property
    def limit(self) -> int:
        slots = 1 if self.is_dipping else self.count.slots + max(self.step, self.spare)
        return slots + len(self.idle)

    @property
    def held(self) -> int:
        """The slots that its worker has in use, without those of idle sequences."""
        return self.worker.used[self.resource] - len(self.idle)

    @property
    def is_full(self) -> bool:
        """Whether its limit, which could be higher, is what keeps work from a worker in service."""
        worker, limit = self.worker, self.limit
        is_least = worker.allowed.get(self.resource) == limit and worker.in_service
        return is_least and limit <= worker.used[self.resource] < GUESSED_SLOTS

    @property
    def unqueued(self) -> int:
        """The highest level at which a call is known not to wait inside the worker."""
        count = self.count
        return count.slots if count.is_ceiling and count.basis is Basis.ANSWERS else self.at_once

    @property
    def is_rested(self) -> bool:
        return self._tried is not None or self._answers >= self._rest * self.count.slots

    @property
    def spare_wanted(self) -> int:
        is_short = self.work < SHORT_CALL and len(self.timeline.ended) >= CHECKS
        if not is_short:
            return 0
        share = ROUND_TRIP / self.work
        return min(ceil(self.count.slots * max(share, share * share)), GUESSED_SLOTS)

    @property
    def extras_due(self) -> float:
        """When its step and spare slots are taken back, as it may be in a long call."""
        if not (self.step or self.spare or self.is_dipping):
            return inf
        return self.moved + max(SILENCE * min(self.work, self.longest), SHORTEST_SILENCE)

    # Calls

    def begin(self, key: object, kind: int | None, now: float) -> None:
        if not self.timeline.running:
            self.moved = now
        self.timeline.begin(key, kind, now)

    def end(self, key: object, is_answer: bool, now: float) -> bool:
        """Return whether that was an answer to a call in its timeline."""
        if (call := self.timeline.end(key, is_answer, now)) is None:
            return False
        slots, latency = self.count.slots, now - call.sent
        self.timeline.keep(LEAST_KEPT + 2 * slots)
        self.moved = self.answered = now
        if not is_answer:
            return False
        self.longest = max(latency, 0.999 * self.longest)
        self._answers += 1
        if self._tried is not None and call.level > slots:
            self._tried += 1
            if self.checks_left and call.level > slots + 1:
                self.checks_left -= 1
                self.has_passed_check = not self.checks_left
        if self.is_dipping and call.level == 1:
            self.is_dipping = False
            self.reviews.restart(1, now)
        if call.level > 1 or self.timeline.running:  # A call that ran alone shows nothing yet.
            self.reviews.note_answer(call.level, latency, now)
        return True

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
        self._widen(now)
        return True

    # The count

    def review(self, peers_batch: bool, may_batch: bool, now: float) -> bool:
        """Return whether its answers have changed its count, or confirmed it."""
        count, concluded, replay = self.count, self.concluded, Replay(self.timeline, now)
        kept = LEAST_KEPT + 2 * count.slots
        is_in_doubt = not count.is_sure and replay.top >= count.slots != GUESSED_SLOTS
        widest = kept // 2 if is_in_doubt or self.step else 8 * kept
        growth = 2.0 if count.is_sure and not self.step else 1.2
        self.reviews.note_review(len(replay.calls), replay.top, growth, widest, now)
        if not replay.answers:
            return False
        if replay.usual < TOO_SHORT:
            self.work = max(replay.usual, 1e-6)
            return False
        makes_batches = False if now < self.serial_until else peers_batch or None
        fit = Fit(replay, count.slots * count.is_ceiling, makes_batches)
        self.at_once, self.work, ceiling = fit.at_once, fit.work, fit.ceiling
        if may_batch and ceiling and not fit.batch and replay.answers_above(ceiling + 1) < CHECKS:
            ceiling = None
        shown = NARROW.slots if count.basis is Basis.WAITS else count.slots
        if count.is_ceiling:
            self._review_ceiling(fit, ceiling, now)
        elif ceiling is not None and ceiling <= max(count.slots, fit.top) or ceiling and fit.batch:
            self._conclude(ceiling, fit, now)
        elif fit.batch:
            self._widen_for_batches(fit.batch, now)
        elif fit.runs_more_than(shown // 2) and fit.odds_against_from(shown + 1) < PLAUSIBLE:
            self._widen_if_sure(shown, now)
            return self.count != count
        elif count == NARROW and self._has_been_full():
            self.is_dipping = True  # With two at all times, any worker can look like any other.
        self._hopeful = inf
        return self.count != count or self.concluded != concluded

    def adopt(self, count: Count, now: float) -> None:
        """Take a count, which ends any trial."""
        if count != self.count:
            self.reviews.restart(1, now)
            self._answers, self._hopeful = 0, inf
        self.count, self.moved = count, now
        self.step, self.checks_left, self._tried, self.is_dipping = 0, 0, None, False

    def try_more(self, now: float) -> None:
        slots = self.count.slots
        if self._tried is None:
            self._tried = 0
            self.timeline.keep(8 + 2 * slots)  # Old answers would outweigh news of a change.
        self.moved = now
        if not self.step:
            self.reviews.restart(1 + self._tried // 6, now)
        step = max(slots // 4, 2 if self.checks_left else 1)
        self.step = min(step << min(self._tried // (PATIENCE * step), 8), GUESSED_SLOTS - slots)

    def _review_ceiling(self, fit: Fit, ceiling: int | None, now: float) -> None:
        slots = self.count.slots
        odds = fit.odds_against_up_to(slots)
        is_asked = (self._tried or not self.count.is_sure) and not self.checks_left
        enough = REFUTED if self._rest == FIRST_REST else 2 * REFUTED
        is_too_low = odds > 0 if fit.batch else fit.top > slots and odds >= enough
        if ceiling and 4 * ceiling < 3 * slots and self.count.is_sure and slots > DEEP:
            is_clear = fit.odds_against_from(slots) >= 2 * BEYOND_DOUBT
            ceiling = ceiling if is_clear else None  # Much is lost if such a cut is wrong.
        is_shown = ceiling is not None and (ceiling <= fit.top or fit.batch > 0)
        if ceiling and is_shown and (ceiling < slots or is_too_low or fit.overlap > 1):
            self._conclude(ceiling, fit, now)
        elif is_too_low and fit.batch:
            self._widen_for_batches(fit.batch, now)
        elif (
            is_too_low and fit.odds_against_from(fit.top) < PLAUSIBLE and fit.runs_more_than(slots)
        ):
            self._widen(now)
        elif ceiling is not None and odds < PLAUSIBLE and is_asked:
            self._conclude(slots, fit, now)

    def _conclude(self, slots: int, fit: Fit, now: float) -> None:
        is_confirmed = slots == self.count.slots and self.count.is_sure
        self.adopt(Count(slots, Basis.BATCHES if fit.batch else Basis.ANSWERS, True), now)
        self._rest = min(4 * self._rest, LONGEST_REST) if is_confirmed else FIRST_REST
        self.concluded, self._answers = now, 0
        if slots == 1 and fit.top >= DEEP:
            self.serial_until = now + SERIAL_FOR
        if is_confirmed:
            self.reviews.restart(self._rest * slots, now)

    def _has_been_full(self) -> bool:
        latest = list(self.timeline.ended)[-DIP_AFTER:]
        latencies = [call.ended - call.sent for call in latest if call.level > 1]
        return len(latencies) == DIP_AFTER and max(latencies) < 2 * min(latencies)

    def _widen_if_sure(self, shown: int, now: float) -> None:
        """Calls that have not ended may be about to, or may have waited. A second look tells."""
        self._hopeful = min(self._hopeful, now)
        second_look = self._hopeful + SECOND_LOOK * min(self.work, self.longest)
        if self._answers >= shown or self.at_once <= NARROW.slots or now >= second_look:
            self._widen(now)
        else:
            self.reviews.due = second_look

    def _widen(self, now: float) -> None:
        growth = FIRST_GROWTH if self.at_once <= NARROW.slots else GROWTH
        if self.count.is_sure:
            growth = GROWTH_PAST_A_CEILING
        slots = max(self.at_once * growth, self.count.slots + self.step)
        self.adopt(Count(min(slots, GUESSED_SLOTS), Basis.ANSWERS), now)

    def _widen_for_batches(self, largest: int, now: float) -> None:
        slots = max(FIRST_GROWTH * largest, LEAST_FOR_BATCHES, self.count.slots)
        self.adopt(Count(min(slots, GUESSED_SLOTS), Basis.BATCHES), now)
