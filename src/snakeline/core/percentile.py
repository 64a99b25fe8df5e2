"""Percentiles by nearest rank, so that each is a value that was really seen."""

from collections.abc import Sequence
from math import ceil


def percentile(ranked: Sequence[float], share: float) -> float:
    return ranked[max(ceil(share * len(ranked)) - 1, 0)]
