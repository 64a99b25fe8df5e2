"""RunPod's client API."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from time import monotonic
from typing import NamedTuple, TypeVar

from snakeline.core.need import PRIORITIES
from snakeline.dispatch.demand import activity_of
from snakeline.jobs import as_request
from snakeline.jobs.api.call import Call, Refusal
from snakeline.jobs.api.submission import read_submission
from snakeline.jobs.encoding import as_list, encode, with_members
from snakeline.jobs.job import Report, Status
from snakeline.jobs.queue import JobQueue
from snakeline.jobs.store import KeyReused, NoRoom
from snakeline.proxy import hints
from snakeline.settings.units import show_duration, show_size
from snakeline.wire.problem import Problem

T = TypeVar("T")

USUAL_WAIT_MS, LONGEST_WAIT_MS = 90_000, 300_000


class Route(NamedTuple):
    methods: tuple[bytes, ...]
    takes_an_id: bool
    serve: Callable[[Call, JobQueue, str], Awaitable[bytes]]


def too_large(queue: JobQueue) -> Problem:
    limit = show_size(queue.settings.job_size_limit)
    return Problem(413, "body_too_large", f"the job is over {limit} (--job-size-limit)")


async def _run(call: Call, queue: JobQueue, _: str) -> bytes:
    return _brief(*await _submit(call, queue))


async def _run_and_wait(call: Call, queue: JobQueue, _: str) -> bytes:
    wait = call.query.get("wait", str(USUAL_WAIT_MS))
    if not (wait.isdecimal() and len(wait) < 10 and int(wait) <= LONGEST_WAIT_MS):
        detail = f"wait must be a number of milliseconds, up to {LONGEST_WAIT_MS}"
        raise Refusal(400, "bad_job", detail)
    id_ = (await _submit(call, queue))[0]
    give_up = monotonic() + int(wait) / 1000
    # It may have ended already: as an earlier job with its key, or on another dispatcher.
    is_unsure = call.header(b"idempotency-key") is not None or queue.dispatcher.group
    while True:
        ended = queue.watch(id_)
        call.on_leave = ended.cancel
        try:
            if is_unsure:
                report = await _report(call, queue, id_)
                may_wait = call.is_open and queue.is_feeding and monotonic() < give_up
                if report.status.is_final or not may_wait:
                    return report.as_json()
                del report  # Its progress may be large, and the wait long.
            if call.is_open and queue.is_feeding:
                await asyncio.wait([ended], timeout=give_up - monotonic())
        finally:
            ended.cancel()
        is_unsure = True


async def _submit(call: Call, queue: JobQueue) -> tuple[str, Status]:
    if call.size > queue.settings.job_size_limit:
        raise Refusal.of(too_large(queue))
    hinted = hints.read(call.request, call.key)
    if isinstance(hinted, Problem):
        raise Refusal.of(hinted)
    key, hosts = call.header(b"idempotency-key"), queue.webhooks.allowed_hosts()
    try:
        async with queue.memory.moving(call.size):
            job = read_submission(call.take_body(), key, queue.name, queue.settings, hosts)
            found = as_request.read_model_and_keys(queue.destination, call.request, job.input)
            if isinstance(found, Problem):
                raise Refusal.of(found)
            job = job._replace(
                owner=call.owner,
                tenant=hinted.tenant,
                priority=PRIORITIES[hinted.priority],
                model=found[0],
                affinity=" ".join(map(str, found[1] or hinted.keys)),
            )
            call.reply.record.job = "" if key else job.id  # A key may stand for an earlier job.
            return await queue.add(job)
    except KeyReused:
        detail = "this Idempotency-Key is that of a job with another input"
        raise Refusal(422, "key_reused", detail) from None
    except NoRoom:
        detail = f"the job store is full ({queue.store.setting}); the jobs in it are kept"
        raise Refusal(503, "no_room", detail) from None


async def _status(call: Call, queue: JobQueue, id_: str) -> bytes:
    return (await _report(call, queue, id_)).as_json()


async def _stream(call: Call, queue: JobQueue, id_: str) -> bytes:
    found = await queue.memory.fetch(partial(queue.store.take_chunks, queue.name, id_, call.viewer))
    status, chunks = _known(queue, found)
    fields: dict[str, object] = {"id": id_, "status": status}
    if status is Status.CANCELLED:  # On that status, the SDK's stream() would never end.
        fields |= {"status": Status.FAILED, "error": "the job was cancelled"}
    return with_members(fields, stream=as_list([b'{"output":%b}' % chunk for chunk in chunks]))


async def _cancel(call: Call, queue: JobQueue, id_: str) -> bytes:
    return _brief(id_, _known(queue, await queue.cancel(id_, call.viewer)))


async def _retry(call: Call, queue: JobQueue, id_: str) -> bytes:
    former = _known(queue, await queue.retry(id_, call.viewer))
    if former not in (Status.FAILED, Status.TIMED_OUT):
        detail = f"only a FAILED or TIMED_OUT job can be retried, and this one is {former}"
        raise Refusal(409, "not_retriable", detail)
    return _brief(id_, Status.IN_QUEUE)


async def _purge(call: Call, queue: JobQueue, _: str) -> bytes:
    return encode({"removed": await queue.purge(call.viewer), "status": "completed"})


async def _health(call: Call, queue: JobQueue, _: str) -> bytes:
    counts, dispatcher = queue.store.counts(queue.name), queue.dispatcher
    if call.viewer is not None:
        counts = await queue.store.counts_of_tenant(queue.name, call.viewer)
    workers = Counter(activity_of(dispatcher).workers)
    # Listed workers are the same on every dispatcher, and any others belong to one.
    if dispatcher.group is not None and not queue.settings.proxy:
        for other in dispatcher.group.activity_elsewhere().values():
            workers.update(other.workers)
    return encode(
        {
            "jobs": {
                "completed": counts.completed,
                "failed": counts.failed + counts.timed_out,
                "inProgress": counts.running,
                "inQueue": counts.queued,
                "retried": counts.retried,
            },
            "workers": workers,
        }
    )


async def _report(call: Call, queue: JobQueue, id_: str) -> Report:
    report = await queue.memory.fetch(partial(queue.store.report, queue.name, id_, call.viewer))
    return _known(queue, report)


def _brief(id_: str, status: Status) -> bytes:
    return b'{"id":"%b","status":"%b"}' % (id_.encode(), status.encode())


def _known(queue: JobQueue, found: T | None) -> T:
    if found is not None:
        return found
    kept = show_duration(queue.settings.job_result_ttl)
    detail = f"pool {queue.name} has no such job; one that has ended is kept for {kept}"
    raise Refusal(404, "unknown_job", f"{detail} (--job-result-ttl)")


ROUTES = {
    "run": Route((b"POST",), False, _run),
    "runsync": Route((b"POST",), False, _run_and_wait),
    "status": Route((b"GET", b"POST"), True, _status),
    "stream": Route((b"GET", b"POST"), True, _stream),
    "cancel": Route((b"POST",), True, _cancel),
    "retry": Route((b"POST",), True, _retry),
    "purge-queue": Route((b"POST",), False, _purge),
    "health": Route((b"GET",), False, _health),
}
