"""The front door: check a request, find its pool, and send it on its way."""

from typing import Final, Protocol

from snakeline.core.ticket import NO_HINTS, Hints
from snakeline.dispatch.tally import Tally
from snakeline.inference import open_inference
from snakeline.inference.open_inference import Kind
from snakeline.proxy import headers, hints, placed, placing, problems, traceparent
from snakeline.proxy.access_log import AccessLog
from snakeline.proxy.broadcast import Broadcast
from snakeline.proxy.capacity import CapacityAnswer
from snakeline.proxy.permissions import is_for_the_operator
from snakeline.proxy.pool_calls import PoolCalls
from snakeline.proxy.queued import QueuedRequest
from snakeline.proxy.reply import Reply
from snakeline.proxy.repository_call import RepositoryCall, asks_about_a_version
from snakeline.proxy.routing import Destination, Router
from snakeline.proxy.slotless import SlotlessRequest
from snakeline.proxy.streams.split import SplitStream
from snakeline.proxy.streams.whole import WholeStream
from snakeline.settings.schema import ServerSettings
from snakeline.settings.values import CallerKey
from snakeline.wire.bytes_ops import begins_with_any
from snakeline.wire.message import Request
from snakeline.wire.problem import Problem
from snakeline.wire.roles import Caller
from snakeline.wire.spool import Room

_Relay = (
    QueuedRequest
    | SlotlessRequest
    | SplitStream
    | WholeStream
    | Broadcast
    | CapacityAnswer
    | RepositoryCall
)

JOBS_PREFIX: Final = b"/jobs/"
_INFERENCE_PREFIXES: Final = list(open_inference.PATH_PREFIXES)


class JobRouter(Protocol):
    """Answers all that is under the prefix, and checks its callers' keys itself."""

    def screen(self, request: Request) -> Problem | None: ...

    def serve(self, reply: Reply) -> None: ...


