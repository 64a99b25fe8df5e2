"""Wait longer after each failure in a row."""


def next_backoff(last: float, first: float, longest: float) -> float:
    """The pause that follows a pause of `last`, which is zero if there has been none."""
    return min(max(2 * last, first), longest)
