"""Give a learner the count that its calls show: widen while they run at once, until they wait.

A count that is too low is the worse fault, since it wastes the worker and no call shows that. So a
ceiling takes stronger evidence than a widening does.
"""

from math import ceil, inf
from typing import Final

from snakeline.core.learning.fit import BEYOND_DOUBT, REFUTED, UNLIKELY, Fit
from snakeline.core.learning.held_up import may_have_held_one_up, surely_held_one_up
from snakeline.core.learning.learner import SERIAL_FOR, TOO_SHORT, Learner
from snakeline.core.learning.peers import Peers
from snakeline.core.learning.replay import Replay
from snakeline.core.learning.timing import begin_timing, review_timing
from snakeline.core.learning.trial import CHECKS, FIRST_REST
from snakeline.core.need import GUESSED_SLOTS
from snakeline.core.slot_count import NARROW, Basis, Count

FIRST_GROWTH: Final = 8
GROWTH: Final = 4
GROWTH_PAST_A_CEILING: Final = 2
LEAST_FOR_BATCHES: Final = 32
PLAUSIBLE: Final = 2.0  # The odds against something, up to which it is acted on.
SECOND_LOOK: Final = 0.15  # A share of a call's time.
DIP_AFTER: Final = 5  # Answers.
REST_AFTER: Final = 32
FEW_SLOTS: Final = 4  # Among more calls, one that seems to pass the others is likelier to be noise.
MANY_SLOTS: Final = 8  # It takes more evidence to cut a count above this by over a quarter.
CROWD: Final = 8  # A worker that answers so many calls one by one makes no batches.


def review(learner: Learner, peers: Peers, rush: float, now: float) -> bool:
    """Return whether the worker's answers have changed its count, or confirmed it."""
    if learner.before_timing is not None:
        return review_timing(learner, learner.before_timing, peers, now)
    count, replay = learner.count, Replay(learner.timeline, now)
    _pace_the_next(learner, replay, now)
    if not replay.answers:
        return False
    if replay.mean < TOO_SHORT:
        learner.work, learner.is_resting = replay.mean, replay.answers >= REST_AFTER
        learner.trial.end()
        return False
    is_rough = not count.is_sure or learner.work < TOO_SHORT
    if count.slots == NARROW.slots and is_rough and surely_held_one_up(learner, peers):
        learner.adopt(Count(1, Basis.ANSWERS, True), now)
        learner.timeline.restart(now)
        return True
    makes_batches = False if now < learner.serial_until else peers.make_batches or None
    fit = Fit(replay, learner.ceiling, makes_batches)
    if (finding := fit.free_routes()) is not None:
        learner.free.note_finding(finding, learner.usual, now)
        learner.timeline.restart(now)
        return False
    if count == NARROW and fit.at_once > 1 and may_have_held_one_up(learner, peers, fit):
        return False
    learner.at_once, learner.work, ceiling = fit.at_once, fit.best.work, fit.ceiling
    learner.overlap = fit.overlap or learner.overlap
    if fit.batch and not fit.bunches.are_even:
        learner.may_be_threads = False
    if fit.bunches.number:
        learner.gain.note(fit.shares(), count.is_sure and count.slots == 2, now)
        if ceiling == 1 and count.slots > 1 and learner.gain.is_shown:
            return False  # Batches that gain only a little can look like calls in turn.
        if begin_timing(learner, fit.bunches, peers, now):
            return False
    if ceiling and not fit.batch:
        ceiling = min(ceil(ceiling * learner.overlap), max(fit.top, ceiling))
        needs_check = peers.needs_check(rush) or count.basis is Basis.WAITS
        is_unchecked = needs_check and replay.answers_above(ceiling + 1) < CHECKS
        # A worker that slows with each call has a ceiling too, but that is no reason to widen it.
        if is_unchecked or ceiling > max(count.slots, fit.top):
            ceiling = 0
    if count.is_ceiling:
        return _review_ceiling(learner, peers, fit, ceiling, now)
    if ceiling:
        _conclude(learner, fit, ceiling, now)
    elif fit.batch:
        _widen_for_batches(learner, fit, now)
    else:
        _review_width(learner, fit, now)
    return learner.count != count


def note_sign_of_work(learner: Learner, key: object, now: float) -> bool:
    """Calls that stream, or call pools, show that they run. Return whether that has widened it."""
    running, count = learner.timeline.running, learner.count
    if (call := running.get(key)) is None:
        return False
    call.has_begun, enough = True, max(count.slots + count.is_ceiling, 2)
    if count.is_sure or len(running) < enough or count.slots == GUESSED_SLOTS:
        return False
    if (begun := sum([each.has_begun for each in running.values()])) < enough:
        return False
    learner.at_once = begun
    _widen(learner, now)
    return True


