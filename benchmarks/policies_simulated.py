"""The learning policies on virtual time, with the scheduler that serves."""

import csv
import json
import os
import random
from collections import Counter, OrderedDict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from statistics import fmean, median

from benchmarks.report import table, target
from snakeline.core.costs import kind_of
from snakeline.core.need import GUESSED_SLOTS, Hints
from snakeline.inference.prompts import prompt_keys
from snakeline.lab.workload import lengths
from tests.support.machines import KINDS, Sharer, Threads
from tests.support.rig import PATIENT, Call, Rig, percentile, poisson, throughput, unteaching

WORK, SEEDS, CALLS = 0.1, 20, 20_000
SHORT_FIRST = replace(PATIENT, short_first=True)
# Each kind of worker, and the fixed counts among which its best lies.
_FLEETS = {
    "serial": (KINDS["serial"], (1, 2)),
    "4 threads": (KINDS["threads"], (4, 5)),
    "batches of 16": (KINDS["batches"], (32, 48)),
    "sharing 2 cores": (KINDS["cpu-sharing"], (2, 3)),
    "continuous batching": (KINDS["continuous"], (32, 48)),
    "sharing 4 cores": (lambda: Sharer(10**6, lambda n: max(n / 4, 1)), (4, 5)),
    "slowing by 30% a call": (lambda: Sharer(32, lambda n: 0.7 + 0.3 * n), (16, 32)),
}
_WITH_TARGETS = list(_FLEETS)[:5]


def _p99(records):
    return percentile((record.latency for record in records), 0.99)


def _mean(records):
    return fmean(record.latency for record in records)


def _one_seed(name, seed):
    make, counts = _FLEETS[name]
    rate = 0.85 * 4 * make().capacity / WORK
    calls = poisson(lengths("lognormal", WORK, CALLS, seed), rate, seed)
    rig = Rig([make() for _ in range(4)])
    auto = rig.run(calls)
    fixed = [
        Rig([make() for _ in range(4)], n).run(unteaching(calls)) for n in (*counts, GUESSED_SLOTS)
    ]
    half = CALLS // 2

    # At 85% load everything is served in the end, so throughput is measured in a burst after it.
    burst = [Call(0, work) for work in lengths("lognormal", WORK, 4000, -seed)]
    rigs = (rig, *(Rig([make() for _ in range(4)], n) for n in counts))
    own, *others = (_rate_in(each, burst if each is rig else unteaching(burst)) for each in rigs)
    best = min(_p99(each[half:]) for each in fixed)
    return _p99(auto[half:]) / best, own / max(others), _p99(auto) / _p99(fixed[-1])


def _rate_in(rig, burst):
    start, records = rig.now, rig.run(burst)
    return throughput(records, start, percentile((record.ended for record in records), 0.9))


def auto_slots():
    rows, results = [], {}
    with ProcessPoolExecutor() as processes:
        for name in _FLEETS:
            runs = processes.map(_one_seed, [name] * SEEDS, range(1, SEEDS + 1))
            p99s, rates, against = results[name] = list(zip(*runs, strict=True))
            within = f"{sum(each <= 1.1 for each in p99s)} of {SEEDS}"
            figures = (median(p99s), max(p99s), min(rates), median(against), max(against))
            rows.append([name, within, *(f"{each:.2f}" for each in figures)])
    headings = ["p99 within 1.1", "p99 / best fixed, median", "worst", "Throughput, worst"]
    table(["Workers", *headings, "p99 / least connections, median", "worst"], rows)
    p99s, rates, against = zip(*(results[name] for name in _WITH_TARGETS), strict=True)
    target("p99 against the best fixed count, worst seed", max(map(max, p99s)), at_most=1.1)
    target("Throughput against it, worst seed", min(map(min, rates)), at_least=0.95)
    target("p99 against least connections, worst seed", max(map(max, against)), at_most=1.1)


def changing_capacity():
    ratios = [[], [], []]
    for seed in range(1, SEEDS + 1):
        chance, rig = random.Random(seed), Rig([Threads(8) for _ in range(4)])
        for phase, width in enumerate((8, 4, 8)):
            works = [2 if chance.random() < 0.1 else 0.01 for _ in range(10_000)]
            best = Rig([Threads(width) for _ in range(4)], width)
            best.crowd(200, works)
            for machine in rig.machines:
                machine.width = width
            start = rig.now
            rig.crowd(200, works)
            ratios[phase].append(best.now / (rig.now - start))
    for name, each in zip(("8 threads", "then 4", "then 8 again"), ratios, strict=True):
        target(f"{name} (median {median(each):.2f}), worst seed", min(each), at_least=0.9)


