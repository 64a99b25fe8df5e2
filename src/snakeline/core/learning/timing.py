"""Send one call at a time to a worker that may gain nothing by more, until it shows that it does.

That is right for a blocked event loop, and slows a worker that makes batches for a few calls.
"""

from math import inf
from typing import Final

from snakeline.core.learning.fit import Bunches
from snakeline.core.learning.gain import Sample
from snakeline.core.learning.learner import SERIAL_FOR, SHORT_CALL, Learner
from snakeline.core.learning.peers import Peers
from snakeline.core.slot_count import Basis, Count

TIMED: Final = Count(1, Basis.TIMED, True)
TIMED_CALLS: Final = 8  # After these its count is sure, though its calls are still compared.
FIRST_REST: Final = 16.0  # In calls' times. Each timing in vain makes it four times that.
SPARE_QUEUE: Final = 16


def begin_timing(learner: Learner, bunches: Bunches, peers: Peers, now: float) -> bool:
    """Return whether the worker's calls are now sent alone."""
    gain, timings = learner.gain, peers.timings
    if learner.count.slots == 1 or bunches.number < 2 or bunches.gain_nothing or now < timings.due:
        return False
    if not gain.is_doubtful(bunches.usual, timings.found_blocked) or gain.crowd.mean < SHORT_CALL:
        return False
    if not timings.found_blocked and any(each.count == TIMED for each in peers.learners):
        return False
    unserved = peers.waiting + sum([len(each.timeline.running) for each in peers.learners])
    timings.longest_queue = max(timings.longest_queue, 2 * unserved + SPARE_QUEUE)
    former, gain.few = learner.count, Sample()
    learner.adopt(TIMED, now)
    learner.untimed, learner.work, learner.spare = former, gain.crowd.mean, 0
    return True


def review_timing(learner: Learner, former: Count, peers: Peers, now: float) -> bool:
    """Return whether its answers have changed its count."""
    learner.pace.due, is_sure, timings = inf, learner.count.is_sure, peers.timings
    # Another dispatcher may keep it from ever having a call alone.
    is_never_alone = not is_sure and learner.answers > learner.kept + former.slots
    if is_never_alone or peers.waiting > timings.longest_queue or learner.gain.is_shown:
        timings.due = now + FIRST_REST * 4.0**timings.in_vain * learner.longest
        timings.in_vain, timings.found_blocked = timings.in_vain + 1, False
        learner.adopt(former, now)
        learner.serial_until = -inf
        learner.timeline.restart(now)
        return is_sure
    if not is_sure and learner.gain.few.size >= TIMED_CALLS:
        learner.adopt(Count(1, Basis.ANSWERS, True), now)
        learner.untimed, learner.serial_until, learner.at_once = former, now + SERIAL_FOR, 1
        learner.timeline.restart(now)
        timings.found_blocked = True
        return True
    if is_sure and now >= learner.serial_until:
        learner.end_timing(now)
    return False
