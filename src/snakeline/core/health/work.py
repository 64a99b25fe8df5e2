"""Which tickets are the same work, and which workers may be compared at it."""

from itertools import islice
from math import log
from typing import Final

from snakeline.core.costs import route_of
from snakeline.core.queue.index import WorkerIndex
from snakeline.core.state import Ticket, Worker

MOST_PEERS_ASKED: Final = 16
_ANY_PLACED_MODEL: Final = -1
# Evidence is the log of the odds that a worker is sick, and not unlucky.
_FIRST_PROOF: Final = 5.5
_STRICTEST_PROOF: Final = 20.0


def work_of(ticket: Ticket) -> int:
    """A placed model often has one copy, so there all models count as one kind of work."""
    whole = ticket.parent or ticket
    if whole.need.model is not None:
        return _ANY_PLACED_MODEL
    if whole.kind is not None:
        return route_of(whole.kind)
    return hash(whole.need.claims[:1])


def peers_of(index: WorkerIndex, worker: Worker, ticket: Ticket) -> list[Worker]:
    """A sample of the other workers in service that do such work."""
    need = (ticket.parent or ticket).need
    is_anywhere = need.model is not None or not need.claims
    able = index.anywhere.in_service if is_anywhere else index.holders(need.claims[0][0])
    peers = []
    for each in islice(able, 4 * MOST_PEERS_ASKED):
        if each is not worker and each.in_service:
            peers.append(each)
    return peers[:MOST_PEERS_ASKED]


def proof_needed(false_alarms: int) -> float:
    """Each false alarm raises the bar, so the chances of a wrong verdict have a small sum.

    A pool that has had no trouble then needs a few requests, and a noisy one a few more.
    """
    return min(_FIRST_PROOF + 1.5 * log(1 + false_alarms), _STRICTEST_PROOF)
