"""Ask for a new process in the place of a worker that stays sick.

A bad input can leave every worker failing everything, as a CUDA assert does. Then no peer can show
that the requests are good, and only a new process can. So one worker is replaced at a time, and
the next follows at once only if that has helped.
"""

from dataclasses import dataclass
from math import inf
from typing import Final

from snakeline.core.control import Control
from snakeline.core.health.ejection import Ejection
from snakeline.core.health.inputs import Inputs
from snakeline.core.health.symptoms import symptom_of
from snakeline.core.plugin import Plugin
from snakeline.core.reasons import BROKE, FAILED, OK, Result
from snakeline.core.state import Lease, Worker

# The failures and seconds without a success after which a worker is replaced.
FAILURES_OF_GOOD_INPUT: Final = 3
SECONDS_IF_PROVEN: Final = 3.0
FAILURES: Final = 10
SECONDS: Final = 10.0
FIRST_PAUSE: Final = 15.0
LONGEST_PAUSE: Final = 600.0


@dataclass(slots=True)
class Replace:
    """A command, which is only for a worker that snakeline started."""

    worker: Worker
    evidence: str


class _Streak:
    """A worker's faults since its last success."""

    def __init__(self, first_input: int, now: float) -> None:
        self.since = now
        self.latest = now
        self.failures = 0
        self.failures_of_good_input = 0
        self.first_input = first_input
        self.is_varied = False  # One request that is tried again and again may simply be bad.


class Replacement(Plugin):
    """It must hear of a lease's end before those that may eject its worker for that."""

    def __init__(self, control: Control, ejection: Ejection, inputs: Inputs) -> None:
        super().__init__(control)
        self._ejection = ejection
        self._inputs = inputs
        self._streaks: dict[Worker, _Streak] = {}
        self._longest_healed = 0.0  # The longest streak that has ended without a new process.
        self._last: Worker | None = None
        self._last_at = -inf
        self._pause = FIRST_PAUSE

    def consider(self, worker: Worker, evidence: str, seconds: float, now: float) -> None:
        """Replace a worker that has been sick so long, unless the last has yet to show it helps.

        It may yet recover. Waiting as long as a start takes loses at most twice the least time.
        """
        if seconds < worker.time_to_start:
            return
        last = self._last
        if last is None or last.succeeded_at > self._last_at:
            self._pause = FIRST_PAUSE
        elif now - self._last_at < (self._pause if last.ready else LONGEST_PAUSE):
            return
        else:
            self._pause = min(4 * self._pause, LONGEST_PAUSE)
        self._last, self._last_at = worker, now
        self.control.commands.append(Replace(worker, evidence))

    def on_finish(self, lease: Lease, result: Result, now: float) -> None:
        worker = lease.worker
        if result is OK:
            if self._streaks and (streak := self._streaks.pop(worker, None)) is not None:
                self._longest_healed = max(self._longest_healed, streak.latest - streak.since)
            return
        is_a_fault = worker.is_ejected or result is FAILED or result is BROKE or lease.was_shed
        if is_a_fault and worker.ready and (symptom := symptom_of(lease, result)):
            self._note_fault(lease, symptom, now)

    def on_reset(self, worker: Worker, now: float) -> None:
        self._streaks.pop(worker, None)

    def on_remove(self, worker: Worker, now: float) -> None:
        if worker is self._last:
            self._last = None

    def _note_fault(self, lease: Lease, symptom: str, now: float) -> None:
        worker, whole = lease.worker, lease.ticket.parent or lease.ticket
        # One broken model is no reason to unload all the others.
        input_ = hash(whole.need.model) if whole.need.model else lease.fingerprint or whole.number
        streak = self._streaks.get(worker) or self._streaks.setdefault(worker, _Streak(input_, now))
        streak.latest = now
        streak.failures += 1
        streak.failures_of_good_input += self._inputs.is_known_good(lease)
        streak.is_varied = streak.is_varied or input_ != streak.first_input
        seconds = now - streak.since
        words = f"it failed {streak.failures} requests in a row in {seconds:.0f} s ({symptom})"
        patience = min(2 * self._longest_healed, LONGEST_PAUSE)
        is_proven = streak.failures_of_good_input >= FAILURES_OF_GOOD_INPUT
        if worker.is_ejected:
            if seconds > max(SECONDS_IF_PROVEN, worker.time_to_start):
                self.control.commands.append(Replace(worker, self._ejection.evidence(worker)))
        elif is_proven and seconds > SECONDS_IF_PROVEN:
            self.consider(worker, f"{words}, some of which had succeeded before", seconds, now)
        elif streak.is_varied and streak.failures >= FAILURES and seconds > max(SECONDS, patience):
            self.consider(worker, words, seconds, now)
