"""Share out the process's file descriptors before the system runs out of them.

At the system's own limit, connections are dropped unanswered and the admin port goes deaf.
"""

import errno
import resource
from collections.abc import Callable
from contextlib import suppress

_MOST_WANTED_ON_MACOS = 10240
_RESERVE, _RESERVE_FOR_EACH = 32, 8
# These are this machine's trouble, not a worker's.
SHORTAGES = frozenset(
    (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EADDRNOTAVAIL, errno.EAGAIN)
)


class Descriptors:
    def __init__(self, callers_wanted: int) -> None:
        self.callers = 0
        self.workers = 0
        self.closers: set[Callable[[], None]] = set()  # Each closes one worker's idle connections.
        self.allow_for(callers_wanted)

    def allow_for(self, callers_wanted: int) -> None:
        limit = _raise_limit(2 * callers_wanted + 4096)
        # The rest is for the admin port, probes, refusals and the pipes of child processes.
        self._total = max(limit - 48 - limit // 10, 2)

    def make_room(self) -> None:
        """No caller is turned away for the sake of an idle connection to a worker."""
        if self.callers + self.workers > self._total:
            for close_idle in list(self.closers):
                close_idle()

    @property
    def too_many_callers(self) -> bool:
        # A quarter is kept back, so that work that was accepted can always reach a worker.
        return self.callers > self._total * 3 // 4 or self.callers + self.workers > self._total

    @property
    def room_for_a_worker(self) -> bool:
        return self.callers + self.workers < self._total or self.workers <= self._total // 4

    def has_reserve_for(self, held: int) -> bool:
        """Whether a worker or a private socket that has `held` connections may still have one more.

        Without a reserve, one pool's work could take them all and then wait on another pool.
        """
        return held < _RESERVE_FOR_EACH and self.callers + self.workers < self._total + _RESERVE


def _raise_limit(useful: int) -> int:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return useful
    ceiling = useful if hard == resource.RLIM_INFINITY else min(hard, useful)
    for limit in (ceiling, min(ceiling, _MOST_WANTED_ON_MACOS)):
        with suppress(ValueError, OSError):
            if limit > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                soft = limit
    return soft
