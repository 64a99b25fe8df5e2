"""A unit of work, what it needs, and its hold on a slot."""

from __future__ import annotations

from enum import StrEnum
from math import inf
from typing import TYPE_CHECKING, Any, Final, NamedTuple

if TYPE_CHECKING:
    from snakeline.core.fifo import Node
    from snakeline.core.queue.shares import Share
    from snakeline.core.record import Record
    from snakeline.core.worker import Worker

CALLS: Final = "calls"
"""The resource whose capacity is a worker's slots."""
THREADS: Final = "threads"
"""Claimed besides by blocking calls, on a worker that also takes calls which do not block."""
JOBS: Final = "jobs"
"""Claimed by each job. A worker has plenty, except while it is kept for one."""
LAST_TRIES: Final = "last_tries"
"""Claimed by work that may kill its worker, so that a worker runs one such ticket at a time."""


class Batching(NamedTuple):
    """Up to `most` tickets of one kind that are waiting together start together, on one slot."""

    kind: str
    most: int


class Need(NamedTuple):
    """What a worker must have to serve a ticket. Tickets with equal needs share a sub-queue."""

    claims: tuple[tuple[str, int], ...] = ((CALLS, 1),)
    """Amounts of resources. A worker that lacks one of them cannot serve the ticket at all."""

    worker: str | None = None
    """The name of the only worker that will do."""

    follow_up: bool = False
    """It goes on with what its worker has begun, so even a draining or contained one takes it."""

    batching: Batching | None = None

    background: bool = False
    """A stored job's. It lets other tickets pass, and the queue's limits are not for it."""

    model: str | None = None
    """The model that placement must load for it. It claims that model's resource too."""

    def alone(self) -> Need:
        """The same need, for a ticket that must not take others with it if it kills its worker."""
        return self._replace(claims=(*self.claims, (LAST_TRIES, 1)), batching=None)


ANY_SLOT: Final = Need()
NO_SLOT: Final = Need(())
"""For what needs a model to be loaded, but none of its worker's slots."""


PRIORITIES: Final = ("high", "normal", "low")
HIGH, NORMAL, LOW = range(len(PRIORITIES))


class Hints(NamedTuple):
    """What a caller says of a ticket, or its prompt does."""

    priority: int = NORMAL
    tenant: str = ""
    cost: float = 0.0
    """In a unit of the callers' own; zero if not given."""
    keys: tuple[int, ...] = ()
    """Under which a worker may be warm for it, from the least to the most particular."""


NO_HINTS: Final = Hints()


class Wait(StrEnum):
    """Why a ticket could not start when it came."""

    SLOTS_FULL = "slots_full"
    NO_WORKER = "no_worker"
    SEQUENCE = "sequence"
    """For its sequence to get a slot, or for an earlier request of it."""
    MODEL = "model"
    """For its model to be loaded."""
    WARM_WORKER = "warm_worker"
    """For the worker that last served its key, though another is free."""
    FASTER_WORKER = "faster_worker"
    """For a worker that is much faster than the free ones."""


class Ending(StrEnum):
    """How a ticket ended."""

    ANSWERED = "answered"
    CALLER_LEFT = "caller_left"
    QUEUE_FULL = "queue_full"
    QUEUE_TIMEOUT = "queue_timeout"
    NO_WORKER = "no_worker"
    DEADLINE = "deadline"
    WORK_TIMEOUT = "work_timeout"
    WORKER_BROKE = "worker_broke"
    SEQUENCE_LOST = "sequence_lost"
    MODEL_UNLOADED = "model_unloaded"
    UNKNOWN_MODEL = "unknown_model"
    MODEL_TOO_LARGE = "model_too_large"
    LOAD_FAILED = "load_failed"
    MODEL_NOT_LOADED = "model_not_loaded"
    SHUTTING_DOWN = "shutting_down"


