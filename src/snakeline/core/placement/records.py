"""The records of placement: models, their copies, the devices that hold those, and loads."""

from __future__ import annotations

from collections import OrderedDict
from enum import StrEnum
from math import inf
from typing import NamedTuple

from snakeline.core.blocks import DOWN
from snakeline.core.model import KEPT_OPEN, resource_of
from snakeline.core.need import Need
from snakeline.core.placement.use_predictor import UsePredictor
from snakeline.core.slot_count import Count
from snakeline.core.state import Ticket, Worker

LOADS = "loads"
"""The resource whose capacity is a worker's load slots."""
LOAD_NEED = Need(((LOADS, 1),))


class State(StrEnum):
    LOADING = "loading"
    READY = "ready"
    UNLOADING = "unloading"
    UNSETTLED = "unsettled"
    """A load or unload that nobody awaits may be under way. It holds room until the worker says."""


READY, LOADING = State.READY, State.LOADING


class Reason(StrEnum):
    """Why a load is wanted."""

    REQUESTED = "requested"
    CROWDED = "crowded"
    PINNED = "pinned"
    SURPLUS = "surplus"
    """The move only unloads."""


class PlacedModel:
    def __init__(self, name: str, size: int) -> None:
        self.name = name
        self.resource = resource_of(name)
        self.size = size
        self.pinned = False
        self.predictor = UsePredictor()
        self.waiting: OrderedDict[Ticket, None] = OrderedDict()

        self.copies: dict[Worker, Copy] = {}
        self.serving: dict[Copy, int] = {}  # The copies that take requests, with their slots.
        self.coming: dict[Copy, None] = {}  # The copies that are loading.
        self.slots = 0  # The sum over `serving`.
        self.ready_at = 0.0  # When a copy last began to serve.

        self.wanted: Reason | None = None  # Set while it waits for a load slot and room.
        self.wanted_since = 0.0
        self.reserved: Device | None = None  # Where busy models are giving way to it.

        self.load_time = 0.0  # Zero until it is measured.
        self.work_time = 0.0  # The usual time of one request, or zero.
        self.work = 0.0  # Seconds of slots used since `review_from`.
        self.review_from = 0.0
        self.crowded_at = -inf  # When a request last waited for a slot of it.

        self.failed_on: tuple[str, ...] = ()
        self.failure = ""  # The server's words.
        self.backoff = 0.0
        self.retry_at = 0.0


class Copy:
    def __init__(self, model: PlacedModel, device: Device, state: State, now: float) -> None:
        self.model = model
        self.device = device
        self.size = model.size
        self.state = state
        self.started = self.since = now  # When its load began, and when it got its state.
        self.slots = 0
        self.closed = False  # It takes no more requests, so as to give way.
        self.closed_elsewhere = False  # Another dispatcher has closed it.
        self.surplus = False  # It is to be unloaded once it is idle.
        self.unload_failed = False
        self.worth = 0.0  # The value of keeping it, cached until `worth_lasts`.
        self.worth_lasts = -inf

    @property
    def is_open(self) -> bool:
        return self.state is READY and not (self.closed or self.closed_elsewhere)

    @property
    def running(self) -> int:
        return self.device.worker.used.get(self.model.resource, 0) + self.sockets

    @property
    def sockets(self) -> int:
        return self.device.worker.used.get(self.model.resource + KEPT_OPEN, 0)


class Device:
    """The room that one worker has for models, and the copies in it."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.copies: dict[str, Copy] = {}
        # These include what loads have reserved. A new copy shares its victims' room.
        self.count = 0
        self.memory = 0
        self.surplus: dict[Copy, None] = {}
        self.reserved_for: PlacedModel | None = None
        self.condition = DOWN  # The worker's blocks, as last seen.
        self.learned: dict[str, Count] = {}  # Its learned counts, likewise.
        self.doubts = 0  # How often it may have changed unseen. While any stand, it takes no load.
        self.doubts_at_survey = 0  # The doubts that the present survey will clear.
        self.moved: set[str] | None = None  # Models that have moved since the survey began.


class Eviction(NamedTuple):
    model: str
    next_use: float
    """In how many seconds it was expected to be wanted."""


class Load(Ticket):
    """The ticket of one move on one worker: unload its victims, and then load its copy, if any."""

    def __init__(self, device: Device, reason: Reason, victims: list[Copy], now: float) -> None:
        super().__init__(None, LOAD_NEED)
        self.device = device
        self.reason = reason
        self.victims = victims  # The copies that it has yet to unload.
        self.victims_were: list[tuple[State, float]] = []  # Kept in case the ledger denies it.
        self.copy: Copy | None = None
        self.shared = (0, 0)  # The count and memory in which its copy and its victims overlap.
        self.started = now
        self.is_accounted_for = False  # Whether the records already show how it ended.
        # The rest is kept for its story.
        self.evictions: tuple[Eviction, ...] = ()
        self.waiters = 0
        self.choices = 0  # Workers that had a free load slot. Zero if it had to wait for one.
        self.forced = False
        self.failure = ""
