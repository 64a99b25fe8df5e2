"""Say why a load was made, and why it went where it did."""

from snakeline.core.placement.records import Load, Reason

MOST_NAMED = 3


def why(load: Load) -> str:
    if load.reason is Reason.SURPLUS:
        names = ", ".join(repr(each.model) for each in load.evictions[:MOST_NAMED])
        return f"{names}: no longer needed there, or beyond the worker's limit"
    return f"{_why_wanted(load)}; {_why_there(load)}; {_room(load)}"


def _why_wanted(load: Load) -> str:
    waiters = f"{load.waiters} request{'s' * (load.waiters != 1)} waited"
    if load.reason is Reason.CROWDED:
        return f"{waiters}, for longer than another copy would take"
    return "it is pinned" if load.reason is Reason.PINNED else waiters


def _why_there(load: Load) -> str:
    waited = load.started - load.arrived
    if load.forced:
        return f"it had found no room in {waited:.1f}s, so busy models gave way here"
    if not load.choices:
        return f"this worker was the first with a load slot and room, after {waited:.1f}s"
    if load.choices == 1:
        return "only this worker had a free load slot"
    merit = "had least to lose" if load.evictions else "had gone longest without a load"
    return f"of {load.choices} workers with a free load slot, this one {merit}"


def _room(load: Load) -> str:
    if not load.evictions:
        return "it had free room"
    named = [f"{e.model!r} (next use in about {e.next_use:.0f}s)" for e in load.evictions]
    more = f" and {len(named) - MOST_NAMED} more" if len(named) > MOST_NAMED else ""
    return f"it evicted {', '.join(named[:MOST_NAMED])}{more}"