class Result(StrEnum):
    """How a lease ended, which is also what it says about the worker."""

    OK = "ok"
    FAILED = "failed"
    """The worker answered that it had failed."""
    BROKE = "broke"
    """The worker went away without a whole answer."""
    INCONCLUSIVE = "inconclusive"
    """Says nothing about the worker: the input was bad, or the work was cancelled."""
    UNSENT = "unsent"
    """The worker provably never saw the ticket."""


class Choice(StrEnum):
    """Why a lease is on its worker."""

    FREE = "free"
    """It was the best of the free ones."""
    FREED = "freed"
    """It was the first to have room."""
    BATCH = "batch"
    WARM = "warm"
    NOT_WARM = "not_warm"
    """Another was warm for the ticket, but too busy."""
    NEW_TRY = "new_try"
    """It has been slow, and may be so no longer."""
    TRIAL = "trial"
    """It is contained."""


# Reading a member off its enum is slow enough to show in the cost of a request.
OK: Final = Result.OK
BROKE: Final = Result.BROKE
UNSENT: Final = Result.UNSENT
ANSWERED: Final = Ending.ANSWERED
FREE: Final = Choice.FREE
FREED: Final = Choice.FREED


class Ticket:
    """One unit of work. Only the scheduler changes it once it is submitted."""

    share: Share  # Once it is submitted.

    def __init__(
        self,
        owner: Any = None,
        need: Need = ANY_SLOT,
        deadline: float = inf,
        repeatable: bool = False,
        hints: Hints = NO_HINTS,
        kind: int | None = None,
        record: Record | None = None,
    ) -> None:
        self.owner = owner  # Whoever carries out its commands; opaque to the core.
        self.need = need
        self.deadline = deadline
        self.repeatable = repeatable  # Whether running it twice does no harm.
        self.hints = hints
        self.kind = kind  # Of request, for learning from its time; None if that says nothing.
        self.record = record  # Without one it has no story.
        if record is not None:
            record.need = need
        self.number = 0  # Its place in the order of arrival.
        self.turn = 0.0  # Its place in time among its tenant's tickets.
        self.grade = 0  # Of its cost.
        self.was_held = False  # Whether it has passed up a free worker.
        self.arrived = 0.0
        self.expires = inf  # When its present wait runs out.
        self.wait: Wait | None = None
        # Its places while it waits.
        self.in_subqueue: Node | None = None
        self.in_lane: Node | None = None
        self.in_share: Node | None = None
        self.lease: Lease | None = None
        self.repeats = 0
        self.worked = 0.0  # Seconds spent on workers in earlier attempts.
        self.ending: Ending | None = None
        self.ended = inf

    def waited(self, until: float) -> float:
        """Seconds spent without a worker, up to the start of the present attempt at most."""
        return until - self.arrived - self.worked


class Lease:
    """A ticket's hold on a slot, for one attempt. It may outlive its ticket."""

    def __init__(self, ticket: Ticket, worker: Worker, choice: Choice, now: float) -> None:
        self.ticket = ticket
        self.worker = worker
        self.choice = choice
        self.beside = len(worker.leases)
        self.started = now
        self.live = True
        self.confirmed = False  # Until the ledger agrees, no work is sent.
        self.counted = True  # Whether the ledger expects to hear of its end.
        self.timed_out = False  # Its worker fell silent and may still be computing.
        self.batch: Batch | None = None
        # Another item of its batch may be what breaks the worker. Its owner clears this once the
        # caller has seen some of the answer.
        self.is_rerun_if_broken = False
        self.charged = 0.0  # To its tenant, in advance.
        self.level = 0  # With `area`, how busy the worker was at its start, if slots are learned.
        self.area = 0.0
        self.was_shed = False  # Its owner sets this if the worker answered that it is too busy.


class Batch:
    """Leases that share the first one's slot, which is free when the last of them has ended."""

    def __init__(self, first: Lease) -> None:
        self.first = first
        self.size = 1
        self.live = 1
