"""BentoML services whose calls each wait for the gate that they name."""

import asyncio
import time
from pathlib import Path

import bentoml


def pass_gates(gates):
    """Return the batch's size to each of its inputs."""
    for gate in gates:
        Path(f"{gate}.began").touch()
    while not all(Path(gate).exists() for gate in gates):
        time.sleep(0.01)
    return [len(gates)] * len(gates)


class Blocking:
    @bentoml.api
    def plain(self, gates: list[str]) -> list[int]:
        return pass_gates(gates)

    # Left to itself, BentoML would answer 503 to calls that have waited this long.
    @bentoml.api(batchable=True, max_batch_size=4, max_latency_ms=1)
    def batch(self, gates: list[str]) -> list[int]:
        return pass_gates(gates)


@bentoml.service(workers=2)
class Pair(Blocking):
    pass


@bentoml.service(http={"cors": {"enabled": True, "access_control_allow_origins": ["*"]}})
class Lone(Blocking):
    pass


@bentoml.service(traffic={"max_concurrency": 3})
class Capped(Blocking):
    pass


@bentoml.service(traffic={"timeout": 1})
class Hasty(Blocking):
    pass


@bentoml.service(threads=2, path_prefix="/model")
class Mixed(Blocking):
    @bentoml.api
    async def awaited(self, gates: list[str]) -> list[int]:
        return await asyncio.to_thread(pass_gates, gates)

    @bentoml.api(batchable=True, max_batch_size=4, route="/v1/embed")
    async def awaited_batch(self, gates: list[str]) -> list[int]:
        return await asyncio.to_thread(pass_gates, gates)


@bentoml.service
class Front:
    lone = bentoml.depends(Lone)

    @bentoml.api
    async def through(self, gates: list[str]) -> list[int]:
        return await self.lone.to_async.batch(gates)
