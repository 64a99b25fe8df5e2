"""From the methods that a worker serves, work out its slots and what a call to each one needs."""

from collections.abc import Mapping
from typing import Final, NamedTuple

from snakeline.core.need import ANY_SLOT, ASYNC_CALLS, CALLS, OTHER_PATHS, THREADS, Batching, Need
from snakeline.dispatch.live_worker import Slots

BATCH_OF: Final = "batch:"
"""With a path, this names the resource by which a method runs one batch at a time."""


class Method(NamedTuple):
    takes_a_thread: bool
    batch: int = 0
    """The most calls that it runs as one batch, or 0 if it does not batch."""
    other_paths: tuple[str, ...] = ()
    """Calls on these share its slots and its batches."""

    @property
    def is_stated(self) -> bool:
        """Whether it is known how many of its calls a worker runs at once."""
        return self.takes_a_thread or bool(self.batch)


class Capacity(NamedTuple):
    slots: Slots = Slots(None, "")
    needs: Mapping[bytes, Need] = {}
    """By path."""
    resources: Mapping[str, int] = {}
    """What those needs claim, beyond what every worker has."""


def capacity_of(
    methods: Mapping[str, Method], threads: int, source: str, has_an_app: bool = False
) -> Capacity:
    """`methods` are by path. `source` explains the slots, or why they are left to be learned.

    A worker that `has_an_app` takes calls on other paths too, and states nothing of those.
    """
    blocking = [each for each in methods.values() if each.takes_a_thread]
    stated = sum(each.is_stated for each in methods.values())
    if all(each.batch for each in blocking):
        threads = min(threads, len(blocking))  # No other call could use the rest.
    if has_an_app or stated < len(methods) or not methods:
        slots = Slots(None, source, max(threads, 1) if stated else None)
    else:
        number = threads + stated - len(blocking)
        slots = Slots(number, source, threads if 0 < threads < number else None)

    needs, resources = {}, {}
    for path, method in methods.items():
        claims = [CALLS]
        if slots.threads and method.takes_a_thread:
            claims.append(THREADS)
        elif slots.threads and not method.is_stated:
            claims.append(ASYNC_CALLS)
        if method.batch and (threads if method.takes_a_thread else slots.number) != 1:
            claims.append(BATCH_OF + path)
            resources[BATCH_OF + path] = 1
        batching = Batching(path, method.batch) if method.batch else None
        need = Need(tuple((resource, 1) for resource in claims), batching=batching)
        for each in (path, *method.other_paths):
            needs[each.encode()] = ANY_SLOT if need == ANY_SLOT else need
    if slots.threads and has_an_app:
        needs[OTHER_PATHS] = Need(((CALLS, 1), (ASYNC_CALLS, 1)))
    return Capacity(slots, needs, resources)
