"""LLM work, live, on modelled engines: snakeline beside smg.

The engines and the callers run at four times life's pace, and all times are given at life's.
"""

import asyncio
import json
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from statistics import mean
from typing import NamedTuple

import aiohttp
import psutil

from benchmarks import ROOT, servers, traces
from benchmarks.report import table, target
from tests.support.engine import BLOCK, agent_turns, chat_of
from tests.support.rig import percentile

PACE = 4
AGENTS_RUN_FOR = 480
_BALANCED = "--balance-abs-threshold {} --balance-rel-threshold {} --cache-threshold {}"
SMG = {
    "smg, default": "",
    "smg, quick to balance": _BALANCED.format(4, 1.2, 0.3),
    "smg, quickest to balance": _BALANCED.format(2, 1.1, 0.1),
    "smg, sticky": _BALANCED.format(64, 2, 0.5) + " --disable-worker-overload-protection",
    "smg, by key": "--policy manual --assignment-mode min_load",
    "smg, least load": "--policy least_load",
}


class Figures(NamedTuple):
    answered: int
    hits: float
    mean_wait: float
    p99_wait: float


@dataclass
class Turn:
    sent: float
    first_token: float = inf
    usage: dict | None = None

    def wait(self, end):
        """One that is still waiting at the end counts as far as it has got."""
        return PACE * (min(self.first_token, end) - self.sent)


def mooncake():
    lines = traces.lines_of("MOONCAKE_TRACE")[:1600]
    own, peers = _compare(8, 2000, partial(_replay, [*map(json.loads, lines)], 1.4))
    ratio = own.mean_wait / min(each.mean_wait for each in peers)
    target("Mean time to first token against smg's best", ratio, at_most=0.7)


def many_agents():
    own, peers = _compare(4, 500, partial(_agents, 80))
    turns = own.answered / max(each.answered for each in peers)
    target("Turns against smg's best", turns, at_least=2)
    tail = own.p99_wait / min(each.p99_wait for each in peers)
    target("p99 to first token against smg's best", tail, at_most=2)


def few_agents():
    own, peers = _compare(4, 500, partial(_agents, 30))
    turns = own.answered / max(each.answered for each in peers)
    target("Turns against smg's best", turns, at_least=0.97)


def _compare(engines, blocks, work):
    """The routers run side by side, each before engines of its own.

    Returns snakeline's figures, and those of each of smg's settings.
    """
    names = ["snakeline", *SMG]
    with ExitStack() as stack:
        ports = [stack.enter_context(_fleet(name, engines, blocks)) for name in names]
        psutil.cpu_percent()
        with ProcessPoolExecutor(len(ports)) as pool:
            figures = dict(zip(names, pool.map(partial(_measure, work), ports), strict=True))
        busy = psutil.cpu_percent()
    rows = [
        [name, f"{row.answered:,}", *(f"{each:.2f}" for each in row[1:])]
        for name, row in figures.items()
    ]
    table(["", "Answered", "Cache hits", "Mean time to first token, s", "p99, s"], rows)
    print(f"The machine's CPU was {busy:.0f}% busy.\n")
    return figures["snakeline"], [figures[name] for name in SMG]


@contextmanager
def _fleet(name, engines, blocks):
    ports = servers.free_ports(engines)
    command = [sys.executable, "-m", "benchmarks.llm_engines", blocks, PACE, *ports]
    with servers.process(command, directory=ROOT):
        servers.wait_for(lambda: all(map(servers.accepts, ports)))
        if name in SMG:
            with servers.smg_before(ports, *SMG[name].split()) as server:
                yield server.port
        else:
            with servers.snakeline_before(ports) as server:
                yield server.port


def _measure(work, port):
    async def run():
        unlimited = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=unlimited) as client:
            await work(partial(_chat, client, turns))

    turns = []
    asyncio.run(run())
    end = time.monotonic()
    waits, usages = [turn.wait(end) for turn in turns], [turn.usage for turn in turns if turn.usage]
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    hits = cached / sum(usage["prompt_tokens"] for usage in usages)
    return Figures(len(usages), hits, mean(waits), percentile(waits, 0.99))


async def _chat(client, turns, messages, tokens, output):
    """The engine has no tokenizer, and is told the prompt's length in `user`."""
    asked = {"model": "model", "messages": chat_of(messages, tokens), "user": str(tokens)}
    asked |= {"max_tokens": output, "stream": True, "stream_options": {"include_usage": True}}
    # Only smg reads this. A conversation is known by the first block that is not shared.
    key = {"X-SMG-Routing-Key": str(messages[1][0] if len(messages) > 1 else messages[0][:2])}
    turns.append(turn := Turn(time.monotonic()))
    async with client.post("/v1/chat/completions", json=asked, headers=key) as response:
        response.raise_for_status()
        async for line in response.content:
            if line.startswith(b"data: {"):
                turn.first_token = min(turn.first_token, time.monotonic())
                turn.usage = json.loads(line.removeprefix(b"data: ")).get("usage")


async def _replay(requests, speed, chat):
    async def send(request):
        await asyncio.sleep(request["timestamp"] / 1000 / speed / PACE)
        await chat([request["hash_ids"]], request["input_length"], request["output_length"])

    await asyncio.gather(*map(send, requests))


async def _agents(number, chat):
    async def agent(n):
        await asyncio.sleep(n / 10 / PACE)
        for messages, output, pause in agent_turns(n):
            await chat(messages, BLOCK * sum(map(len, messages)), output)
            await asyncio.sleep(pause / PACE)

    with suppress(TimeoutError):
        async with asyncio.timeout(AGENTS_RUN_FOR / PACE), asyncio.TaskGroup() as group:
            for n in range(number):
                group.create_task(agent(n))
