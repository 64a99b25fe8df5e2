"""Agents on two real llama.cpp servers with a small model: snakeline beside its first release."""

import asyncio
import random
import tempfile
import time
from collections import Counter
from contextlib import suppress
from math import inf
from pathlib import Path

import aiohttp

from benchmarks import servers
from benchmarks.report import table
from tests.support import released
from tests.support.rig import percentile

ROOT = Path(__file__).parents[1]
SERVER = (ROOT / ".llama/bin/llama-server", "--model", ROOT / ".models/gpt2.gguf", "--offline")
SERVER += ("--threads", 1, "--port", "{port}")
SET_UPS = {
    "Two slots each, no cache in main memory": ("-np", 2, "-c", 2048, "--cache-ram", 0),
    "Two slots each": ("-np", 2, "-c", 2048),
    "No flags": (),
}
AGENTS, SECONDS, PAUSE = 8, 60, 0.05
WORDS = ["red", "green", "blue", "north", "south", "east", "west", "one", "two", "three"]


def compare():
    rows = []
    for name, flags in SET_UPS.items():
        for version in ("snakeline", "The first release"):
            with tempfile.TemporaryDirectory() as scratch:
                env = {} if version == "snakeline" else released.unpack(Path(scratch))
                with servers.snakeline("run", "-n", 2, "--", *SERVER, *flags, env=env) as server:
                    rows.append([name, version, *asyncio.run(_measure(server.port))])
    table(["", "", "Turns", "Failed", "Hits", "p99 of a turn, s"], rows)


async def _measure(port):
    counts, times = Counter(), []
    async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:
        with suppress(TimeoutError):
            async with asyncio.timeout(SECONDS), asyncio.TaskGroup() as group:
                for seed in range(AGENTS):
                    group.create_task(_agent(client, random.Random(seed), counts, times))
    hits = counts["cached"] / max(counts["tokens"], 1)
    return counts[200], counts[500], f"{hits:.2f}", f"{percentile(times or [inf], 0.99):.1f}"


async def _agent(client, chance, counts, times):
    """A task begins with 600 words, and each of its 16 turns adds about 25."""

    def said(words):
        return {"role": "user", "content": " ".join(chance.choices(WORDS, k=words))}

    while True:
        messages = [said(600)]
        for _ in range(16):
            asked = {"messages": messages, "max_tokens": 4, "temperature": 0}
            began = time.monotonic()
            async with client.post("/v1/chat/completions", json=asked) as response:
                answer = await response.json()
            counts[response.status] += 1
            if response.status == 200:
                times.append(time.monotonic() - began)
                counts["tokens"] += answer["usage"]["prompt_tokens"]
                counts["cached"] += answer["usage"]["prompt_tokens_details"]["cached_tokens"]
                messages += [answer["choices"][0]["message"], said(10)]
            await asyncio.sleep(chance.expovariate(1 / PAUSE))
