"""One BentoML service for each thing that `snakeline serve` has to understand."""

import asyncio
import os
import time
from collections.abc import Generator
from pathlib import Path

import bentoml


def note(event):
    with Path("notes.txt").open("a") as notes:
        notes.write(f"{event}\n")


@bentoml.service(workers=2, threads=3, envs=[{"name": "GREETING", "value": "hello"}])
class Hooks:
    @bentoml.on_deployment
    def prepare():
        note("deployment")

    @bentoml.on_startup
    def warm_up(self):
        note(f"startup {bentoml.server_context.worker_index}")

    @bentoml.on_shutdown
    def clean_up(self):
        note(f"shutdown {bentoml.server_context.worker_index}")

    @bentoml.api
    def who(self, ctx: bentoml.Context) -> dict:
        return {
            "index": bentoml.server_context.worker_index,
            "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "greeting": os.environ["GREETING"],
            "caller": ctx.request.client.host,
        }

    @bentoml.api
    def size(self, file: Path) -> int:
        return file.stat().st_size

    @bentoml.api
    def words(self) -> Generator[str, None, None]:
        yield "first\n"
        while not Path("go").exists():
            time.sleep(0.01)
        yield "second\n"


@bentoml.service(threads=1)
class Async:
    def __init__(self):
        self.everyone = asyncio.Barrier(6)

    @bentoml.api
    async def meet(self) -> int:
        return await self.everyone.wait()


@bentoml.service(workers=2, traffic={"max_concurrency": 4}, path_prefix="/model")
class Capped:
    @bentoml.api
    async def nap(self) -> str:
        await asyncio.sleep(0.05)
        return "rested"


@bentoml.service(workers=2)
class Inner:
    @bentoml.on_deployment
    def prepare():
        note("inner deployment")

    @bentoml.api
    def pid(self) -> int:
        return os.getpid()


@bentoml.service(workers=1)
class Outer:
    inner = bentoml.depends(Inner)

    @bentoml.api
    def pids(self) -> list[int]:
        return [os.getpid(), self.inner.pid()]


@bentoml.service
class Unloadable:
    def __init__(self):
        raise RuntimeError("the weights are missing")

    @bentoml.api
    def predict(self) -> int:
        return 1


class Plain:
    pass
