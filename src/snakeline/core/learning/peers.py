"""The learners of one pool: they share what they find, and go on trial one at a time."""

from math import inf
from typing import Final

from snakeline.core.learning.learner import CHECKS, Learner
from snakeline.core.need import GUESSED_SLOTS
from snakeline.core.slot_count import NARROW, Basis, Count

TRIAL_AT_LEAST_EVERY: Final = 60.0
FIRST_CHECK_REST: Final = 60.0
LONGEST_CHECK_REST: Final = 900.0
DOUBLINGS_TO_CHECK: Final = 3  # A queue that goes on growing has come from no mere burst.
MOST_IN_A_RUSH: Final = 16


class Peers:
    def __init__(self) -> None:
        self.learners: dict[Learner, None] = {}
        self.on_trial: Learner | None = None
        self.make_batches = False
        self._shared = NARROW  # The latest count that the others were told of.
        # A worker that runs whatever waits as one batch looks serial, until two wait in it at once.
        self._check_due = -inf
        self._check_rest = FIRST_CHECK_REST
        self._longest_queue = 0.0
        self._doubled = -inf
        self._doublings = 0

    @property
    def is_unchecked(self) -> bool:
        return self._check_due == -inf

    def count_for_a_newcomer(self) -> Count:
        """It may be like any of the others, so it gets the least that one of them has shown."""
        shown = [each.count for each in self.learners if each.count.basis in _SHOWN]
        least = min(shown, default=self._shared)
        return least if least is NARROW else least._replace(basis=Basis.PEERS)

    def share(self, source: Learner, is_urgent: bool, now: float) -> list[Learner]:
        """Its answers have given it a count. Return those that have taken it over."""
        count = source.count
        if count.slots > NARROW.slots:
            self._note_check(now)
        for each in self.learners:
            if each.count.slots < source.at_once:  # They may be alike, and so its count too low.
                each.concluded = -inf
        if count == self._shared:
            return []
        self._shared = count
        self.make_batches = self.make_batches or count.basis is Basis.BATCHES
        followers = [
            each
            for each in self.learners
            if each is not source and _follows(each, count, is_urgent)
        ]
        for each in followers:
            each.adopt(count._replace(basis=Basis.PEERS), now)
        return followers

    def catch_up(self, learner: Learner, rush: int, now: float) -> None:
        """The learner has answered, while tickets wait."""
        shared = self._shared
        if shared.slots > learner.count.slots and _follows(learner, shared, rush > 0):
            learner.adopt(shared._replace(basis=Basis.PEERS), now)
        count, needed = learner.count, min(2 * rush, MOST_IN_A_RUSH * learner.at_once, 256)
        if needed > count.slots and not count.is_ceiling:
            learner.adopt(Count(needed, Basis.WAITS), now)

    def consider_trial(self, learner: Learner, waiting: int, now: float) -> None:
        """The learner has just had an answer, and so is not held up by a long call."""
        if learner is not self.on_trial:
            if self.on_trial is not None or not self._is_due(learner, waiting, now):
                return
            self.on_trial = learner
        elif learner.step == 2 and not learner.checks_left and self._check_due <= now:
            self._note_check(now)
        if waiting:
            learner.try_more(now)
        else:
            learner.step = 0

    def _is_due(self, learner: Learner, waiting: int, now: float) -> bool:
        count = learner.count
        if not waiting or not count.is_ceiling or count.slots >= GUESSED_SLOTS:
            return False
        has_doubled = waiting > 2 * max(self._longest_queue, count.slots * len(self.learners))
        if has_doubled:
            self._doublings = self._doublings + 1 if now > self._doubled + learner.work else 0
            self._longest_queue, self._doubled = float(waiting), now
            if self._doublings == DOUBLINGS_TO_CHECK:
                self._check_due = now
        if waiting > 1 and now >= self._check_due:
            learner.checks_left = learner.checks_left or CHECKS
            return True
        learner.checks_left = 0
        if learner.is_rested or now >= learner.concluded + TRIAL_AT_LEAST_EVERY:
            self._longest_queue *= 0.9
            return True
        return has_doubled or not count.is_sure

    def _note_check(self, now: float) -> None:
        if self._check_due <= now:
            self._check_due = now + self._check_rest
            self._check_rest = min(2 * self._check_rest, LONGEST_CHECK_REST)


_SHOWN: Final = (Basis.ANSWERS, Basis.BATCHES)


def _follows(learner: Learner, count: Count, is_urgent: bool) -> bool:
    """Whether nothing that is known of the worker sets it apart from one with that count."""
    own = learner.count
    if own.basis in (Basis.WIDE, Basis.REMEMBERED):
        return False
    if count.slots > own.slots and not learner.longest:
        return False  # It may be held up by a long call.
    if count.basis is Basis.BATCHES:
        return own.slots < count.slots and (own.slots == 1 or not own.is_sure)
    if own.is_sure:
        return False
    if count.slots <= own.slots:
        return count.is_ceiling and learner.at_once <= count.slots
    # It would strand calls to widen a serial worker, so one must first show that it is none.
    return is_urgent or (learner.at_once > 1 and not own.is_ceiling)
