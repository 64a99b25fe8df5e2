"""What a pool has done since the dashboard last asked. Times are by the dispatcher's clock.

Past a number of requests, only the workers' totals for each second are sent, so that watching a
busy pool costs no more than watching a quiet one.
"""

from heapq import nlargest
from itertools import islice, takewhile
from typing import Any

from snakeline.core.stories.record import JOB, LOAD, UNLOAD, Attempt, Record
from snakeline.core.ticket import BROKE, UNSENT, Lease, Result
from snakeline.dispatch.dispatcher import Dispatcher

MOST_BARS = 1000
MOST_BARS_AT_FIRST = 5000
MOST_NOTABLE = 5
_NOTICEABLE_WAIT = 0.001
_WATCHED_FOR = 5.0
_KINDS: dict[bytes | None, str] = {JOB: "job", LOAD: "load", UNLOAD: "load"}

Bar = tuple[str, str, float, float, float, str]
"""Id, worker, start, end, wait and kind."""


def timeline(pool: Dispatcher, seen: int | None, since: float, now: float) -> dict[str, Any]:
    """`seen` and `since` are the `count` and `now` of the answer before, if there was one."""
    archive, history = pool.tally.archive, pool.history
    history.watched_until = now + _WATCHED_FOR
    most = MOST_BARS_AT_FIRST if seen is None else MOST_BARS
    records = list(islice(archive.since(seen or 0), most))
    ticketed = [record for record in records if record.need is not None and record.id]
    slowest = nlargest(MOST_NOTABLE, ticketed, key=lambda each: each.ended - each.received)
    failed = list(islice((record for record in records if record.has_failed), MOST_NOTABLE))
    if archive.size and len(records) == archive.count - (seen or 0):
        complete_from = since
    elif seen is None and records:
        complete_from = records[-1].ended
    else:
        complete_from, ticketed = now, list(dict.fromkeys(slowest + failed))
    leases = (lease for worker in pool.workers for lease in worker.leases)
    return {
        "now": now,
        "count": archive.count,
        "complete_from": complete_from,
        "bars": [
            _bar(record, attempt)
            for record in ticketed
            for attempt in record.attempts
            if attempt.result is not UNSENT
        ],
        "running": list(islice(filter(None, (_running(each, now) for each in leases)), most)),
        "slowest": [_notable(record) for record in slowest],
        "failed": [_notable(record) for record in failed],
        "lengths": list(takewhile(lambda each: each[0] > since, reversed(history.lengths)))[::-1],
        "uses": list(takewhile(lambda use: use.ended > since, reversed(history.uses)))[::-1],
    }


def _bar(record: Record, attempt: Attempt) -> Bar:
    wait = record.wait_before(attempt)
    has_failed = attempt.result is BROKE or attempt.result is Result.FAILED or record.error
    kind = "failed" if has_failed else _kind(record, wait)
    return record.id.decode(), attempt.worker, attempt.began, attempt.ended, wait, kind


def _running(lease: Lease, now: float) -> Bar | None:
    ticket, record = lease.ticket, lease.ticket.record
    if record is None or not record.id:
        return None
    wait = ticket.waited(lease.started)
    return record.id.decode(), lease.worker.name, lease.started, now, wait, _kind(record, wait)


def _kind(record: Record, wait: float) -> str:
    return _KINDS.get(record.kind) or ("waited" if wait > _NOTICEABLE_WAIT else "prompt")


def _notable(record: Record) -> dict[str, Any]:
    trouble = record.error or record.grpc_status or record.status or record.ending
    seconds = record.ended - record.received
    return {**record.caption, "ended": record.ended, "seconds": seconds, "outcome": trouble}