class Gateway:
    """Holds no state of its own, so a reload simply puts a new one in its place."""

    def __init__(
        self,
        router: Router,
        settings: ServerSettings,
        unrouted: Tally,
        log: AccessLog | None,
        rooms: tuple[Room, Room],
        pool_calls: PoolCalls | None = None,
        jobs: JobRouter | None = None,
    ) -> None:
        """It is given `pool_calls` if its callers are the workers of other pools."""
        self._pool_calls = pool_calls
        self._jobs = jobs
        self._router = router
        self._keys = settings.caller_keys
        self._stall_timeout = settings.stall_timeout
        self._unrouted = unrouted  # Counts what is refused before it has a pool.
        self._log = log
        self._rooms = rooms  # For requests, and for responses.

    def screen(self, request: Request) -> Problem | None:
        if self._jobs is not None and request.target.startswith(JOBS_PREFIX):
            return self._jobs.screen(request)
        verdict = self._check(request, request.path)
        return verdict if isinstance(verdict, Problem) else None

    def needs_a_message(self, request: Request) -> bool:
        path = request.target
        destination = self._router.find(request.noted.get(b"host", b""), path)
        if destination is not None:
            path = path[len(destination.stripped) :]
        kind = open_inference.kind_of(request.method, path, grpc=True)
        return kind in (Kind.INFER, Kind.ABOUT_MODEL, Kind.SET_STATE)

    def serve(self, request: Request, caller: Caller) -> None:
        reply = Reply(request, caller, self._unrouted, self._log)
        path = reply.path
        if self._jobs is not None and path.startswith(JOBS_PREFIX):
            self._jobs.serve(reply)
            return
        verdict = request.problem or self._check(request, path)
        if isinstance(verdict, Problem):
            request.drop_body()
            reply.fail(verdict)
            return
        destination, deadline, told = verdict
        reply.pool = destination.dispatcher.name
        reply.tally = destination.dispatcher.tally

        if self._keys:
            self._remove_keys(request)
        if told is not NO_HINTS:
            reply.record.hints = told
            hints.pass_on(request, told)
        if destination.sampler is not None:
            reply.record.trace = traceparent.begin(request.headers, destination.sampler)
        if destination.stripped:
            path = _strip_route(request, destination.stripped)
        headers.add_forwarding(request, reply.id, caller.address)

        relay = self._relay_for(reply, destination, path, deadline)
        if isinstance(relay, Problem):
            request.drop_body()
            reply.fail(relay)
        else:
            caller.responder = relay
            relay.begin()

    def _relay_for(
        self, reply: Reply, destination: Destination, path: bytes, deadline: float
    ) -> _Relay | Problem:
        request = reply.request
        repeatable = destination.is_idempotent(request.method, path)
        places = destination.dispatcher.model_manager is not None and not request.websocket
        if places and (relay := self._by_model(reply, destination, path, deadline, repeatable)):
            return relay
        bypasses = destination.bypasses(request.method, path)
        if bypasses and self._keys:  # Only a sequence that is followed can be kept to its tenant.
            bypasses = not placing.may_be_in_a_sequence(destination, request, path)
        if request.websocket or bypasses:
            return SlotlessRequest(reply, destination, deadline, repeatable, self._stall_timeout)

        where: placing.Placing | Problem = placing.ANYWHERE
        if need := destination.methods.get(path):
            if request.method == b"OPTIONS":
                return CapacityAnswer(reply, destination, need)
            where = placing.for_need(need)
        elif begins_with_any(path, _INFERENCE_PREFIXES):
            match open_inference.kind_of(request.method, path, request.messages is not None):
                case Kind.INFER:
                    where = placing.place_request(destination, reply, path)
                case Kind.INFER_STREAM:
                    stream = SplitStream if destination.settings.split_grpc_streams else WholeStream
                    return stream(reply, destination, deadline, self._rooms)
                case Kind.SET_STATE:
                    return Broadcast(reply, destination, deadline, self._rooms[0])
                case Kind.SHARED_MEMORY:
                    return problems.SHARED_MEMORY
        return self._queued(reply, destination, deadline, repeatable, where)

    def _by_model(
        self, reply: Reply, destination: Destination, path: bytes, deadline: float, repeatable: bool
    ) -> _Relay | Problem | None:
        """In a pool that places models. None if the request is treated as in any other."""
        request = reply.request
        asked = open_inference.repository_call(request.method, path)
        if asked and not asks_about_a_version(destination, request, asked[0]):
            return RepositoryCall(reply, destination, deadline, *asked)
        kind = placed.kind_of(request, path)
        if kind is Kind.INFER_STREAM:  # Its models may be on any workers.
            return SplitStream(reply, destination, deadline, self._rooms)
        if kind in (Kind.SET_STATE, Kind.SHARED_MEMORY) or request.method == b"OPTIONS":
            return None
        if kind is Kind.OTHER and destination.bypasses(request.method, path):
            return None
        where = placed.place(destination, reply, path, kind)
        return self._queued(reply, destination, deadline, repeatable, where)

    def _queued(
        self,
        reply: Reply,
        destination: Destination,
        deadline: float,
        repeatable: bool,
        where: placing.Placing | Problem,
    ) -> QueuedRequest | Problem:
        if self._pool_calls is not None and not isinstance(where, Problem):
            reply.record.calling_pool = reply.request.noted.get(b"snakeline-from", b"")[:200]
            where = self._pool_calls.admit(reply.request, destination.dispatcher, where)
        if isinstance(where, Problem):
            return where
        if where.need.model is None:
            return QueuedRequest(reply, destination, deadline, repeatable, where)
        return placed.PlacedRequest(reply, destination, deadline, repeatable, where)

    def _check(self, request: Request, path: bytes) -> Problem | tuple[Destination, float, Hints]:
        key = self._key_of(request) if self._keys else None
        if self._keys and key is None:
            return problems.UNAUTHORIZED
        destination = self._router.find(request.noted.get(b"host", b""), path)
        if destination is None:
            return problems.NO_ROUTE_BUT_JOBS if self._jobs else problems.NO_ROUTE
        if key is not None and not key.is_operator:
            request.tenant = key.tenant
            if is_for_the_operator(destination, request.method, path):
                return problems.OPERATOR_ONLY
        deadline = headers.deadline(request)
        if isinstance(deadline, Problem):
            return deadline
        told = hints.read(request, key)
        return told if isinstance(told, Problem) else (destination, deadline, told)

    def _key_of(self, request: Request) -> CallerKey | None:
        found = (headers.key_in(header, self._keys) for header in request.headers)
        return next(filter(None, found), None)

    def _remove_keys(self, request: Request) -> None:
        """They are snakeline's, and no business of the worker's."""
        request.headers = [h for h in request.headers if not headers.key_in(h, self._keys)]


def _strip_route(request: Request, prefix: bytes) -> bytes:
    """Take the pool's route off the target, and return the path that is left."""
    request.target = b"/" + request.target[len(prefix) :].removeprefix(b"/")
    request.headers.append((b"X-Forwarded-Prefix", prefix))
    return request.path
