"""Keep jobs in the group's store, and pass on what the other dispatchers do with them."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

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
    Work,
)
from snakeline.jobs.store import ANY_SIZE, Change, News, Store, StoreUnavailable
from snakeline.jobs.valkey.steps import Steps, as_fields

P = ParamSpec("P")
T = TypeVar("T")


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


def _report(row: Any) -> Report | None:
    if not row:
        return None
    id_, status, submitted, started, ended, attempts, worker, output, error = row
    times = float(submitted), started and float(started), ended and float(ended)
    worker = worker and worker.decode()
    return Report(
        id_.decode(), Status(status.decode()), *times, int(attempts), worker, output, error
    )


def _front(rows: list[Any]) -> list[Queued]:
    return [
        Queued(id_.decode(), float(submitted), is_low == b"1", int(attempts), *_texts(rest))
        for id_, submitted, is_low, attempts, *rest in rows
    ]


def _swept(result: Any) -> tuple[list[tuple[str, str]], bool]:
    return [(pool.decode(), id_.decode()) for pool, id_ in result[0]], bool(result[1])


def _due_webhooks(rows: list[Any]) -> list[DueWebhook]:
    return [DueWebhook(p.decode(), i.decode(), url.decode(), int(n or 0)) for i, p, url, n in rows]


def _step(
    method: Callable[Concatenate[Store, P], Awaitable[T]], read: Callable[[Any], T]
) -> Callable[Concatenate["ValkeyStore", P], Awaitable[T]]:
    """Run the script's step of the same name, with the method's arguments laid out flat."""
    signature = inspect.signature(method)

    def run(store: "ValkeyStore", /, *given: P.args, **options: P.kwargs) -> Awaitable[T]:
        bound = signature.bind(store, *given, **options)
        bound.apply_defaults()
        flat: list[Argument] = []
        for each in bound.args[1:]:
            flat += each if isinstance(each, tuple | list) else ["" if each is None else each]
        return store._ask(read, method.__name__, *flat)

    return run


class ValkeyStore:
    """A step whose answer was lost with the connection may yet have taken effect."""

    setting = "--state"

    def __init__(self, group: Group) -> None:
        self.on_change: Callable[[str, News], None] = lambda *_: None
        self.has_a_memory_limit = False  # If so, each new job is checked against it.
        self._group = group
        self._steps = Steps(group.server, group.me)
        self._claims: set[Claim] = set()  # Of the attempts that this dispatcher is running.
        group.channel_handlers["jobs-3"] = self._on_news

    @property
    def trouble(self) -> str:
        return self._group.trouble or self._steps.failure

    def counts(self, pool: str) -> JobCounts:
        return self._steps.counts.get(pool, JobCounts())

    def read_counts(self, pool: str) -> Awaitable[None]:
        return self._ask(_nothing, "counts", pool)

    def add(self, job: Submission, limit: int) -> Awaitable[tuple[str, Status]]:
        columns = job._asdict() | {"low_priority": int(job.low_priority), "id": None}
        columns |= {"status": "IN_QUEUE", "attempts": 0, "expires": job.submitted + job.ttl}
        head = limit, int(self.has_a_memory_limit), job.key or "", job.digest or ""
        owner = int(job.owner is not None), job.owner or ""
        return self._ask(_added, "add", job.pool, job.id, *head, *owner, *as_fields(columns))

    counts_of_tenant = _step(Store.counts_of_tenant, lambda numbers: JobCounts(*numbers))
    report = _step(Store.report, _report)
    take_chunks = _step(Store.take_chunks, _chunks)
    cancel = _step(Store.cancel, _status)
    retry = _step(Store.retry, _retried)
    purge = _step(Store.purge, _texts)
    models = _step(Store.models, _texts)
    front = _step(Store.front, _front)
    reject = _step(Store.reject, _nothing)
    note_progress = _step(Store.note_progress, _nothing)
    add_chunks = _step(Store.add_chunks, int)
    sweep = _step(Store.sweep, _swept)
    due_webhooks = _step(Store.due_webhooks, _due_webhooks)
    reschedule_webhook = _step(Store.reschedule_webhook, _nothing)
    secret = _step(Store.secret, bytes.decode)

    def begin(
        self, id_: str, worker: str, now: float, largest: int = ANY_SIZE
    ) -> Awaitable[Work | None]:
        return self._ask(partial(self._work, id_), "begin", id_, worker, now, largest)

    def take_over(self, pool: str, only_orphans: bool) -> Awaitable[list[tuple[str, Work]]]:
        which = "orphans" if only_orphans else "all"
        return self._ask(partial(self._taken_over, only_orphans), "take_over", pool, which)

    def finish(self, claim: Claim, outcome: Outcome, now: float) -> Awaitable[None]:
        result = outcome.status.value, outcome.output or b"", outcome.error or b""
        return self._ask(lambda _: self.release_claim(claim), "finish", *claim, *result, now)

    def requeue(self, claim: Claim, counted: bool) -> Awaitable[None]:
        return self._ask(lambda _: self.release_claim(claim), "requeue", *claim, int(counted))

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
        for change, pool, *details in changes:
            self.on_change(pool, News(Change(change), *details))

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
