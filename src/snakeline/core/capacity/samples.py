"""Running sums of latencies and concurrencies, as logs, and comparisons between them."""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

LEAST_SAMPLES = 4  # On either side of a comparison.
FEW_SAMPLES = 16
LEAST_VARIANCE = 0.005
COMMON = 0.01


@dataclass(slots=True)
class Sums:
    count: float = 0.0
    time: float = 0.0
    squares: float = 0.0
    crowd: float = 0.0
    """The sum of how many ran, as a harmonic mean over the request's life."""
    ahead: float = 0.0
    """The sum of the work ahead of each request and its own, if the worker takes them in turn."""

    def __add__(self, other: "Sums") -> "Sums":
        return self._with(other, 1)

    def __sub__(self, other: "Sums") -> "Sums":
        return self._with(other, -1)

    def _with(self, other: "Sums", sign: int) -> "Sums":
        return Sums(
            self.count + sign * other.count,
            self.time + sign * other.time,
            self.squares + sign * other.squares,
            self.crowd + sign * other.crowd,
            self.ahead + sign * other.ahead,
        )

    def fade(self, factor: float) -> None:
        self.count *= factor
        self.time *= factor
        self.squares *= factor
        self.crowd *= factor
        self.ahead *= factor

    @property
    def variance(self) -> float:
        return max(self.squares / self.count - (self.time / self.count) ** 2, LEAST_VARIANCE)


class Step(NamedTuple):
    """The change from one level to some higher ones."""

    slowdown: float
    rise: float
    error: float

    @property
    def gain(self) -> float:
        """The log of the change in completions a second."""
        return self.rise - self.slowdown


def step_between(low: Sums, high: Sums) -> Step | None:
    if low.count < LEAST_SAMPLES or high.count < LEAST_SAMPLES:
        return None
    # A few samples may agree by chance, and then the other side's spread is the better guess.
    spreads = (low.variance, high.variance)
    error = sum(
        (max(spreads) if s.count < FEW_SAMPLES else s.variance) / s.count for s in (low, high)
    )
    return Step(
        high.time / high.count - low.time / low.count,
        high.crowd / high.count - low.crowd / low.count,
        sqrt(error),
    )


def least_slope(points: list[tuple[float, Sums]]) -> float:
    """The slope of latency against concurrency, less two standard errors. A plateau has 1."""
    middle = sum(x * sums.count for x, sums in points) / sum(sums.count for _, sums in points)
    spread = sum(sums.count * (x - middle) ** 2 for x, sums in points) or 1e-9
    variance = max(sums.variance for _, sums in points[:2])
    return sum((x - middle) * sums.time for x, sums in points) / spread - 2 * sqrt(
        variance / spread
    )


class Peak:
    """The greatest of the latest numbers."""

    def __init__(self) -> None:
        self.value = 1
        self._counts = [0.0, 0.0]

    @property
    def is_common(self) -> bool:
        """Whether the peak is reached often, and is not merely the end of a tail."""
        return self._counts[-1] >= max(COMMON * sum(self._counts), self._counts[-2] / 5, 3)

    def count_above(self, number: int) -> float:
        return sum(self._counts[number + 1 :]) if number < self.value else 0.0

    def add(self, number: int) -> None:
        if number > self.value:
            self._counts += [0.0] * (number - self.value)
            self.value = number
        self._counts[number] += 1

    def fade(self, factor: float) -> None:
        self._counts = [count * factor for count in self._counts]
        while self.value > 1 and self._counts[-1] < 0.05:
            self._counts.pop()
            self.value -= 1
