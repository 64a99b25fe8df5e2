"""What a pool may ask of the group of dispatchers that it is shared with."""

from enum import StrEnum
from typing import NamedTuple, Protocol

from snakeline.core.group.remote_demand import RemoteDemand
from snakeline.core.model import SequenceKey
from snakeline.dispatch.gauges import Activity
from snakeline.dispatch.live_worker import LiveWorker


class OpenSequence(NamedTuple):
    """A sequence on this dispatcher, or on another of its group."""

    key: SequenceKey
    tenant: str
    worker: LiveWorker | None


class Order(StrEnum):
    """What is done on one dispatcher, and must hold on all."""

    DRAIN = "drain"
    DRAIN_TO_REMOVE = "remove"
    """The autoscaler gives this one, and it lapses with the dispatcher that gave it."""
    PIN = "pin"
    ALIAS = "alias"
    ADAPTER = "adapter"
    SERVERS_CHANGED = "servers"
    """It is news of a call to every replica, which the dispatcher that gave it knows already."""


class PoolInGroup(Protocol):
    demand: RemoteDemand

    @property
    def member(self) -> str:
        """This dispatcher's name in the group."""

    @property
    def leads(self) -> bool:
        """Whether this is the one dispatcher that acts for the pool now."""

    @property
    def led_when_cut_off(self) -> bool:
        """Whether the store is away, and this one led until then."""

    def note_event(self) -> None:
        """The scheduler may have changed."""

    def order(self, order: Order, name: str, value: str | bool) -> None: ...

    def follow_drains(self, worker: LiveWorker) -> None:
        """Block a worker that has just joined, if another dispatcher is about to remove it."""

    def share_of(self, count: int) -> int:
        """This dispatcher's, in an even division."""

    def sequence_elsewhere(self, key: SequenceKey) -> OpenSequence | None:
        """If the sequence has its slot through another dispatcher."""

    def activity_elsewhere(self) -> dict[str, Activity]:
        """By dispatcher."""

    def step_back(self) -> None:
        """Lead only if no other can."""

    def detach(self) -> None:
        """Say no more. What is running stays counted until it must have ended."""
