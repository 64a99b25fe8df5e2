"""What the end of a lease says against its worker."""

from snakeline.core.reasons import BROKE, FAILED, Result
from snakeline.core.state import Lease


def symptom_of(lease: Lease, result: Result) -> str:
    """What went wrong, in a few words, or nothing."""
    if result is BROKE:
        # One break takes a whole batch with it, and counts once.
        is_first = lease.batch is None or lease.batch.live == lease.batch.size
        return "a broken connection" if is_first else ""
    if result in lease.excused or (lease.was_shed and _is_only_full(lease)):
        return ""
    return lease.symptom or ("an error" if result is FAILED else "")


def _is_only_full(lease: Lease) -> bool:
    """A worker that refuses while it does earlier work is only at its limit."""
    worker = lease.worker
    is_busy_elsewhere = worker.leases_elsewhere and worker.elsewhere_since < lease.started
    if worker.succeeded_at > lease.started or is_busy_elsewhere:
        return True
    for other in worker.leases:  # The oldest comes first.
        if other is lease:
            break
        if other.ticket.kind is not None or not lease.ticket.need.follow_up:
            return True
    return False
