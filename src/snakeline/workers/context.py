"""What all of snakeline's child processes share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from snakeline.workers.gpus import GpuHolders
from snakeline.workers.launch import Addresses
from snakeline.workers.process import Show


@dataclass(frozen=True, slots=True)
class ProcessContext:
    addresses: Addresses
    show: Show
    drain_timeout: Callable[[], float]
    secret_variables: set[str] = field(default_factory=set)
    """No child inherits these. A reload only adds to them, as a retired key may be used again."""
    gpu_holders: GpuHolders = field(default_factory=dict)
