"""The front door: check a request, find its pool, and send it on its way."""

from snakeline.dispatch.tally import Tally
from snakeline.proxy import headers, problems
from snakeline.proxy.access_log import AccessLog
from snakeline.proxy.queued import QueuedRequest
from snakeline.proxy.reply import Reply
from snakeline.proxy.routing import Destination, Router
from snakeline.proxy.slotless import SlotlessRequest
from snakeline.settings.schema import ServerSettings
from snakeline.wire.caller import Caller
from snakeline.wire.message import Problem, Request


class Gateway:
    """Holds no state of its own, so a reload simply puts a new one in its place."""

    def __init__(
        self, router: Router, settings: ServerSettings, unrouted: Tally, log: AccessLog | None
    ) -> None:
        self._router = router
        self._keys = tuple(key.get_secret_value().encode() for key in settings.api_key)
        self._stall_timeout = settings.stall_timeout
        self._unrouted = unrouted  # Counts what is refused before it has a pool.
        self._log = log

    def screen(self, request: Request) -> Problem | None:
        verdict = self._check(request, request.target.partition(b"?")[0])
        return verdict if isinstance(verdict, Problem) else None

    def serve(self, request: Request, caller: Caller) -> None:
        reply = Reply(request, caller, self._unrouted, self._log)
        path = reply.path
        verdict = request.problem or self._check(request, path)
        if isinstance(verdict, Problem):
            request.drop_body()
            reply.fail(verdict)
            return
        destination, deadline = verdict
        reply.pool = destination.dispatcher.name
        reply.tally = destination.dispatcher.tally

        if self._keys:
            self._remove_keys(request)
        if destination.stripped:
            path = _strip_route(request, destination.stripped)
        headers.add_forwarding(request, reply.id, caller.address)

        repeatable = destination.is_idempotent(request.method, path)
        relay: QueuedRequest | SlotlessRequest
        if request.websocket or destination.bypasses(request.method, path):
            relay = SlotlessRequest(reply, destination, deadline, repeatable, self._stall_timeout)
        else:
            relay = QueuedRequest(reply, destination, deadline, repeatable)
        caller.responder = relay
        relay.begin()

    def _check(self, request: Request, path: bytes) -> Problem | tuple[Destination, float]:
        if self._keys and not self._has_key(request):
            return problems.UNAUTHORIZED
        destination = self._router.find(request.noted.get(b"host", b""), path)
        if destination is None:
            return problems.NO_ROUTE
        try:
            return destination, headers.deadline(request)
        except ValueError:
            return problems.BAD_TIMEOUT

    def _has_key(self, request: Request) -> bool:
        return any(headers.carries_key(header, self._keys) for header in request.headers)

    def _remove_keys(self, request: Request) -> None:
        """They are snakeline's, and no business of the worker's."""
        request.headers = [h for h in request.headers if not headers.carries_key(h, self._keys)]


def _strip_route(request: Request, prefix: bytes) -> bytes:
    """Take the pool's route off the target, and return the path that is left."""
    request.target = b"/" + request.target[len(prefix) :].removeprefix(b"/")
    request.headers.append((b"X-Forwarded-Prefix", prefix))
    return request.target.partition(b"?")[0]
