"""Choose among the pools of a junction, by the model that a request names."""

import asyncio
from collections.abc import Callable
from urllib.parse import unquote

from snakeline.core.need import ANY_SLOT
from snakeline.core.reasons import Ending
from snakeline.inference import open_inference
from snakeline.inference.model_routes import makes_a_model
from snakeline.inference.open_inference import Kind
from snakeline.inference.routes import READINESS
from snakeline.pacing import Steps, paced
from snakeline.proxy import naming, problems
from snakeline.proxy.inspection import content_of
from snakeline.proxy.model_list import names_of
from snakeline.proxy.reply import Reply
from snakeline.proxy.routing import Destination, Junction
from snakeline.tasks import BackgroundTasks
from snakeline.wire import grpc
from snakeline.wire.alarm import Alarm
from snakeline.wire.message import Request, Response
from snakeline.wire.problem import Problem

_PROBES = {route.encode() for route in ("/", *READINESS)}
_tasks = BackgroundTasks()


class Choosing:
    """Stands in for a request until its pool is known."""

    def __init__(
        self,
        reply: Reply,
        junction: Junction,
        deadline: float,
        enter: Callable[[Destination], None],
    ) -> None:
        self._reply = reply
        self._junction = junction
        self._path = reply.path[len(junction.stripped) :] or b"/"
        self._enter = enter
        self._deadline = deadline
        too_late = problems.for_ending(Ending.DEADLINE, junction.members[0].settings)
        self._alarm = Alarm(lambda: self.caller_left(too_late), is_a_deadline=True)

    def begin(self) -> None:
        self._alarm.set(self._deadline)
        self._task = _tasks.spawn(self._choose())

    def caller_left(self, problem: Problem | None = None) -> None:
        self._task.cancel()
        self._alarm.discard()
        self._reply.request.drop_body()
        self._reply.lose(problem)

    def caller_caught_up(self) -> None: ...

    def caller_sent_more(self) -> None: ...

    async def _choose(self) -> None:
        reply = self._reply
        await self._know_the_root()
        members = self._junction.members
        content = content_of(reply.request)
        steps = _name_in(reply.request, self._path, members)
        name = await paced(steps, content.size if content else 0)
        chosen = name if isinstance(name, Problem) else await self._pool_for(name, members)
        self._alarm.discard()
        if isinstance(chosen, Destination):
            self._enter(chosen)
            return
        reply.request.drop_body()
        if chosen is None:
            reply.send(*_all_is_well(reply.request), True)
        else:
            reply.fail(chosen)

    async def _know_the_root(self) -> None:
        """Until the root's only pool has started, it may be an app, which admits no guest."""
        if len(self._junction.owners) == 1:
            pool = self._junction.owners[0].dispatcher
            catalog, patience = pool.catalog, pool.settings.queue_timeout
            await pool.until(lambda: pool.listings.has_lists or not catalog.goes_by_lists, patience)

    async def _pool_for(
        self, name: str, members: list[Destination]
    ) -> Destination | Problem | None:
        """None is for a probe that no one pool can answer."""
        owners = self._junction.owners
        plain = [each for each in owners if not each.is_a_model]
        if not name or (plain and self._path in plain[0].methods):
            return plain[0] if plain else self._without_a_name(members)
        if makes_a_model(self._path) and not _holders(name, members):
            makers = [each for each in members if each.is_ollama] or plain
            return makers[0] if makers else problems.unknown_model(name, _all_names(members))
        if not _holders(name, members):
            # Another route's pool that is still starting holds up no request that the root takes.
            awaited = owners if self._taker_of(name) else members
            await asyncio.gather(*(_catch_up(each, name, each in awaited) for each in members))
        if holders := _holders(name, members):
            free = (each for each in holders if each.dispatcher.scheduler.index.has_room(ANY_SLOT))
            return next(free, holders[0])
        return self._taker_of(name) or problems.unknown_model(name, _all_names(members))

    def _taker_of(self, name: str) -> Destination | None:
        """A pool that lists nothing may have it. So may the route's only pool, as if alone."""
        owners = self._junction.owners
        for each in owners:
            passes_on = len(owners) == 1 and not each.dispatcher.listings.is_unknown(name)
            if not each.is_a_model and (passes_on or not each.has_models):
                return each
        return None

    def _without_a_name(self, members: list[Destination]) -> Destination | Problem | None:
        method, running = (
            self._reply.request.method,
            [m for m in members if m.dispatcher.least_busy()],
        )
        if method in (b"GET", b"HEAD") and self._path in _PROBES:
            is_for_ollama = self._path.startswith(b"/api/")
            return next((each for each in running if is_for_ollama and each.is_ollama), None)
        if len(members) == 1:
            return members[0]
        if method == b"OPTIONS" and running:  # Any server can say which origins may call.
            return running[0]
        return problems.no_model_named(_all_names(members))


