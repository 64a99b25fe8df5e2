"""A worker that records all that it does: python -m tests.chaos.worker DIRECTORY NAME PORT...

It computes on when its caller has gone, as a model does. It is sick while the directory has a link
NAME.sickness, which points to the name of the sickness. Its health route never shows that.
"""

import json
import os
import random
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.chaos.records import Record
from tests.chaos.rules import LOAD_TIME, MODELS, PULL_TOKEN
from tests.chaos.web import ask
from tests.support.repository import RepositoryStandIn, _reply
from tests.support.standin import PROBE_AGENT, Gates, StandIn, chunk

NAME = sys.argv[2]
DIRECTORY = Path(sys.argv[1])
record = Record(DIRECTORY, f"worker-{NAME}")


@contextmanager
def recorded(resource, id_, **more):
    about = {"worker": NAME, "pid": os.getpid(), "resource": resource, "id": id_}
    record.write("start", **about, **more)
    yield
    record.write("end", **about)


class Failure(Exception):
    """Its argument is the sickness, or the status for poison."""


def sickness():
    with suppress(FileNotFoundError):
        return str((DIRECTORY / f"{NAME}.sickness").readlink())


def work(text, id_=None):
    asked = {"id": id_} | json.loads(text)
    if (way := "500" if "poison" in asked else sickness()) not in (None, "hang"):
        record.write("failure", worker=NAME, id=asked["id"], way=way)
        raise Failure(way)
    with recorded("calls", asked["id"]):
        while sickness() == "hang":
            time.sleep(0.1)
        if "meet" in asked:
            meet(asked["id"], asked["meet"], asked["seconds"])
        else:
            time.sleep(asked["seconds"])
    return {"id": asked["id"]}


def meet(id_, count, patience):
    """Run until that many calls with this one's label have begun, on any workers."""
    (room := DIRECTORY / id_.partition("-")[0]).mkdir(exist_ok=True)
    (room / id_).touch()
    give_up = time.monotonic() + patience
    while len([*room.iterdir()]) < count and time.monotonic() < give_up:
        time.sleep(0.02)


def answer(call, send=_reply):
    try:
        return send(call, 200, work(call.body, call.header("X-Request-Id")))
    except Failure as failure:
        way, error = str(failure), {"error": {"message": f"{NAME} failed", "code": 500}}
        return stream(call, 200, error) if way == "error event" else _reply(call, int(way), error)


def stream(call, status, document):
    call.sock.sendall(
        b"HTTP/1.1 %d OK\r\nContent-Type: text/event-stream\r\n" % status
        + b"Transfer-Encoding: chunked\r\n\r\n"
        + chunk(b"data: %b\n\n" % json.dumps(document).encode())
        + chunk(b"data: [DONE]\n\n")
        + chunk(b"")
    )
    return True


class Http(StandIn):
    def _answer(self, call):
        is_probe = call.header("User-Agent") == PROBE_AGENT
        return super()._answer(call) if is_probe else answer(call)


class Vllm(StandIn):
    def _answer(self, call):
        if call.target == "/v1/models":
            return _reply(call, 200, {"data": [{"id": "chat", "owned_by": "vllm"}]})
        return answer(call, stream) if call.method == "POST" else super()._answer(call)


class Repository(RepositoryStandIn):
    def _answer(self, call):
        name = call.target.removeprefix("/v2/models/").removesuffix("/infer")
        if self.states.get(name) == "READY":
            return answer(call)
        return super()._answer(call)

    def _load(self, call, name):
        with recorded("loads", name, holds=len({*self.states, name})):
            self.states[name] = "LOADING"
            time.sleep(LOAD_TIME)
            self.states[name] = "READY"
        return _reply(call, 200, {})


def serve_grpc(port):
    from grpc import StatusCode

    from tests.support.grpc_standin import GrpcStandIn

    codes = {"429": "RESOURCE_EXHAUSTED", "500": "INTERNAL", "404": "NOT_FOUND"}

    class Grpc(GrpcStandIn):
        def _work(self, call, messages, context):
            try:
                yield json.dumps(work(next(messages))).encode()
            except Failure as failure:
                context.abort(StatusCode[codes[str(failure)]], f"{NAME} failed")

    return Grpc(Gates(), port)


def pull(ports):
    """As RunPod's SDK does, from behind a balancer that picks any dispatcher."""
    holding, key = [], {"Authorization": PULL_TOKEN}

    def call(route, body=None, timeout=30):
        with suppress(OSError):
            return ask(random.choice(ports), f"/jobs/pulled/{route}", body, timeout, key)
        time.sleep(0.05)
        return None, None

    def ping():
        while True:
            call(f"ping/{NAME}?runpod_version=1.12.0&job_id={','.join(holding)}", timeout=2)
            time.sleep(0.5)

    threading.Thread(target=ping, daemon=True).start()
    while True:
        status, job = call(f"job-take/{NAME}?job_in_progress=0")
        if status == 200:
            holding.append(job["id"])
            result = {"output": work(json.dumps(job["input"]))}
            any(call(f"job-done/{NAME}/{job['id']}", result)[0] == 200 for _ in range(3))
            holding.clear()
        elif status != 204:
            time.sleep(0.1)


ports = [int(word) for word in sys.argv[3:]]
if NAME.startswith("pulled"):
    pull(ports)
elif NAME.startswith("models"):
    Repository(Gates(), set(MODELS), address=("127.0.0.1", ports[0]))
elif NAME.startswith("chats"):
    Vllm(address=("127.0.0.1", ports[0]))
else:
    grpc_servers = [serve_grpc(port) for port in ports[1:]]
    Http(address=("127.0.0.1", ports[0]))
threading.Event().wait()
