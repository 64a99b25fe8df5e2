"""Whole servers that take turns on cards, and models that are loaded before they are due."""

import asyncio
import os
import random
import tempfile
import time
from collections import OrderedDict
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import mean
from unittest.mock import patch

from benchmarks import placement, report, servers
from benchmarks.calls import Client, open_loop
from snakeline.lab.outcome import Fleet
from snakeline.lab.policies import simulate
from snakeline.lab.workload import Recipe, Workload, make_up
from tests.support.rack import TWO_CARDS, Rack, table
from tests.support.swap_rig import Call, Spec, SwapRig

START, STOP, WORK, SLOTS, ROOM = 1.0, 0.1, 0.2, 4, 4


@contextmanager
def _live(*tables):
    with tempfile.TemporaryDirectory() as directory:
        rack = Rack(Path(directory))
        rack.write(TWO_CARDS, *tables)
        with patch.dict(os.environ, rack.env()), servers.snakeline("up", rack.file, absent=1) as up:
            yield up, rack


async def _waits(port, calls):
    async def send(call):
        sent = time.monotonic()
        assert (await client.post("/v1/completions", model=call.model))["model"] == call.model
        return time.monotonic() - sent - call.work

    with Client(port) as client:
        return await open_loop(send, calls)


def crowd():
    sizes, rows = dict(zip("abcdef", (6, 8, 10, 14, 18, 20), strict=True)), []
    for seed in range(5):
        names = random.Random(seed).choices(list(sizes), k=90)
        with _live(*(table(n, s, f"start={START}", f"work={WORK}") for n, s in sizes.items())) as (
            up,
            rack,
        ):
            waits = asyncio.run(_waits(up.port, [Call(0, name, WORK) for name in names]))
            assert not rack.events("out of memory")
            rows.append(
                (len(rack.starts), max(e["fullest"] for e in rack.events("start")), max(waits))
            )
    report.table(
        ("Starts", "Most GiB on a card", "Longest wait, s"), [(*r[:2], f"{r[2]:.1f}") for r in rows]
    )
    report.target("most starts", max(row[0] for row in rows), at_most=8)
    report.target("most GiB on a card", max(row[1] for row in rows), at_most=24)


def _in_arrival_order(calls):
    """The mean wait if requests start in turn, and a miss evicts the least recently used."""
    loaded, turn, waits = OrderedDict(), 0.0, []  # For each model, when each of its slots is free.
    for call in calls:
        turn = max(turn, call.arrival)
        if call.model not in loaded:
            if len(loaded) == ROOM:
                turn = max(turn, *loaded.popitem(last=False)[1]) + STOP
            turn += START
            loaded[call.model] = [turn] * SLOTS
        loaded.move_to_end(call.model)
        slots = loaded[call.model]
        turn = max(turn, min(slots))
        slots[slots.index(min(slots))] = turn + call.work
        waits.append(turn - call.arrival)
    return mean(waits)


def _skewed_calls(count, rate):
    workload = make_up(Recipe(count, rate, WORK, "fixed", models=12), 1)
    return list(map(Call, workload.arrivals, workload.models, workload.works))


def skewed():
    names, rows = [f"model-{number}" for number in range(12)], []
    for rate in (0.25, 0.5, 1, 1.5, 2, 4):
        calls = _skewed_calls(4000, rate)
        SwapRig([24, 24], dict.fromkeys(names, Spec(12, START, slots=SLOTS)), stop=STOP).run(calls)
        ours, theirs = mean(call.wait for call in calls), _in_arrival_order(calls)
        rows.append((rate, f"{ours:.2f} s", f"{theirs:.2f} s", f"{ours / theirs:.2f}"))
    report.table(("Requests a second", "snakeline", "In arrival order", "Ratio"), rows)
    calls = _skewed_calls(300, 1.5)
    with _live(*(table(name, 12, f"start={START}", f"work={WORK}") for name in names)) as (up, _):
        ours, theirs = mean(asyncio.run(_waits(up.port, calls))), _in_arrival_order(calls)
    print(f"Live at 1.5 a second: {ours:.2f} s, against {theirs:.2f} s worked out for those calls.")
    report.target("mean wait, against swapping in arrival order", ours / theirs, at_most=0.5)


def _without_loading_ahead(workload, fleet):
    with patch("snakeline.core.placement.lookahead.Lookahead.begin_one", lambda *_: False):
        return simulate("snakeline", workload, fleet, 1)


def _by_the_clock(chance, names, rounds):
    calls = []
    for name in names:
        at = chance.uniform(0, 12)
        for turn in range(rounds):
            calls.append((at, turn, name))
            at += 12 * chance.uniform(0.95, 1.05)
    return sorted(calls)


async def _were_loaded(port, calls):
    """Judged by the caller: a request found its model loaded if it waited under 50 ms."""
    waits = await placement.replay(port, [(at, 0.01, name) for at, _, name in calls])
    return [wait < 0.05 for wait, (_, turn, _) in zip(waits, calls, strict=True) if turn >= 6]


def ahead():
    names, fleet = [f"model-{n}" for n in range(60)], Fleet(4, 1, 6, load_time=0.3)
    calls = _by_the_clock(random.Random(1), names, 12)
    with placement.live(fleet, set(names)) as (server, _):
        found = asyncio.run(_were_loaded(server.port, calls))
    report.target("found loaded from the seventh round, live", mean(found), at_least=0.8)
    workload = Workload([c[0] for c in calls], [0.01] * len(calls), [c[2] for c in calls])
    plain = _without_loading_ahead(workload, fleet)
    print(f"- without loading ahead, simulated: {plain.hit_rate:.2f}")

    for seed in (1, 2, 3):
        recipe = Recipe(90_000, 25, placement.WORK, models=3000, pattern="periodic")
        workload = make_up(recipe, seed)
        ours = simulate("snakeline", workload, placement.REPORTED, 1)
        plain = _without_loading_ahead(workload, placement.REPORTED)
        report.target(f"ModelMesh's report, seed {seed}: hit rate", ours.hit_rate, at_least=0.9)
        ratio = ours.loads.total() / plain.loads.total()
        report.target("its loads, against none ahead", ratio, at_most=1.2)


def ahead_at_random():
    cases = (
        (Recipe(20_000, 20, 0.05, models=3000), placement.REPORTED),
        (Recipe(6000, 5, 0.05, models=60), Fleet(4, 1, 6, load_time=0.5)),
        (Recipe(6000, 0.5, 0.05, models=12), Fleet(1, 4, 4, load_time=2)),
    )
    worst = {"mean": 0.0, "p90": 0.0, "p99": 0.0}
    for recipe, fleet in cases:
        for pattern, seed in ((p, s) for p in ("uniform", "zipf") for s in range(5)):
            workload = make_up(replace(recipe, pattern=pattern), seed)
            both = (
                simulate("snakeline", workload, fleet, 1),
                _without_loading_ahead(workload, fleet),
            )
            ours, plain = ((o.mean_wait, o.percentile(0.9), o.percentile(0.99)) for o in both)
            worst = {k: max(worst[k], a / b) for k, a, b in zip(worst, ours, plain, strict=True)}
    for name, ratio in worst.items():
        report.target(f"worst {name} wait, against none ahead", ratio, at_most=1.05)
