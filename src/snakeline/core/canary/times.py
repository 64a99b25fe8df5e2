"""Weigh the new workers' times against those that the old ones take for the same kind of call."""

from collections import deque
from math import exp, log, sqrt
from typing import Final

from snakeline.core.costs import MOST_KINDS, Costs, Estimate

MUCH_SLOWER: Final = 3.0
LEAST_LOSS: Final = 0.05  # Seconds. Less than this may be the machine's noise.
FEWEST_OLD_ANSWERS: Final = 3
RARE: Final = 4.0  # Standard deviations.
LATEST: Final = 10
# The shares of the latest answers that must be slow.
SHARE_FOR_DOUBT: Final = 0.5
SHARE_FOR_PROOF: Final = 0.8
FEWEST_ANSWERS: Final = 5


class Times:
    def __init__(self, costs: Costs) -> None:
        """The estimates are copied, as the pool's own will come to follow the new workers."""
        self._usual = {kind: estimate.copy() for kind, estimate in costs.kinds.items()}
        self._latest: deque[tuple[float, float, bool]] = deque(maxlen=LATEST)

    def usual(self, kind: int | None) -> float:
        """It is zero if too little is known."""
        estimate = self._usual.get(kind)
        if estimate is None or estimate.count < FEWEST_OLD_ANSWERS:
            return 0.0
        return exp(estimate.log_mean)

    def longest(self, kind: int | None) -> float:
        """Hardly any such call takes longer. It is zero if too little is known."""
        estimate = self._usual.get(kind)
        return 0.0 if estimate is None else estimate.bound(RARE)

    def note_old(self, kind: int | None, seconds: float) -> None:
        if kind not in self._usual and len(self._usual) < MOST_KINDS:
            self._usual[kind] = Estimate()
        if (estimate := self._usual.get(kind)) is not None:
            estimate.add(seconds, log(seconds))

    def note_new(self, kind: int | None, seconds: float) -> None:
        if usual := self.usual(kind):
            spread = exp(sqrt(self._usual[kind].log_variance))
            is_slow = seconds > max(usual * max(MUCH_SLOWER, spread), usual + LEAST_LOSS)
            self._latest.append((seconds, usual, is_slow))

    @property
    def are_in_doubt(self) -> bool:
        """Only the latest answers count, since a new process may first have to warm up."""
        return self._slow_share() >= SHARE_FOR_DOUBT

    @property
    def prove_worse(self) -> bool:
        return self._slow_share() >= SHARE_FOR_PROOF and len(self._latest) >= FEWEST_ANSWERS

    def _slow_share(self) -> float:
        return sum([is_slow for _, _, is_slow in self._latest]) / max(len(self._latest), 1)

    def in_words(self) -> str:
        count = len(self._latest)
        new = sorted([seconds for seconds, _, _ in self._latest])[count // 2]
        old = sorted([usual for _, usual, _ in self._latest])[count // 2]
        return (
            f"its last {count} calls took about {new * 1000:,.0f} ms each, "
            f"while the old workers take {old * 1000:,.0f} ms for calls like them"
        )
