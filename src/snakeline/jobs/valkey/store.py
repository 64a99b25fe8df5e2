"""Keep jobs in the group's store, and pass on what the other dispatchers do with them."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection
from functools import partial
from typing import Any, TypeVar

from snakeline.dispatch.gauges import JobCounts
from snakeline.group.connection import Argument
from snakeline.group.group import Group, Mode
from snakeline.jobs.job import (
    Claim,
    DueWebhook,
    Outcome,
    Queued,
    Report,
    Status,
    Submission,
    Viewer,
    Work,
)
from snakeline.jobs.store import ANY_SIZE, Change, StoreUnavailable
from snakeline.jobs.valkey.steps import Steps, as_fields

T = TypeVar("T")

_NO_JOBS = JobCounts()


class ValkeyStore:
    """A step whose answer was lost with the connection may yet have taken effect."""

    setting = "--state"

    def __init__(self, group: Group) -> None:
        self.on_change: Callable[[Change, str, str], None] = lambda *_: None
        self.has_a_memory_limit = False  # If so, each new job is checked against it.
        self._group = group
        self._steps = Steps(group.server, group.me)
        self._claims: set[Claim] = set()  # Those that were given out here, and are still open.
        group.channel_handlers["jobs-3"] = self._on_news

    @property
    def trouble(self) -> str:
        return self._group.trouble or self._steps.failure

    def counts(self, pool: str) -> JobCounts:
        return self._steps.counts.get(pool, _NO_JOBS)

    def read_counts(self, pool: str) -> Awaitable[None]:
        return self._ask(_nothing, "counts", pool)

    def add(self, job: Submission, limit: int) -> Awaitable[tuple[str, Status]]:
        columns = job._asdict() | {"low_priority": int(job.low_priority), "id": None}
        columns |= {"status": "IN_QUEUE", "attempts": 0, "expires": job.submitted + job.ttl}
        head = limit, int(self.has_a_memory_limit), job.key or "", job.digest or ""
        owner = int(job.owner is not None), job.owner or ""
        return self._ask(_added, "add", job.pool, job.id, *head, *owner, *as_fields(columns))

    def counts_of_tenant(self, pool: str, tenant: str) -> Awaitable[JobCounts]:
        return self._ask(lambda numbers: JobCounts(*numbers), "counts_of_tenant", pool, tenant)

    def report(
        self, pool: str, id_: str, viewer: Viewer = None, largest: int = ANY_SIZE
    ) -> Awaitable[Report | None]:
        return self._ask(partial(_report, id_), "report", pool, id_, viewer or "", largest)

    def take_chunks(
        self, pool: str, id_: str, viewer: Viewer = None, largest: int = ANY_SIZE
    ) -> Awaitable[tuple[Status, list[bytes]] | None]:
        return self._ask(_chunks, "take_chunks", pool, id_, viewer or "", largest)

    def cancel(
        self, pool: str, id_: str, now: float, viewer: Viewer = None
    ) -> Awaitable[Status | None]:
        return self._ask(_status, "cancel", pool, id_, now, viewer or "")

    def retry(
        self, pool: str, id_: str, limit: int, now: float, viewer: Viewer = None
    ) -> Awaitable[tuple[Status, str] | None]:
        return self._ask(_retried, "retry", pool, id_, limit, now, viewer or "")

    def purge(
        self, pool: str, most: int, before: float, now: float, viewer: Viewer = None
    ) -> Awaitable[list[str]]:
        return self._ask(_texts, "purge", pool, most, before, now, viewer or "")

    def models(self, pool: str) -> Awaitable[list[str]]:
        return self._ask(_texts, "models", pool)

    def front(self, pool: str, most: int, model: str = "") -> Awaitable[list[Queued]]:
        return self._ask(_front, "front", pool, most, model)

    def reject(self, id_: str, error: bytes, now: float) -> Awaitable[None]:
        return self._ask(_nothing, "reject", id_, error, now)

    def begin(
        self, id_: str, worker: str, now: float, largest: int = ANY_SIZE
    ) -> Awaitable[Work | None]:
        return self._ask(partial(self._work, id_), "begin", id_, worker, now, largest)

    def running(self, pool: str) -> Awaitable[list[tuple[str, Work]]]:
        return self._ask(partial(self._taken_over, False), "take_over", pool, "all")

    def orphans(self, pool: str) -> Awaitable[list[tuple[str, Work]]]:
        return self._ask(partial(self._taken_over, True), "take_over", pool, "orphans")

    def note_progress(self, claim: Claim, output: bytes) -> Awaitable[None]:
        return self._ask(_nothing, "note_progress", *claim, output)

    def add_chunks(self, claim: Claim, chunks: list[bytes], number: int = 0) -> Awaitable[int]:
        return self._ask(int, "add_chunks", *claim, number, *chunks)

    def finish(self, claim: Claim, outcome: Outcome, now: float) -> Awaitable[None]:
        result = outcome.status.value, outcome.output or b"", outcome.error or b""
        return self._ask(partial(self._close, claim), "finish", *claim, *result, now)

    def requeue(self, claim: Claim, counted: bool) -> Awaitable[None]:
        return self._ask(partial(self._close, claim), "requeue", *claim, int(counted))

    def sweep(self, most: int, now: float) -> Awaitable[tuple[list[tuple[str, str]], bool]]:
        return self._ask(_swept, "sweep", most, now)

    def due_webhooks(
        self, most: int, now: float, full: Collection[str] = ()
    ) -> Awaitable[list[DueWebhook]]:
        return self._ask(_due_webhooks, "due_webhooks", most, now, " ".join(full))

    def reschedule_webhook(self, id_: str, until: float | None) -> Awaitable[None]:
        return self._ask(_nothing, "reschedule_webhook", id_, "" if until is None else until)

    def secret(self, name: str, otherwise: str) -> Awaitable[str]:
        return self._ask(bytes.decode, "secret", name, otherwise)

    def release_claim(self, claim: Claim) -> None:
        self._claims.discard(claim)

    async def close(self) -> None:
        self._group.channel_handlers.pop("jobs-3", None)

    def _ask(self, read: Callable[[Any], T], step: str, *arguments: Argument) -> Awaitable[T]:
        group = self._group
        if group.mode is Mode.JOINED and group.bulk is not None:
            return self._steps.run(group.bulk, group.fence, read, step, *arguments)
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        future.set_exception(StoreUnavailable(f"the store at {group.server.url} is away"))
        return future

    def _on_news(self, text: bytes) -> None:
        changes, counts = json.loads(text)
        for pool, stamp, numbers in counts:
            self._steps.note_counts(pool, float(stamp), numbers)
        for change, pool, id_ in changes:
            self.on_change(Change(change), pool, id_)

    def _work(self, id_: str, row: Any) -> Any:
        if not row:
            return None
        fence, attempt, started, timeout, given, s3_config, tenant, priority, model = row
        self._claims.add(claim := Claim(id_, int(fence)))
        hints = _texts([tenant, priority or b"normal", model])
        return Work(claim, int(attempt), float(started), float(timeout), given, s3_config, *hints)

    def _taken_over(self, only_orphans: bool, rows: list[Any]) -> list[tuple[str, Work]]:
        """A job may be this dispatcher's without its knowing, if the answer to `begin` was lost."""
        return [
            (worker.decode(), self._work(id_.decode(), (fence, *rest, b"", None, b"", b"", model)))
            for id_, worker, fence, *rest, model in rows
            if not (only_orphans and Claim(id_.decode(), int(fence)) in self._claims)
        ]

    def _close(self, claim: Claim, _: object) -> None:
        self.release_claim(claim)


