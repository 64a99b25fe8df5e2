"""Judge a canary by the calls that it has yet to answer, and by the streams that have stopped."""

from math import inf
from typing import Final

from snakeline.core.canary.times import Times
from snakeline.core.state import Lease, Ticket, Worker

# A call is overdue, and then hung, when it has been silent for these seconds and times the usual.
OVERDUE_AFTER: Final = 1.0
OVERDUE_TIMES: Final = 4.0
HUNG_AFTER: Final = 20.0
HUNG_TIMES: Final = 20.0
HUNG_BESIDE_ANSWERS: Final = 3  # Fewer may simply be long, on a worker that answers others.
FLOWS_AFTER: Final = 2.0


def is_a_call(ticket: Ticket) -> bool:
    """A load, an open sequence and a WebSocket have tickets too, but do not run the model."""
    return ticket.kind is not None or ticket.need.background or ticket.parent is not None


def unanswered(worker: Worker, now: float) -> list[Lease]:
    """Its calls, except for the streams that have shown that they keep flowing."""
    calls = [lease for lease in worker.leases if is_a_call(lease.ticket)]
    return [
        lease
        for lease in calls
        if lease.last_piece < lease.started + FLOWS_AFTER or _silence(lease, now) > OVERDUE_AFTER
    ]


def is_overdue(worker: Worker, succeeded_at: float, times: Times, now: float) -> bool:
    """Whether it has answered nothing since it took a call that should have ended by now."""
    for lease in unanswered(worker, now):
        is_late = _silence(lease, now) > _patience(lease, times, OVERDUE_TIMES, OVERDUE_AFTER)
        if is_late and lease.started >= succeeded_at:
            return True
    return False


def evidence_of_a_hang(worker: Worker, succeeded_at: float, times: Times, now: float) -> str:
    hung: list[Lease] = []
    least = max(HUNG_AFTER, worker.time_to_start)  # A first call may have to warm it up.
    for lease in unanswered(worker, now):
        if lease.timed_out or _silence(lease, now) > _patience(lease, times, HUNG_TIMES, least):
            hung.append(lease)
    if len(hung) < HUNG_BESIDE_ANSWERS and all(each.started < succeeded_at for each in hung):
        return ""
    seconds, usual = _silence(hung[0], now), times.usual(hung[0].ticket.kind)
    calls = "a call has" if len(hung) == 1 else f"{len(hung)} calls have"
    like = f", while the old workers take {usual * 1000:,.0f} ms" if usual else ""
    return f"{calls} been silent for up to {seconds:.0f} s{like}"


def _patience(lease: Lease, times: Times, factor: float, least: float) -> float:
    """It is endless if there are no times to compare with."""
    kind = lease.ticket.kind
    seconds = max(factor * times.usual(kind), times.longest(kind))
    return max(seconds, least) if seconds > 0 else inf


def _silence(lease: Lease, now: float) -> float:
    return now - max(lease.started, lease.last_piece)
