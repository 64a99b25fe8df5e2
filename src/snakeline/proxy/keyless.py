"""What a browser asks for before it can show a key: a CORS preflight, and a model's docs page."""

import re
from collections import Counter
from collections.abc import Coroutine
from typing import Any

from snakeline import docs_page
from snakeline.core.need import OTHER_PATHS
from snakeline.proxy import cors
from snakeline.proxy.own_answer import Answer, with_body
from snakeline.proxy.permissions import is_for_the_operator
from snakeline.proxy.routing import Destination, Junction, pools_at
from snakeline.proxy.worker_call import WorkerCall
from snakeline.wire.message import Request, tokens
from snakeline.wire.problem import Problem

MOST_PREFLIGHTS = 128  # At one pool's workers at once, since anyone may send them.
MOST_ATTEMPTS = 3
TOO_MANY = Problem(
    503, "queue_full", f"{MOST_PREFLIGHTS} preflights without a key already wait for an answer"
)
# Another header might make a worker do work, as X-HTTP-Method-Override does.
_PASSED_ON = re.compile(
    rb"host|origin|access-control-request-.*|accept.*|user-agent|referer|sec-fetch-.*"
    rb"|via|forwarded|max-forwards|x-forwarded-(for|host|proto|prefix)|x-request-id",
    re.IGNORECASE,
)

_under_way: Counter[str] = Counter()  # By pool.


def is_allowed(request: Request, path: bytes, place: Destination | Junction) -> bool:
    """`path` is without the pool's route."""
    if not _is_only_a_head(request):
        return False
    if request.method in (b"GET", b"HEAD"):
        return path == b"/docs" and any(map(_is_a_python_model, pools_at(place)))
    return cors.is_a_preflight(request)


def answer(
    request: Request, path: bytes, place: Destination | Junction
) -> Coroutine[Any, Any, Answer]:
    if request.method == b"OPTIONS":
        return _preflight(request, path, pools_at(place))
    return _page(request)


def _is_only_a_head(request: Request) -> bool:
    noted = request.noted
    if not request.complete or request.messages is not None or b"transfer-encoding" in noted:
        return False
    upgrades = b"upgrade" in noted or b"upgrade" in tokens(noted.get(b"connection", b""))
    return not (upgrades or request.websocket or (request.body and request.body.size))


def _is_a_python_model(pool: Destination) -> bool:
    """An ASGI app lists no methods, and a BentoML service says that it has other paths too."""
    return bool(pool.methods) and OTHER_PATHS not in pool.methods


async def _page(request: Request) -> Answer:
    headers = [(b"Content-Type", docs_page.CONTENT_TYPE)]
    headers.append((b"Content-Security-Policy", b"frame-ancestors 'self'"))  # It takes a key.
    response, body = with_body(docs_page.page(), headers)
    response.has_body = request.method != b"HEAD"
    return response, body * response.has_body


async def _preflight(request: Request, path: bytes, pools: list[Destination]) -> Answer:
    request.headers = [each for each in request.headers if _PASSED_ON.fullmatch(each[0])]
    # A server may act on such a route whatever the method.
    if any(is_for_the_operator(each, b"GET", path) for each in pools):
        return cors.consent(request)
    having = [each for each in pools if path in each.methods]
    able = [
        (pool, worker)
        for pool in having or pools
        for worker in pool.dispatcher.workers
        if (worker.in_service or worker.is_only_suspended) and not pool.settings.pull
    ]
    able.sort(key=lambda each: (_is_a_python_model(each[0]), each[1].standing))
    problem = None
    for pool, worker in able[:MOST_ATTEMPTS]:
        name = pool.dispatcher.name
        if _under_way[name] >= MOST_PREFLIGHTS:
            return TOO_MANY
        call = WorkerCall(worker, request, pool)
        _under_way[name] += 1
        try:
            await call.until_done()
        finally:
            _under_way[name] -= 1
        if (problem := call.problem) is None:
            return cors.verdict_in(call.response)
    if problem is not None:  # Its own words name a worker's address.
        return Problem(502, "worker_broke", "no worker gave an answer to the preflight")
    # Only the call that follows can wake a pool, and a browser sends none after a refusal.
    return cors.consent(request)
