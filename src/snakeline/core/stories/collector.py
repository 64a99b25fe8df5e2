"""Keep stories out of the garbage collector's way. The tuned build puts the .pyx in its place."""


def hide(kept: object) -> None:
    """Plain Python has no way to do this."""
