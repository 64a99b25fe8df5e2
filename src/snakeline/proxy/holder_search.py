"""Find the worker that holds the state which an id names."""

import asyncio
from copy import copy
from typing import NamedTuple, cast
from urllib.parse import quote

from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.inference.kept_state import Kind
from snakeline.proxy.relay import open_upstream
from snakeline.proxy.routing import Destination
from snakeline.wire.message import Request, Response, without
from snakeline.wire.roles import Failure

ASLEEP = "asleep"
MOST_ASKED_AT_ONCE = 64
LONGEST_QUESTION = 1024
# Another member's note may still be on its way to the store, which is asked again after these.
PAUSES_FOR_A_NOTE = (0.01, 0.09, 0.4, 0.5, 1.0)
_NOT_FOR_A_QUESTION = {b"content-type", b"content-encoding", b"if-none-match", b"range"}


class Holder(NamedTuple):
    pool: Destination
    name: str


def worker_called(pool: Dispatcher, name: str) -> LiveWorker | None:
    return cast("LiveWorker | None", pool.scheduler.index.workers.get(name))


def answering(pool: Dispatcher, name: str) -> LiveWorker | None:
    """The worker, if it can answer what takes no slot. A sleeping server keeps its state."""
    found = worker_called(pool, name)
    return found if found is not None and (found.ready or found.rest == ASLEEP) else None


async def find(request: Request, kind: Kind, id_: str, pools: list[Destination]) -> Holder | None:
    """The holder may be down or gone."""
    holder = None if kind.is_reused else _noted_here(kind, id_, pools)
    holder = holder or await _in_store(kind, id_, pools) or _noted_here(kind, id_, pools)
    if holder is None or not answering(holder.pool.dispatcher, holder.name):
        for pool in pools if holder is None else [holder.pool]:
            await _until_probed(pool)
    if holder is None or not answering(holder.pool.dispatcher, holder.name):
        # Servers may share a store of their own, so another may have it too.
        holder = await _ask_the_workers(request, kind, id_, pools) or holder
    if holder is None and not kind.question:
        holder = await _noted_late(kind, id_, pools) or await _saved(kind, id_, pools)
    if holder is not None and (worker := answering(holder.pool.dispatcher, holder.name)):
        holders = holder.pool.dispatcher.holders
        # Noting it again keeps it from being forgotten, but must not undo a later use of the id.
        if kind.is_lasting and not (kind.is_reused and kind.question):
            holders.note(kind.name, id_, worker)
    return holder


def _noted_here(kind: Kind, id_: str, pools: list[Destination]) -> Holder | None:
    return _first(pools, [each.dispatcher.holders.find(kind.name, id_) for each in pools])


async def _in_store(kind: Kind, id_: str, pools: list[Destination]) -> Holder | None:
    shared = _shared(pools)
    searches = (each.dispatcher.holders.find_in_store(kind.name, id_) for each in shared)
    return _first(shared, await asyncio.gather(*searches)) if shared else None


async def _noted_late(kind: Kind, id_: str, pools: list[Destination]) -> Holder | None:
    for pause in PAUSES_FOR_A_NOTE if _shared(pools) else ():
        await asyncio.sleep(pause)
        if holder := await _in_store(kind, id_, pools):
            return holder
    return None


async def _saved(kind: Kind, id_: str, pools: list[Destination]) -> Holder | None:
    for pool in pools if kind.is_worth_saving else ():
        if not pool.settings.starts_workers:
            name = await pool.dispatcher.holders.find_saved(kind.name, id_)
            # Another snakeline of this user may have saved it, for workers of its own.
            if name and worker_called(pool.dispatcher, name):
                return Holder(pool, name)
    return None


def _shared(pools: list[Destination]) -> list[Destination]:
    return [each for each in pools if each.dispatcher.group and not each.settings.starts_workers]


def _first(pools: list[Destination], names: list[str | None]) -> Holder | None:
    """Of several pools that know the id, one whose worker answers comes first."""
    found = [Holder(pool, name) for pool, name in zip(pools, names, strict=True) if name]
    return min(found, key=lambda one: not answering(one.pool.dispatcher, one.name), default=None)


async def _until_probed(pool: Destination) -> None:
    """When snakeline has just started, it has yet to hear from workers that were there before."""
    dispatcher = pool.dispatcher
    if not pool.settings.starts_workers:
        await dispatcher.until(
            lambda: all(each.has_been_ready or each.trouble for each in dispatcher.workers),
            pool.settings.health_timeout,
        )


async def _ask_the_workers(
    request: Request, kind: Kind, id_: str, pools: list[Destination]
) -> Holder | None:
    if not kind.question or len(id_) > LONGEST_QUESTION or id_ in (".", ".."):
        return None
    question = copy(request)  # It has the caller's key for the servers, if they want one.
    question.method, question.body = b"GET", None
    question.target = kind.question % quote(id_, safe="", errors="replace").encode()
    question.headers = without(request.headers, _NOT_FOR_A_QUESTION)
    asked = [
        (pool, worker)
        for pool in pools
        for worker in pool.dispatcher.workers
        if (worker.ready or worker.rest == ASLEEP) and _may_keep(worker, kind, id_)
    ]
    for at in range(0, len(asked), MOST_ASKED_AT_ONCE):
        if holder := await _first_to_say_yes(question, asked[at : at + MOST_ASKED_AT_ONCE]):
            return holder
    return None


def _may_keep(worker: LiveWorker, kind: Kind, id_: str) -> bool:
    if worker.llm_server is None:
        return not kind.only_of and id_.startswith(kind.usual_prefix)
    return kind.only_of in ("", worker.llm_server.name)


async def _first_to_say_yes(
    question: Request, asked: list[tuple[Destination, LiveWorker]]
) -> Holder | None:
    answers: asyncio.Queue[Holder | None] = asyncio.Queue()
    calls = [_Call(question, pool, worker, answers) for pool, worker in asked]
    try:
        async with asyncio.timeout(max(pool.settings.health_timeout for pool, _ in asked)):
            for _ in calls:
                if holder := await answers.get():
                    return holder
    except TimeoutError:
        pass
    finally:
        for call in calls:
            call.hang_up()
    return None


class _Call:
    """Only the status is awaited, as the body may be a stream that lasts."""

    def __init__(
        self,
        question: Request,
        pool: Destination,
        worker: LiveWorker,
        answers: asyncio.Queue[Holder | None],
    ) -> None:
        self._holder, self._answers, self._is_open = Holder(pool, worker.name), answers, True
        self._upstream = open_upstream(self, worker, question, [], pool, pool.work_timeout)

    def hang_up(self) -> None:
        if self._is_open:
            self._is_open = False
            self._upstream.close()

    def on_interim(self, response: Response) -> None:
        pass

    def on_data(self, response: Response, data: bytes, last: bool) -> None:
        self._is_open = not last  # After a whole answer, the connection is for others to use.
        self._end(response.status == 200)

    def on_failure(self, failure: Failure, cause: str) -> None:
        self._is_open = False
        self._end(False)

    def on_silence(self) -> None:
        self._end(False)

    def _end(self, has_it: bool) -> None:
        self.hang_up()
        self._answers.put_nowait(self._holder if has_it else None)
