"""Healthy workers with heavy-tailed work and bursts of bad input, in simulation."""

from collections import Counter
from itertools import product
from math import inf
from statistics import fmean

from benchmarks.report import table, target
from snakeline.core.reasons import OK, Result
from tests.support.sickness import Ward, traffic

REQUESTS = 40_000  # Of each of the 35 runs.
# Workers, how many calls each runs, its stated slots, the load, a call's mean time, and the time
# after which callers cancel.
POOLS = [(2, 1, 1, 0.5, 1, inf), (4, 1, 1, 0.9, 0.1, inf), (4, 1, None, 0.7, 1, inf)]
POOLS += [(4, 8, None, 0.7, 5, inf), (16, 2, 2, 0.8, 0.5, inf), (3, 32, 32, 0.02, 1, 8)]
POOLS += [(4, 64, 64, 0.7, 10, inf)]
# A burst's mean length, and the share of its requests that are bad.
BURSTS = [(1, 1), (5, 1), (30, 1), (30, 0.5), (10, 0.25)]


def _unjudged(lease):
    return OK if lease.ticket.owner.call.about.status == 200 else Result.INCONCLUSIVE


def _mean_latency(ward):
    return fmean(each.latency for each in ward.records if each.call.about.status == 200)


def _in_words(workers, width, slots, load, mean, patience):
    words = f"{workers} workers of {width}, slots {slots or 'learned'}, load {load}"
    return f"{words}, calls of {mean} s" + (f", cancelled at {patience} s" * (patience < inf))


def healthy_workers(first_seed=0):
    totals, slowdowns = {pool: Counter() for pool in POOLS}, {pool: [] for pool in POOLS}
    for seed, (pool, burst) in enumerate(product(POOLS, BURSTS), first_seed):
        workers, width, slots, load, mean, patience = pool
        calls = list(traffic(REQUESTS, load * workers * width / mean, mean, seed, *burst))
        judged, plain = (Ward(workers, width, slots, patience=patience) for _ in range(2))
        plain.rig.result_of = _unjudged
        slowdowns[pool].append(_mean_latency(judged.run(calls)) / _mean_latency(plain.run(calls)))
        totals[pool].update(
            requests=len(calls),
            bad=sum(each.about.status != 200 for each in calls),
            ejections=len(judged.ejections),
            replacements=len(judged.replacements),
        )
    rows = [
        [
            _in_words(*pool),
            f"{total['requests']:,}",
            f"{total['bad'] / total['requests']:.1%}",
            total["ejections"],
            total["replacements"],
            f"{max(slowdowns[pool]):.2f}",
        ]
        for pool, total in totals.items()
    ]
    table(["Pool", "Requests", "Bad", "Ejections", "Restarts", "Worst latency ratio"], rows)
    target("False ejections", sum(total["ejections"] for total in totals.values()), at_most=0)
