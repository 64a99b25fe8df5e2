"""Test the workers' counts against what choosing a worker at random would give."""

import random
from bisect import bisect_left, bisect_right
from collections import Counter
from functools import lru_cache
from itertools import accumulate, pairwise
from math import erfc, exp, lgamma, log, sqrt
from typing import NamedTuple

from snakeline.lab.analysis.services import Service, Span

BEYOND_CHANCE, CHANCE, MORE_EVEN = "beyond_chance", "chance", "more_even"
LEVEL = 0.01
TRIALS = 2000


class Skew(NamedTuple):
    verdict: str
    p_value: float
    """How often random choice is at least as uneven."""
    p_even: float
    """How often it is at least as even."""


def judge(counts: list[int]) -> Skew:
    """Pearson's test. The total being fixed, its statistic rises with the sum of squares."""
    total, workers, squares = sum(counts), len(counts), sum(count**2 for count in counts)
    if total <= 150 or (total < 5 * workers and total**2 < 100 * workers):
        drawn = _drawn(total, workers)
        uneven = (TRIALS - bisect_left(drawn, squares) + 1) / (TRIALS + 1)
        even = (bisect_right(drawn, squares) + 1) / (TRIALS + 1)
    else:
        # Each tail begins half a step early. A step is two, or more if there are only two workers.
        half = max(abs(counts[0] - counts[1]), 1) if workers == 2 else 1
        uneven = _chi_square((squares - half) * workers / total - total, workers - 1)
        even = 1 - _chi_square((squares + half) * workers / total - total, workers - 1)
    verdict = BEYOND_CHANCE if uneven < LEVEL else MORE_EVEN if even < LEVEL else CHANCE
    return Skew(verdict, uneven, even)


def workers_reached(requests: int, workers: int) -> float:
    """How many workers random choice would reach, on average."""
    return workers * (1 - (1 - 1 / workers) ** requests)


def is_chance_while_present(service: Service, present: dict[str, Span], silent: int) -> bool:
    """The same test, but a request can go only to the workers that were there at the time."""
    changes = Counter[float]()
    for came, went in present.values():
        changes[came] += 1
        changes[went] -= 1
    edges = sorted(changes)
    requests = Counter(
        bisect_right(edges, end) - 1 for lane in service.lanes.values() for end in lane.ends
    )
    there = accumulate(changes[edge] for edge, _ in pairwise(edges))
    shares = (requests[n] / max(workers + silent, 1) for n, workers in enumerate(there))
    due = dict(zip(edges, accumulate(shares, initial=0.0), strict=True))
    statistic = silent * due[edges[-1]]
    for name, (came, went) in present.items():
        expected = max(due[went] - due[came], 1.0)
        statistic += (service.counts[name] - expected) ** 2 / expected
    return _chi_square(statistic, len(present) + silent - 1) >= LEVEL


@lru_cache(maxsize=256)
def _drawn(total: int, workers: int) -> list[int]:
    choices, among = random.Random(0).choices, range(workers)
    return sorted(
        sum(count * count for count in Counter(choices(among, k=total)).values())
        for _ in range(TRIALS)
    )


def _chi_square(statistic: float, freedom: int) -> float:
    """The upper tail, which is a finite sum for whole degrees of freedom."""
    if (half := statistic / 2) <= 0:
        return 1.0
    powers = (freedom / 2 - n for n in range(1, freedom // 2 + 1))
    tail = sum(exp(power * log(half) - half - lgamma(power + 1)) for power in powers)
    return min(tail + erfc(sqrt(half)) * (freedom % 2), 1.0)
