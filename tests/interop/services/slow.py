"""Each way in which a BentoML service computes on after its timeout."""

import asyncio
import time
from collections.abc import Generator
from pathlib import Path

import bentoml


def compute(gate):
    Path(f"{gate}.began").touch()
    while not Path(gate).exists():
        time.sleep(0.01)
    return gate


@bentoml.service(traffic={"timeout": 0.5})
class Inner:
    @bentoml.api
    def blocking(self, gate: str) -> str:
        return compute(gate)


@bentoml.service(traffic={"timeout": 0.5})
class Slow:
    inner = bentoml.depends(Inner)

    @bentoml.api
    def blocking(self, gate: str) -> str:
        return compute(gate)

    @bentoml.api
    def as_a_job(self, gate: str) -> str:
        return compute(gate)

    @bentoml.api
    async def in_a_thread(self, gate: str) -> str:
        return await asyncio.to_thread(compute, gate)

    @bentoml.api
    def stream(self, gate: str) -> Generator[str, None, None]:
        yield compute(gate)

    @bentoml.api
    def endless(self, gate: str) -> Generator[str, None, None]:
        yield "first"
        while True:
            yield compute(gate)

    @bentoml.api(batchable=True)
    def batch(self, gate: list[str]) -> list[str]:
        return [compute(each) for each in gate]

    @bentoml.api
    async def through(self, gate: str) -> str:
        return await self.inner.to_async.blocking(gate)

    @bentoml.api
    async def cancellable(self) -> None:
        await asyncio.Event().wait()
