"""One schedule of calls, replayed to each set-up."""

import asyncio
import random
import time
from collections.abc import Callable
from typing import NamedTuple

import httpx

WORKERS = 4
SHORT, LONG = 0.025, 0.5
CALLS = 250
LONG_CALLS = 25
LOAD = 0.6
SEED = 1


class Call(NamedTuple):
    at: float
    seconds: float


class Served(NamedTuple):
    worker: int
    wait: float
    """From sending the call to the start of its work, by the worker's own record."""


def schedule() -> list[Call]:
    """Random arrivals that keep the workers busy for the given share of the time."""
    generator = random.Random(SEED)
    sizes = [LONG] * LONG_CALLS + [SHORT] * (CALLS - LONG_CALLS)
    generator.shuffle(sizes)
    length = sum(sizes) / WORKERS / LOAD
    times = sorted(generator.uniform(0, length) for _ in sizes)
    return [Call(at, seconds) for at, seconds in zip(times, sizes, strict=True)]


async def replay(url: str, calls: list[Call], on_answer: Callable[[], None]) -> list[Served]:
    """Send each call at its time, answered or not, through an ordinary keep-alive client."""
    limits = httpx.Limits(max_connections=None, keepalive_expiry=2)
    async with httpx.AsyncClient(limits=limits, timeout=30, trust_env=False) as client:
        begin = time.monotonic()

        async def send(call: Call) -> Served:
            await asyncio.sleep(begin + call.at - time.monotonic())
            sent = time.time()
            response = await client.post(f"{url}/predict", json={"seconds": call.seconds})
            answer = response.raise_for_status().json()
            on_answer()
            return Served(answer["worker"], answer["started"] - sent)

        return await asyncio.gather(*map(send, calls))
