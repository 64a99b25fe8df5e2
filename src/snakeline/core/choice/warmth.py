"""Which worker last served each key, or each beginning of a prompt."""

from collections import OrderedDict
from dataclasses import dataclass

MOST_KEYS = 65_536
FORKS_TO_BE_COMMON = 2


@dataclass(slots=True)
class _Trace:
    worker: str
    forks: int = 0
    """How many prompts have gone on from here in a way of their own."""
    forked_at: int = 0
    gap: float = 0.0
    """Between those, in tickets."""


class Warmth:
    """A ticket's keys are ever longer beginnings of its prompt, or the one that its caller gave."""

    def __init__(self) -> None:
        self.hits = 0
        self.misses = 0
        self._traces: OrderedDict[int, _Trace] = OrderedDict()
        self._tickets = 0

    def __len__(self) -> int:
        return len(self._traces)

    def home(self, keys: tuple[int, ...], workers: int) -> str | None:
        """The name of the worker that has most of it, unless that part is on them all."""
        return _home(*self._deepest(keys), len(keys), workers)

    def note(self, keys: tuple[int, ...], worker: str, workers: int) -> str | None:
        """Return the home that it had."""
        depth, trace = self._deepest(keys)
        if (home := _home(depth, trace, len(keys), workers)) is not None:
            self.hits += home == worker
            self.misses += home != worker
        self._tickets += 1
        if trace is not None and depth < len(keys):
            trace.forks += 1
            trace.gap += (self._tickets - trace.forked_at - trace.gap) / min(trace.forks, 8)
            trace.forked_at = self._tickets
        traces = self._traces
        for key in keys:
            if key in traces:
                traces[key].worker = worker
                traces.move_to_end(key)
            else:
                traces[key] = _Trace(worker, forked_at=self._tickets)
        while len(traces) > MOST_KEYS:
            traces.popitem(last=False)
        return home

    def _deepest(self, keys: tuple[int, ...]) -> tuple[int, _Trace | None]:
        for depth in range(len(keys), 0, -1):
            if (trace := self._traces.get(keys[depth - 1])) is not None:
                return depth, trace
        return 0, None


def _home(depth: int, trace: _Trace | None, length: int, workers: int) -> str | None:
    if trace is None:
        return None
    # More prompts fork here than one worker should get, as after a shared system prompt.
    is_common = trace.forks >= FORKS_TO_BE_COMMON and trace.gap < 2 * workers
    return None if is_common and depth < length else trace.worker
