"""What the operator has said about placement."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from math import inf

DEFAULT_SIZE = 256 * 2**20


@dataclass(frozen=True, slots=True)
class Rules:
    models_per_worker: float = inf
    memory: float = inf
    loads_per_worker: int = 1
    swap_after: float = 10.0
    """How long a load waits for room before busy models must give way."""
    drop_copy_after: float = 60.0
    stuck_timeout: float = 600.0
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The keys are names or patterns. A name wins, and then the longest pattern."""

    def size_of(self, name: str) -> int:
        if name in self.sizes:
            return self.sizes[name]
        matching = [each for each in self.sizes if "*" in each and fnmatchcase(name, each)]
        return self.sizes[max(matching, key=len)] if matching else DEFAULT_SIZE
