"""A setting as it was written, before it is checked."""

from typing import NamedTuple


class Given(NamedTuple):
    value: object
    origin: str
