"""The records of placement: models, their copies, the devices that hold those, and loads."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum
from math import inf
from typing import NamedTuple

from snakeline.core.blocks import DOWN
from snakeline.core.control import Control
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
    ASLEEP = "asleep"
    """Its server runs, but has given up most of its memory."""


READY, LOADING, ASLEEP = State.READY, State.LOADING, State.ASLEEP


class Reason(StrEnum):
    """Why a load is wanted."""

    REQUESTED = "requested"
    CROWDED = "crowded"
    PINNED = "pinned"
    AHEAD = "ahead"
    RELOAD = "reload"
    SURPLUS = "surplus"
    """The move only unloads."""


@dataclass(slots=True)
class Counts:
    hits: int = 0
    misses: int = 0
    loads: int = 0
    failed_loads: int = 0
    unloads: int = 0


class Servers:
    """What placement knows of a model whose every copy is a whole server."""

    def __init__(self, neighbours: Collection[PlacedModel]) -> None:
        self.neighbours = neighbours  # All the models that take turns, with this one.
        self.counts = Counts()
        self.workers: list[Worker] = []  # Each can run one copy.
        self.cards: list[Device] = []  # Those that it may use.
        self.span = 1  # How many of them a copy takes.
        self.least = 0  # The copies to keep, even if it is not pinned.
        self.idle_limit = inf
        self.share = 0.0  # While its size is unknown, the part of a card that a start is given.
        self.size_asleep: int | None = None  # None unless it is known to be able to sleep.


class PlacedModel:
    def __init__(self, name: str, size: int, control: Control) -> None:
        self.name = name
        self.resource = resource_of(name)
        self.size = size  # On each device that a copy takes, like every size here.
        self.control = control  # The scheduler that has its tickets and its workers.
        self.servers: Servers | None = None
        self.pinned = False
        self.predictor = UsePredictor()
        self.waiting: OrderedDict[Ticket, None] = OrderedDict()
        self.waiting_lines = 0  # The part of `waiting` that is lines of batches.

        self.copies: dict[Worker, Copy] = {}
        self.serving: dict[Copy, int] = {}  # The copies that take requests, with their slots.
        self.coming: dict[Copy, None] = {}  # The copies that are loading.
        self.slots = 0  # The sum over `serving`.
        self.ready_at = 0.0  # When a copy last began to serve.

        self.wanted: Reason | None = None  # Set while it waits for a load slot and room.
        self.wanted_since = 0.0
        self.reserved: tuple[Device, ...] = ()  # Where busy models are giving way to it.

        self.load_time = 0.0  # Zero until it is measured.
        self.work_time = 0.0  # The usual time of one request, or zero.
        self.work = 0.0  # Seconds of slots used since `review_from`.
        self.review_from = 0.0
        self.crowded_at = -inf  # When a request last waited for a slot of it.
        self.answered_at = -inf
        self.live_at = -inf  # When it last answered anything but a line.

        self.failed_on: tuple[str, ...] = ()
        self.failure = ""  # The server's words.
        self.backoff = 0.0
        self.retry_at = 0.0

    @property
    def copies_kept(self) -> int:
        return max(int(self.pinned), 0 if self.servers is None else self.servers.least)

    @property
    def is_kept(self) -> bool:
        """Whether it has no copy to spare."""
        return self.copies_kept >= max(len(self.serving), 1)

    @property
    def is_only_for_lines(self) -> bool:
        return 0 < self.waiting_lines == len(self.waiting) and not self.copies_kept


class Copy:
    def __init__(
        self,
        model: PlacedModel,
        devices: tuple[Device, ...],
        worker: Worker,
        state: State,
        now: float,
    ) -> None:
        self.model = model
        self.devices = devices
        self.device = devices[0]  # Its moves take this one's load slot.
        self.worker = worker  # The one that serves its requests.
        self.key = model.name if model.servers is None else worker.name
        self.size = model.size
        self.state = state
        self.started = self.since = now  # When its load began, and when it got its state.
        self.slots = 0
        self.closed = False  # It takes no more requests, so as to give way.
        self.closed_elsewhere = False  # Another dispatcher has closed it.
        self.surplus = False  # It is to be unloaded once it is idle.
        self.unload_failed = False
        self.is_reloading = False  # Its worker is loading a successor beside it.
        self.worth = 0.0  # The value of keeping it, cached until `worth_lasts`.
        self.worth_lasts = -inf

    @property
    def is_open(self) -> bool:
        return self.state is READY and not (self.closed or self.closed_elsewhere)

    @property
    def running(self) -> int:
        return self.worker.used.get(self.model.resource, 0) + self.sockets

    @property
    def has_live_work(self) -> bool:
        """Whether anything but the lines of batches waits for it, or runs on it."""
        model = self.model
        return len(model.waiting) > model.waiting_lines or any(
            lease.ticket.need.model == model.name and not lease.ticket.is_spare
            for lease in self.worker.leases
        )

    @property
    def sockets(self) -> int:
        return self.worker.used.get(self.model.resource + KEPT_OPEN, 0)


class Device:
    """Room for models, and the copies in it: a worker's memory, or a card that servers share."""

    def __init__(self, worker: Worker, capacity: float) -> None:
        self.worker = worker
        self.capacity = capacity
        self.is_a_card = False  # Its worker then serves nothing, and only has its load slots.
        self.copies: dict[str, Copy] = {}  # By their keys.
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


class Site(NamedTuple):
    """Where a new copy could go, and at what cost."""

    devices: tuple[Device, ...]
    worker: Worker
    victims: list[Copy]
    loss: float
    """The seconds of loading that it is expected to cause, for each second that passes."""


class Eviction(NamedTuple):
    model: str
    next_use: float
    """In how many seconds it was expected to be wanted."""
    sleeps: bool = False


class Load(Ticket):
    """The ticket of one move on one device: unload its victims, and then load its copy, if any."""

    def __init__(self, device: Device, reason: Reason, victims: list[Copy], now: float) -> None:
        super().__init__(None, LOAD_NEED)
        self.device = device
        self.reason = reason
        self.victims = victims  # The copies that it has yet to unload.
        self.victims_were: list[tuple[State, float]] = []  # Kept in case the ledger denies it.
        self.copy: Copy | None = None
        self.reloads: Copy | None = None  # In place of a new copy.
        self.sleepers: dict[Copy, int] = {}  # Victims that may sleep, with the room left to each.
        self.woken = 0  # The room that its copy already has, if that is asleep.
        # On each device, the count and memory in which its copy and its victims overlap.
        self.shared: dict[Device, tuple[int, int]] = {}
        self.started = now
        self.is_accounted_for = False  # Whether the records already show how it ended.
        # The rest is kept for its story.
        self.evictions: tuple[Eviction, ...] = ()
        self.waiters = 0
        self.choices = 0  # Workers that had a free load slot. Zero if it had to wait for one.
        self.forced = False
        self.failure = ""

    @property
    def subject(self) -> Copy | None:
        """The copy that it loads, for the first time or again."""
        return self.reloads if self.copy is None else self.copy