def _name_in(request: Request, path: bytes, members: list[Destination]) -> Steps[str | Problem]:
    """A header that names nothing known may be only a label, as it is within one pool."""
    told = naming.in_headers(request)
    if isinstance(told, Problem) or (told and _holders(told, members)):
        return told
    return (yield from _name_as_written(request, path, members[0].body_limit)) or told


def _name_as_written(request: Request, path: bytes, body_limit: int) -> Steps[str | Problem]:
    kind = open_inference.kind_of(request.method, path, request.messages is not None)
    if request.messages is None:
        if asked := open_inference.repository_call(request.method, path):
            return unquote(asked[1].decode(errors="replace"))
        if kind in (Kind.INFER, Kind.ABOUT_MODEL):
            return open_inference.call_at(path).model
        return (yield from naming.in_body(request, path)) or naming.in_query(request)
    if kind not in (Kind.INFER, Kind.ABOUT_MODEL) or (message := content_of(request)) is None:
        return ""
    try:
        content, _ = grpc.payload(message, body_limit)
        return (yield from open_inference.read_request(content, True)).model
    except ValueError as error:
        return naming.unreadable(error)


def _holders(name: str, members: list[Destination]) -> list[Destination]:
    """A table's own name comes before what the server of another table happens to list."""
    named = [each for each in members if _is_called(each, name)]
    return named or [each for each in members if _lists(each, name)]


def _is_called(pool: Destination, name: str) -> bool:
    catalog = pool.dispatcher.catalog
    return pool.is_a_model and catalog.resolve(name) == catalog.own_model


def _lists(pool: Destination, name: str) -> bool:
    dispatcher = pool.dispatcher
    name, placement = dispatcher.catalog.resolve(name), dispatcher.scheduler.placement
    if placement is not None:
        return name in placement.names.known
    return name in dispatcher.catalog.models or dispatcher.listings.spelling_of(name) is not None


async def _catch_up(pool: Destination, name: str, is_awaited: bool) -> None:
    """The name may be new, or belong to a worker that is still starting."""
    dispatcher, listings = pool.dispatcher, pool.dispatcher.listings
    if dispatcher.model_manager is not None and not pool.is_a_model:
        await dispatcher.model_manager.exists(dispatcher.catalog.resolve(name))
    elif dispatcher.catalog.goes_by_lists:
        await listings.read_again()
        await dispatcher.until(
            lambda: not listings.is_expecting or _lists(pool, name),
            listings.patience() * is_awaited,
        )


def _all_names(members: list[Destination]) -> list[str]:
    return [name for each in members for name in names_of(each)]


def _all_is_well(request: Request) -> tuple[Response, bytes]:
    response, body = Response(200, b"OK"), b'{"status": "ok"}\n'
    if request.path.endswith(b"/api/version"):  # This is what an unreleased Ollama says.
        body = b'{"version": "0.0.0"}\n'
    response.headers, response.length = [(b"Content-Type", b"application/json")], b"%d" % len(body)
    response.has_body = request.method != b"HEAD"
    return response, body * response.has_body