def _pace_the_next(learner: Learner, replay: Replay, now: float) -> None:
    count, is_tried = learner.count, learner.trial.step > 0
    holds_back = not count.is_sure and replay.top >= count.slots != GUESSED_SLOTS
    widest = learner.kept // 2 if holds_back or is_tried else 8 * learner.kept
    growth = 2.0 if count.is_sure and not is_tried else 1.2
    learner.pace.note_review(len(replay.calls), replay.top, growth, widest, now)


def _review_width(learner: Learner, fit: Fit, now: float) -> None:
    slots = NARROW.slots if learner.count.basis is Basis.WAITS else learner.count.slots
    if not fit.runs_more_than(slots // 2) or fit.odds_against_from(slots + 1) >= PLAUSIBLE:
        learner.hopeful = inf
        # With two even calls in it at all times, any worker can look like any other.
        latest = list(learner.timeline.ended)[-DIP_AFTER:]
        latencies = [call.ended - call.sent for call in latest if call.level > 1]
        if learner.count == NARROW and len(latencies) == DIP_AFTER:
            learner.is_dipping = max(latencies) < 2 * min(latencies)
        return
    if learner.answers >= slots or _has_looked_twice(learner, now):
        _widen(learner, now)


def _has_looked_twice(learner: Learner, now: float) -> bool:
    """Calls that have not ended may be about to, or may have waited. A second look tells."""
    learner.hopeful = min(learner.hopeful, now)
    second_look = learner.hopeful + SECOND_LOOK * learner.usual
    if learner.at_once <= NARROW.slots or now >= second_look:
        return True
    learner.pace.due = second_look
    return False


def _review_ceiling(learner: Learner, peers: Peers, fit: Fit, ceiling: int, now: float) -> bool:
    slots, is_sure, trial = learner.count.slots, learner.count.is_sure, learner.trial
    # A worker that is kept evenly full does not show whether its calls slow each other. So that
    # upholds only a count that was found so, or a small one, which a trial changes by much.
    odds = fit.odds_against_up_to(slots, by_sharing=slots <= FEW_SLOTS or peers.share_cores)
    enough = REFUTED if trial.rest == FIRST_REST and slots <= FEW_SLOTS else 2 * REFUTED
    is_too_low = 2 * fit.batch > slots if fit.batch else fit.top > slots and odds >= enough
    is_a_deep_cut = is_sure and slots > MANY_SLOTS and 4 * ceiling < 3 * slots
    if is_a_deep_cut and fit.odds_against_from(slots) < 2 * BEYOND_DOUBT:
        ceiling = 0
    if learner.count.basis is Basis.BATCHES and ceiling > NARROW.slots and not fit.batch:
        ceiling = slots  # Full batches look like so many threads.
    is_asked = trial.is_complete if trial.is_open else not is_sure
    # It takes less to uphold a count than to find one.
    is_upheld = is_sure and fit.odds_against_from(fit.top) >= UNLIKELY

    if ceiling and (ceiling < slots or is_too_low or (ceiling > slots and learner.overlap > 1)):
        _conclude(learner, fit, ceiling, now)
    elif is_too_low and fit.batch:
        _widen_for_batches(learner, fit, now)
    elif is_too_low and fit.runs_more_than(slots) and fit.odds_against_from(fit.top) < PLAUSIBLE:
        if not _has_looked_twice(learner, now):
            return False
        _widen(learner, now)
    elif is_asked and odds < PLAUSIBLE and (ceiling or is_upheld):
        _conclude(learner, fit, slots, now)
    else:
        learner.hopeful = inf
        return False
    return True


def _conclude(learner: Learner, fit: Fit, slots: int, now: float) -> None:
    is_confirmed = slots == learner.count.slots and learner.count.is_sure
    found = Count(slots, Basis.BATCHES if fit.batch else Basis.ANSWERS, True)
    learner.adopt(learner.count if is_confirmed and not fit.batch else found, now)
    learner.trial.begin_rest(is_confirmed, now)
    if is_confirmed:
        learner.pace.restart(learner.trial.rest * slots, now)
    is_crowded = fit.replay.answers_above(CROWD - 1) >= CHECKS
    if slots == 1 and (fit.bunches.gain_nothing or (is_crowded and not fit.bunches.number)):
        learner.serial_until = now + SERIAL_FOR


def _widen(learner: Learner, now: float) -> None:
    growth = FIRST_GROWTH if learner.at_once <= NARROW.slots else GROWTH
    if learner.count.is_sure or (learner.count.is_ceiling and learner.at_once > FEW_SLOTS):
        growth = GROWTH_PAST_A_CEILING
    learner.may_be_threads = True
    slots = max(learner.at_once * growth, learner.count.slots + learner.trial.step)
    learner.adopt(Count(min(slots, GUESSED_SLOTS), Basis.ANSWERS), now)


def _widen_for_batches(learner: Learner, fit: Fit, now: float) -> None:
    slots = max(FIRST_GROWTH * fit.batch, LEAST_FOR_BATCHES, learner.count.slots)
    learner.adopt(Count(min(slots, GUESSED_SLOTS), Basis.BATCHES), now)
