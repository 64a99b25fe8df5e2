"""The learning policies on virtual time, with the scheduler that serves."""

import csv
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import datetime
from functools import partial
from statistics import fmean, median

from benchmarks import traces
from benchmarks.report import table, target
from snakeline.core.costs import kind_of
from snakeline.core.need import GUESSED_SLOTS, Hints
from snakeline.lab.workload import lengths
from tests.support.machines import KINDS, Sharer, Threads
from tests.support.rig import (
    PATIENT,
    Call,
    Rig,
    percentile,
    poisson,
    throughput,
    uneven,
    unteaching,
)

WORK, SEEDS, CALLS = 0.1, 20, 20_000
SHORT_FIRST = replace(PATIENT, short_first=True)
FIRST_CALLS = 600
SIZES = ("fixed", "lognormal", "mixed")
# Each kind of worker, and the fixed counts among which its best lies.
_FLEETS = {
    "serial": (KINDS["serial"], (1, 2)),
    "4 threads": (KINDS["threads"], (4, 5)),
    "8 threads": (lambda: Threads(8), (8, 10)),
    "batches of 16": (KINDS["batches"], (16, 32, 48)),
    "sharing 2 cores": (KINDS["cpu-sharing"], (2, 3, 4)),
    "sharing 4 cores": (lambda: Sharer(10**6, lambda n: max(n / 4, 1)), (4, 5, 8)),
    "continuous batching": (KINDS["continuous"], (24, 32, 48)),
}


def _p99(records):
    return percentile((record.latency for record in records), 0.99)


def _mean(records):
    return fmean(record.latency for record in records)


def _one_seed(name, sizes, seed):
    make, counts = _FLEETS[name]
    rate = 0.85 * 4 * make().capacity / WORK
    calls = poisson(uneven(lengths(sizes, WORK, FIRST_CALLS, seed), seed), rate, seed)
    rig = Rig([make() for _ in range(4)])
    own = _mean(rig.run(calls))
    fixed = [Rig([make() for _ in range(4)], n) for n in (*counts, GUESSED_SLOTS)]
    best = min(_mean(each.run(unteaching(calls))) for each in fixed)

    # At 85% load everything is served in the end, so throughput is measured in a burst after it.
    burst = [Call(0, work) for work in uneven(lengths(sizes, WORK, 4000, -seed), seed)]
    most = max(_rate_in(each, unteaching(burst)) for each in fixed[:-1])
    return own / best, _rate_in(rig, burst) / most


def _rate_in(rig, burst):
    start, records = rig.now, rig.run(burst)
    return throughput(records, start, percentile((record.ended for record in records), 0.9))


def auto_slots():
    """Learned slots against the best fixed count, over the first calls at 85% load.

    The learner's thresholds were tuned on these workers and seeds. Other seeds can do worse with
    mixed sizes on workers that batch, because a long call runs in a batch of its own while the
    worker is still narrow.
    """
    rows, medians, worst, rates = [], {True: [], False: []}, [], []
    with ProcessPoolExecutor() as processes:
        for name in _FLEETS:
            row, own_rates = [name], []
            for sizes in SIZES:
                runs = processes.map(partial(_one_seed, name, sizes), range(1, SEEDS + 1))
                means, throughputs = zip(*runs, strict=True)
                row.append(f"{median(means):.2f}, {max(means):.2f}")
                medians[name.startswith("batches")].append(median(means))
                worst.append(max(means))
                own_rates += throughputs
            rows.append([*row, f"{min(own_rates):.2f}"])
            rates += own_rates
    headings = [f"{sizes} sizes: median, worst" for sizes in SIZES]
    table(["Mean latency / best fixed count", *headings, "Throughput, worst"], rows)
    target("Median over the seeds, without batches", max(medians[False]), at_most=1.1)
    target("Median over the seeds, with batches", max(medians[True]), at_most=1.2)
    target("Worst seed", max(worst), at_most=1.3)
    target("Throughput against the best fixed count, worst seed", min(rates), at_least=0.95)


def _serial(count, slots, policy=PATIENT):
    return Rig([Threads(1) for _ in range(count)], slots, policy)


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
    table(
        ["Latency, as a multiple of that in order of arrival", "Best seed", "Median", "Worst seed"],
        rows,
    )


def azure():
    """A call takes 0.2 ms for each token of its prompt, and 20 ms for each that it generates."""
    rows = list(csv.DictReader(traces.lines_of("AZURE_TRACE")))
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
    table([f"Latency on {workers} slots", "Mean, s", "p99, s"], rows)