def _nothing(_: object) -> None:
    return None


def _texts(items: list[bytes | None]) -> list[str]:
    """A job of an earlier format lacks some fields."""
    return [(item or b"").decode() for item in items]


def _status(text: bytes | None) -> Status | None:
    return Status(text.decode()) if text else None


def _added(row: list[bytes]) -> tuple[str, Status]:
    return row[0].decode(), Status(row[1].decode())


def _retried(row: Any) -> tuple[Status, str] | None:
    return (Status(row[0].decode()), row[1].decode()) if row else None


def _chunks(row: Any) -> tuple[Status, list[bytes]] | None:
    return (Status(row[0].decode()), row[1]) if row else None


def _report(id_: str, row: Any) -> Report | None:
    if not row:
        return None
    status, submitted, started, ended, attempts, worker, output, error = row
    times = float(submitted), started and float(started), ended and float(ended)
    worker = worker and worker.decode()
    return Report(id_, Status(status.decode()), *times, int(attempts), worker, output, error)


def _front(rows: list[Any]) -> list[Queued]:
    return [
        Queued(id_.decode(), float(submitted), is_low == b"1", int(attempts), *_texts(rest))
        for id_, submitted, is_low, attempts, *rest in rows
    ]


def _swept(result: Any) -> tuple[list[tuple[str, str]], bool]:
    return [(pool.decode(), id_.decode()) for pool, id_ in result[0]], bool(result[1])


def _due_webhooks(rows: list[Any]) -> list[DueWebhook]:
    return [DueWebhook(p.decode(), i.decode(), url.decode(), int(n or 0)) for i, p, url, n in rows]
