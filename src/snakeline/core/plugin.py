"""How a feature meets the scheduler: it overrides the hooks that it needs, and hears only those."""

from collections.abc import Hashable
from math import inf
from typing import NamedTuple

from librt.vecs import vec
from mypy_extensions import mypyc_attr

from snakeline.core.control import Control
from snakeline.core.queue.queue import Hold
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.reasons import Ending, Result, Wait
from snakeline.core.state import Lease, Ticket, Worker


@mypyc_attr(allow_interpreted_subclasses=True)
class Plugin:
    """Plug-ins are called in the order in which they were added."""

    def __init__(self, control: Control) -> None:
        self.control = control

    # Each of these four refuses the ticket by returning an ending.

    def check_arrival(self, ticket: Ticket, now: float) -> Ending | None:
        """The ticket is new. This is also the place to change its `order_time` and `grade`."""
        return None

    def check_wait(self, ticket: Ticket, subqueue: SubQueue, now: float) -> Ending | None:
        """A new request has found no free worker."""
        return None

    def check_start(self, ticket: Ticket, now: float) -> Ending | None:
        """The ticket has waited, and is now first in line for a worker."""
        return None

    def check_retry(self, ticket: Ticket, result: Result, now: float) -> Ending | None:
        """The ticket's attempt was not sent, or broke, and the ticket may run again."""
        return None

    def divert(self, ticket: Ticket, is_new: bool, now: float) -> bool:
        """The ticket is about to queue or start. Return True if it was set aside or refused."""
        return False

    def find_room(self, ticket: Ticket, subqueue: SubQueue, now: float) -> Worker | None:
        """No worker is free. Name one whose limit from this plug-in is not for such a ticket."""
        return None

    def on_wait(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        """The ticket has joined that sub-queue, or waits outside. Lower its `expires` here."""

    def on_wait_end(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        """The ticket is about to leave that sub-queue, or its wait outside."""

    def on_start(self, lease: Lease, now: float) -> None:
        """The worker has just been given the lease."""

    def on_finish(self, lease: Lease, result: Result, now: float) -> None:
        """The lease is ending. Its worker still has it."""

    def on_close(self, ticket: Ticket, now: float) -> None:
        """The ticket has ended, and so has its last lease, if it had one."""

    def on_add(self, worker: Worker, now: float) -> None: ...

    def on_change(self, worker: Worker, now: float) -> None:
        """The worker's capacity or limits have changed, or a block that takes it out of service."""

    def on_offer(self, worker: Worker, now: float) -> None:
        """The worker has been filled, and no waiting ticket wants whatever room it has left."""

    def on_reset(self, worker: Worker, now: float) -> None:
        """The worker's process has been replaced or removed, so what was learned of it is void."""

    def on_remove(self, worker: Worker, now: float) -> None:
        """Forget the worker. No `on_change` follows this."""

    def on_timer(self, key: Hashable, now: float) -> None: ...

    def before_fill(self, now: float) -> None:
        """An event has ended, and the workers that it has freed are about to be filled."""

    def settle(self, now: float) -> bool:
        """Every worker is filled. Make one decision and return True, or return False for none."""
        return False

    def set_timer(self, key: Hashable, when: float) -> None:
        """A plug-in has one timer for each key. An infinite time cancels it."""
        self.control.timers.set((self, key), when)


class Nominee(NamedTuple):
    worker: Worker
    wait: Wait
    """The reason to give if the ticket has to wait for that worker."""
    most_held: int
    """How many tickets may wait for it at once. Any others spill over to the free workers."""
    longest: float = inf
    """The most seconds for which a ticket may wait."""
    patience: float = 1.0
    """The share of the gain for which a ticket may wait."""
    accepts_equals: bool = False
    """Whether a held ticket takes any worker that comes free and that this scorer likes as much."""


@mypyc_attr(allow_interpreted_subclasses=True)
class Scorer(Plugin):
    """A plug-in with a say in which worker a ticket gets."""

    def nominate(self, ticket: Ticket, free: Worker) -> Nominee | None:
        """A worker that can serve the ticket and may be better than `free`, even if it is full."""
        return None

    def delay(self, ticket: Ticket, worker: Worker, now: float) -> float:
        """The seconds that the ticket would lose there. The scorers' delays are simply added."""
        return 0.0


class Gate(Plugin):
    """A plug-in that says where a ticket with a prompt fits. A free slot is not enough for one."""

    def admits(self, ticket: Ticket, worker: Worker, now: float) -> bool:
        return True

    def wait_for(self, ticket: Ticket, free: Worker, now: float) -> Hold:
        """No worker with a free slot admits the ticket. A hold without an end parks it."""
        return Hold(Wait.CACHE_FULL, free, free, inf, 0)

    def first_for(self, worker: Worker, now: float) -> Ticket | None:
        """The first in order of the parked tickets that the worker can take now."""
        return None


class Hooks:
    """For each hook that every request reaches, the plug-ins that override it."""

    def __init__(self, plugins: list[Plugin]) -> None:
        self.check_arrival = _overriding("check_arrival", plugins)
        self.check_wait = _overriding("check_wait", plugins)
        self.check_start = _overriding("check_start", plugins)
        self.divert = _overriding("divert", plugins)
        self.find_room = _overriding("find_room", plugins)
        self.on_wait = _overriding("on_wait", plugins)
        self.on_wait_end = _overriding("on_wait_end", plugins)
        self.on_start = _overriding("on_start", plugins)
        self.on_finish = _overriding("on_finish", plugins)
        self.on_close = _overriding("on_close", plugins)
        self.on_offer = _overriding("on_offer", plugins)
        self.before_fill = _overriding("before_fill", plugins)
        self.settle = _overriding("settle", plugins)


def _overriding(hook: str, plugins: list[Plugin]) -> vec[Plugin]:
    """Compiled code checks the type of each item that it takes from a list, but not from a vec."""
    found = [each for each in plugins if getattr(type(each), hook) is not getattr(Plugin, hook)]
    return vec[Plugin](found)
