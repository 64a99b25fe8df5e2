"""Answer the Open Inference Protocol's index of models with only those that a tenant may use."""

import json

from snakeline.inference import protobuf
from snakeline.inference.protobuf import Field
from snakeline.pacing import Steps, paced
from snakeline.proxy import problems
from snakeline.proxy.own_answer import Answer, as_json
from snakeline.proxy.routing import Destination
from snakeline.proxy.worker_call import WorkerCall
from snakeline.proxy.worker_wait import until_in_service
from snakeline.settings.tenants import Rights
from snakeline.wire import grpc
from snakeline.wire.message import Request
from snakeline.wire.problem import Problem

_ENTRIES = {1: Field("models", bytes, repeated=True)}
_NAME = {1: Field("name", bytes)}
_UNREADABLE = Problem(502, "worker_broke", "the worker's index of models cannot be read")


def is_asked_for(method: bytes, path: bytes) -> bool:
    is_the_call = path.startswith(b"/inference.") and path.endswith(b"/RepositoryIndex")
    return method == b"POST" and (is_the_call or path == b"/v2/repository/index")


async def answer(request: Request, pool: Destination, rights: Rights) -> Answer:
    problem = await until_in_service(pool)
    if problem or (worker := pool.dispatcher.least_busy()) is None:
        return problem or problems.NO_WORKER_NOW
    own = request.copy()
    own.drop_headers({b"accept-encoding", b"grpc-accept-encoding"})
    call = WorkerCall(worker, own, pool)
    await call.until_done()
    if not call.succeeded:
        return call.problem or (call.response, call.body)
    try:
        if request.messages is not None:
            message = await paced(_filtered(call.body[grpc.PREFIX_SIZE :], pool, rights), 0)
            return call.response, grpc.prefix(len(message)) + message
        entries = json.loads(call.body)
        return as_json([each for each in entries if pool.allows_model(rights, each["name"])], [])
    except (ValueError, LookupError, TypeError):
        return _UNREADABLE


def _filtered(message: bytes, pool: Destination, rights: Rights) -> Steps[bytes]:
    kept = []
    for entry in (yield from protobuf.read([message], _ENTRIES)).get("models", ()):
        if pool.allows_model(rights, protobuf.decode([entry], _NAME)["name"].decode()):
            kept.append(protobuf.encode(1, entry))
        yield
    return b"".join(kept)
