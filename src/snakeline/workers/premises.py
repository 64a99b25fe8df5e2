"""What all of snakeline's child processes share."""

from collections.abc import Callable
from dataclasses import dataclass

from snakeline.workers.launch import Addresses
from snakeline.workers.process import Show


@dataclass(frozen=True, slots=True)
class Premises:
    addresses: Addresses
    show: Show
    drain_timeout: Callable[[], float]
