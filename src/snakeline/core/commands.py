"""What the scheduler asks to have done."""

from dataclasses import dataclass

from snakeline.core.ticket import Ending, Lease, Ticket
from snakeline.core.worker import Worker


@dataclass(slots=True, init=False)
class Start:
    """Send the ticket to the lease's worker, and report how that went with `finish`."""

    lease: Lease

    def __init__(self, lease: Lease) -> None:  # One that a dataclass writes is never compiled.
        self.lease = lease


@dataclass(slots=True)
class Refuse:
    """Tell the caller that no answer will come. A lease that the ticket holds goes on."""

    ticket: Ticket
    ending: Ending


@dataclass(slots=True)
class Abandon:
    """Stop listening for the worker's answer: the lease has been written off."""

    lease: Lease


@dataclass(slots=True)
class Announce:
    """Tell the operator that a worker was contained, or let back."""

    worker: Worker
    contained: bool


@dataclass(slots=True)
class ReadIndex:
    """Ask a worker which models there are, and tell placement with `set_names`."""


Command = Start | Refuse | Abandon | Announce | ReadIndex