def overload():
    rows = []
    for sizes, deadline in (("fixed", 10), ("lognormal", 10), ("lognormal", 3)):
        calls = poisson(lengths(sizes, WORK, 40_000, 1), 8 / WORK, 1, timeout=deadline * WORK)
        capacity = 4 * calls[-1].arrival / fmean(call.work for call in calls)
        runs = ((1, calls), (None, calls), (1, unteaching(calls)))
        shares = [
            sum(r.latency <= deadline * WORK for r in _serial(4, slots).run(each)) / capacity
            for slots, each in runs
        ]
        rows.append([f"{sizes}, deadline of {deadline} calls", *(f"{s:.2f}" for s in shares)])
    table(["In time, of capacity", "`--slots 1`", "`auto`", "Dropping only the expired"], rows)

    rows = []
    for sizes in ("fixed", "lognormal"):
        flood = poisson(lengths(sizes, WORK, 40_000, 1), 8 / WORK, 1, hints=Hints(tenant="flood"))
        light = poisson(lengths(sizes, WORK, 1000, 2), 0.2 / WORK, 2, hints=Hints(tenant="light"))
        row = [sizes]
        for slots in (1, None):
            records = _serial(4, slots).run(sorted(flood + light))[len(flood) // 2 :]
            waits = (r.latency - r.call.work for r in records if r.call.hints.tenant == "light")
            row.append(f"{percentile(waits, 0.99) / WORK:.1f}")
        rows.append(row)
    table(["The light tenant's p99 wait, in calls", "`--slots 1`", "`auto`"], rows)


def _serial(count, slots, policy=PATIENT):
    return Rig([Threads(1) for _ in range(count)], slots, policy)


def _trace(variable):
    if variable not in os.environ:
        print(f"Not run: set {variable} to the trace's path.")
        return None
    return Path(os.environ[variable]).read_text(encoding="utf-8").splitlines()


def short_first():
    means, p99s = [], []
    for seed in range(1, SEEDS + 1):
        calls = poisson(lengths("mixed", WORK, CALLS, seed), 0.9 * 4 / WORK, seed)
        calls = [call._replace(kind=int(call.work > WORK)) for call in calls]
        plain, own = (_serial(4, 1, policy).run(calls) for policy in (PATIENT, SHORT_FIRST))
        means.append(_mean(own) / _mean(plain))
        p99s.append(_p99(own) / _p99(plain))
    rows = [
        [name, *(f"{pick(each):.2f}" for pick in (min, median, max))]
        for name, each in (("Mean", means), ("p99", p99s))
    ]
    table(["Against order of arrival", "Best seed", "Median", "Worst"], rows)


def azure():
    """A call takes 0.2 ms for each token of its prompt, and 20 ms for each that it generates."""
    if not (lines := _trace("AZURE_TRACE")):
        return
    rows = list(csv.DictReader(lines))
    times = [datetime.fromisoformat(row["TIMESTAMP"][:26]).timestamp() for row in rows]
    prompts, outputs = ([int(row[key]) for row in rows] for key in list(rows[0])[1:])
    works = [0.0002 * given + 0.02 * made for given, made in zip(prompts, outputs, strict=True)]
    workers = round(sum(works) / (times[-1] - times[0]) / 0.9)
    calls = [
        Call(time - times[0], work, kind_of("chat", 4 * prompt, 0))
        for time, work, prompt in zip(times, works, prompts, strict=True)
    ]
    stated = [
        call._replace(hints=Hints(cost=n or 1)) for call, n in zip(calls, outputs, strict=True)
    ]
    runs = {
        "In order of arrival": _serial(workers, 1).run(unteaching(calls)),
        "`short-first`, by body size": _serial(workers, 1, SHORT_FIRST).run(calls),
        "`short-first`, told the output's length": _serial(workers, 1, SHORT_FIRST).run(stated),
    }
    rows = [[name, f"{_mean(run):.1f}", f"{_p99(run):.1f}"] for name, run in runs.items()]
    table([f"Latency on {workers} slots, s", "Mean", "p99"], rows)


class _Caches:
    def __init__(self, count, blocks):
        self._caches = [OrderedDict() for _ in range(count)]
        self._blocks = blocks
        self.hits = 0

    def missing(self, worker, blocks):
        """How many blocks must be computed. Only a whole beginning is of use."""
        cache = self._caches[worker]
        known = next((n for n, block in enumerate(blocks) if block not in cache), len(blocks))
        for block in reversed(blocks):  # So that a prompt is evicted from its end.
            cache[block] = None
            cache.move_to_end(block)
        while len(cache) > self._blocks:
            cache.popitem(last=False)
        self.hits += known
        return len(blocks) - known


def mooncake():
    """Each block becomes 2,048 characters of a raw prompt, and takes 50 ms if it is not cached."""
    if not (lines := _trace("MOONCAKE_TRACE")):
        return
    requests = list(map(json.loads, lines))
    blocks = [request["hash_ids"] for request in requests]
    calls = [
        Call(
            request["timestamp"] / 1000, 0.02 * request["output_length"], about=request["hash_ids"]
        )
        for request in requests
    ]
    prompts = ("".join(f"{block:<2048}" for block in each) for each in blocks)
    keyed = [
        call._replace(hints=call.hints._replace(keys=prompt_keys(b"", {"prompt": prompt})))
        for call, prompt in zip(calls, prompts, strict=True)
    ]
    total, shared = sum(map(len, blocks)), _Caches(1, 8 * 4000)
    for each in blocks:
        shared.missing(0, each)

    def run(calls, slots):
        caches = _Caches(8, 4000)

        def work_of(record):
            return record.call.work + 0.05 * caches.missing(record.worker, record.call.about)

        records = Rig([KINDS["continuous"]() for _ in range(8)], slots, work_of=work_of).run(calls)
        busiest = max(Counter(record.worker for record in records).values()) * 8 / len(records)
        return caches.hits / total, busiest, _mean(records), _p99(records)

    runs = {
        "`--affinity prefix`": run(keyed, None),
        "The same with `--slots 5`": run(keyed, 5),
        "Least loaded": run(calls, None),
    }
    rows = [[name, *(f"{each:.2f}" for each in figures)] for name, figures in runs.items()]
    rows.append(["One shared cache", f"{shared.hits / total:.2f}", "", "", ""])
    table(["", "Hit rate", "Busiest / mean", "Mean latency, s", "p99"], rows)
    hit_rate, busiest, *_ = runs["`--affinity prefix`"]
    target("Hit rate against one shared cache", hit_rate * total / shared.hits, at_least=0.9)
    target("Busiest worker", busiest, at_most=1.15)
