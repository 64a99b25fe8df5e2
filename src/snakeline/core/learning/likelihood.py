"""How well a supposition about a worker explains its calls: the more alike their works, the better.

A score is the log of the chance of the latencies, each to within its blur, so zero is perfect. The
works of one kind of call are taken to be lognormal, or else to be mostly the same.
"""

from math import erfc, exp, inf, log, pi, sqrt
from typing import Final, NamedTuple

from snakeline.core.learning.replay import Works

LEAST_OF_A_KIND: Final = 4  # Rarer kinds are taken together.
MOSTLY: Final = 0.8
INSTANT: Final = 1.0  # The penalty for a work too short to be seen, as when calls end together.
CHOOSING: Final = 1.5  # The penalty for taking the works to be mostly the same.
ROUNDS: Final = 6


class Score(NamedTuple):
    value: float
    spread: float
    """The standard deviation of the works' logs."""


class _Sample:
    """A work's log, and how far that is from the mean and the median of its kind."""

    def __init__(self, seconds: float, blur: float) -> None:
        self.is_instant = seconds < blur
        self.log = log(max(seconds, blur))
        self.noise = min(blur / max(seconds, blur), 1.0) ** 2  # A variance.
        self.gap = self.off = 0.0


def score(works: Works) -> Score:
    answers: dict[int | None, list[_Sample]] = {}
    running: dict[int | None, list[_Sample]] = {}
    for number, call in enumerate(works.calls):
        sample = _Sample(works.seconds[number], works.blurs[number])
        (answers if call.is_answer else running).setdefault(call.kind, []).append(sample)
    if not answers:
        return Score(-inf, 0.0)
    means = _centre(answers, running)
    ended = [sample for samples in answers.values() for sample in samples]
    unended = [sample for samples in running.values() for sample in samples]
    shift, variance = _lognormal(ended, unended)

    # A mean that is fitted to the works explains one of them for nothing, however unlike they are.
    noise = sum([each.noise for each in ended]) / len(ended)
    spread, same = means * log(1 + variance / noise) / 2, -CHOOSING
    for sample in ended:
        gap, off, noise = sample.gap - shift, sample.off, sample.noise
        if sample.is_instant:  # It may have been any shorter.
            gap, off = min(gap, 0.0), min(off, 0.0)
        wide = sqrt(noise / (variance + noise)) * exp(-gap * gap / (2 * (variance + noise)))
        penalty = INSTANT if sample.is_instant else 0.0
        spread += log(wide + 1e-99) - penalty
        same += log(MOSTLY * exp(-off * off / (2 * noise)) + (1 - MOSTLY) * wide + 1e-99) - penalty
    for sample in unended:
        wide = _beyond((sample.gap - shift) / sqrt(variance + sample.noise))
        spread += log(wide)
        same += log(MOSTLY * _beyond(sample.off / sqrt(sample.noise) - 2) + (1 - MOSTLY) * wide)
    return Score(max(spread, same) - works.penalty, sqrt(variance))


def _centre(
    answers: dict[int | None, list[_Sample]], running: dict[int | None, list[_Sample]]
) -> int:
    """Return how many means that took."""
    logs = {kind: [each.log for each in samples] for kind, samples in answers.items()}
    rare = [each for found in logs.values() if len(found) < LEAST_OF_A_KIND for each in found]
    if len(rare) < LEAST_OF_A_KIND:
        rare = [each for found in logs.values() for each in found]
    usual = _middles(rare)
    for kind in answers.keys() | running.keys():
        found = logs.get(kind, [])
        mean, median = _middles(found) if len(found) >= LEAST_OF_A_KIND else usual
        for sample in answers.get(kind, []) + running.get(kind, []):
            sample.gap, sample.off = sample.log - mean, sample.log - median
    return max(sum([len(found) >= LEAST_OF_A_KIND for found in logs.values()]), 1)


def _middles(logs: list[float]) -> tuple[float, float]:
    logs.sort()
    return sum(logs) / len(logs), logs[(len(logs) - 1) // 2]


def _lognormal(ended: list[_Sample], unended: list[_Sample]) -> tuple[float, float]:
    """The mean and variance of the gaps, by expectation and maximisation.

    The first answers are the quickest calls, so those that still run must be allowed for.
    """
    total = sum([each.gap for each in ended], 0.0)
    squares = sum([each.gap * each.gap for each in ended], 0.0)
    late = [each.gap for each in unended if each.gap > 0]
    count = len(ended) + len(late)
    mean = (total + sum(late)) / count
    variance = max((squares + sum([gap * gap for gap in late])) / count - mean * mean, 0.0)
    for _ in range(ROUNDS if unended else 0):
        first, second, weight = total, squares, float(len(ended))
        deviation = sqrt(variance) + 1e-3
        for sample in unended:
            z = (sample.gap - mean) / deviation
            if z > -2:  # A call that has only just begun says nothing, and would slow the search.
                hazard = exp(-z * z / 2) / sqrt(2 * pi) / _beyond(z) if z < 8 else z
                expected = mean + deviation * hazard
                first += expected
                second += expected * expected + variance * (1 + z * hazard - hazard * hazard)
                weight += 1
        mean = first / weight
        variance = max(second / weight - mean * mean, 0.0)
    return mean, variance


def _beyond(z: float) -> float:
    return erfc(z / sqrt(2)) / 2 + 1e-99
