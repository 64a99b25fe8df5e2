"""BentoML services with tasks. Each run waits for its gate, and notes its start and end."""

import json
import os
import time
from pathlib import Path

import bentoml
import httpx
from starlette.responses import Response


def note(event, gate):
    with Path("runs.txt").open("a") as runs:
        runs.write(f"{event} {gate} {os.getpid()}\n")


def compute(gate):
    note("began", gate)
    while not (Path(gate).exists() or gate.startswith("quick")):
        time.sleep(0.01)
    note("ended", gate)
    return gate


@bentoml.service(workers=3, traffic={"max_concurrency": 3})
class Three:
    @bentoml.task
    def work(self, gate: str) -> str:
        return compute(gate)

    @bentoml.api
    def plain(self, gate: str) -> str:
        return compute(gate)


@bentoml.service(path_prefix="/model")
class Kinds:
    @bentoml.task
    def work(self, gate: str) -> str:
        return compute(gate)

    @bentoml.task
    async def who(self, gate: str, ctx: bentoml.Context) -> list:
        compute(gate)
        request = ctx.request
        hints = [request.headers.get(f"snakeline-{name}") for name in ("tenant", "priority")]
        return [*hints, request.state.user, request.state.task_id]

    @bentoml.task
    def shout(self, file: Path, ctx: bentoml.Context) -> Path:
        (result := Path(ctx.temp_dir, "loud.txt")).write_bytes(file.read_bytes().upper())
        return result

    @bentoml.task(batchable=True, max_batch_size=4)
    def batch(self, items: list[int]) -> list[int]:
        return [len(items)] * len(items)

    @bentoml.task
    def fails_once(self) -> str:
        if not Path("failed").exists():
            Path("failed").touch()
            raise RuntimeError("not this time")
        return "mended"


def naming_the_user(app):
    async def serve(scope, receive, send):
        if b"x-banned" in dict(scope.get("headers", ())):
            return await Response(status_code=403)(scope, receive, send)
        if scope["type"] == "http":
            scope.setdefault("state", {})["user"] = "ada"
        return await app(scope, receive, send)

    return serve


Kinds.add_asgi_middleware(naming_the_user)


@bentoml.service
class One:
    @bentoml.task
    def work(self, gate: str) -> str:
        return compute(gate)


@bentoml.service
class Front:
    one = bentoml.depends(One)

    @bentoml.task
    def work(self, gate: str) -> str:
        return compute(gate)

    @bentoml.api
    def hand_on(self, gate: str) -> str:
        # In BentoML 1.4.40, `self.one.work.submit` fails under any server.
        socket = json.loads(os.environ["BENTOML_RUNNER_MAP"])["One"].removeprefix("file://")
        with httpx.Client(transport=httpx.HTTPTransport(uds=socket)) as one:
            return one.post("http://one/work/submit", json={"gate": gate}).json()["task_id"]
