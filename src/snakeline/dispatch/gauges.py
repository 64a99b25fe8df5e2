"""What the parts round a dispatcher tell of their state, for the admin port and for each other."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class JobCounts:
    """The first three are of now, and the rest are totals over the life of the store."""

    queued: int = 0
    low_priority: int = 0
    """The part of `queued` that has low priority."""
    running: int = 0
    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    timed_out: int = 0
    retried: int = 0


@dataclass(frozen=True, slots=True)
class Backlog:
    counts: JobCounts
    longest_wait: float
    trouble: str = ""
    """What is wrong with the store."""


@dataclass(frozen=True, slots=True)
class Scaling:
    min_workers: int
    max_workers: int
    wanted_workers: int
    work_per_worker: int
    trouble: str = ""


@dataclass(frozen=True, slots=True)
class StoredJob:
    """Times are by the dispatcher's clock, and infinite if they have not come."""

    pool: str
    path: str
    submitted: float
    started: float
    ended: float
    worker: str | None
    status: int
    """This and `error` are as in the access log. It is zero until the job has ended."""
    error: str | None


@dataclass(frozen=True, slots=True)
class Activity:
    """One dispatcher's part in a pool."""

    waiting: int
    running: int
    longest_wait: float
    worked: float
    """The seconds of work so far."""
    workers: dict[str, int]
    """How many are idle, running, initializing and unhealthy."""
    scaling: Scaling | None


@dataclass(frozen=True, slots=True)
class GroupMember:
    id: str
    host: str
    listen: str
    version: str
    is_this_one: bool
    silence: float
    leads: list[str]
    pools: dict[str, Activity]


@dataclass(frozen=True, slots=True)
class GroupState:
    name: str
    store: str
    trouble: str
    """Why the store is away."""
    outages: int
    warnings: list[str]
    members: list[GroupMember]
