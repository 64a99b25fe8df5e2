"""The autoscaler's decisions, on made-up time."""

import itertools
import random

import pytest

from snakeline.core.scaling import Autoscaler, Load, Rule

RULE = Rule(fewest=0, most=10, long_wait=4, down_after=60)


class Bench:
    def __init__(self, workers, rule=RULE):
        self.autoscaler, self.workers, self.now = Autoscaler(rule), workers, 0.0

    def run(self, seconds, work=0, per_worker=1, **more):
        for _ in range(round(seconds * 10)):
            self.now += 0.1
            load = Load(work, per_worker, **more)
            self.workers = self.autoscaler.decide(self.workers, load, self.now)
        return self.workers


def test_the_first_worker_comes_at_once_and_more_for_work_that_lasts():
    bench = Bench(0)
    assert bench.run(0.1, work=9, per_worker=2) == 1
    assert bench.run(1, work=9, per_worker=2, starting=1) == 1
    assert bench.run(1.5, work=9, per_worker=2, starting=1) == 5
    assert bench.run(5, work=500) == 10


def test_a_short_burst_adds_nothing():
    bench = Bench(2)
    for _ in range(20):
        assert bench.run(1.5, work=50) == bench.run(0.5, work=2) == 2


def test_workers_that_are_starting_are_counted():
    assert Bench(3).run(300, work=3, longest_wait=100, starting=3) == 3


def test_a_long_wait_adds_one_worker_at_a_time():
    bench = Bench(1)
    assert bench.run(0.1, work=2, per_worker=10, longest_wait=5) == 2
    assert bench.run(30, work=2, per_worker=10, longest_wait=5, starting=1) == 2
    assert bench.run(3.5, work=2, per_worker=10, longest_wait=5) == 2
    assert bench.run(1, work=2, per_worker=10, longest_wait=5) == 3


def test_it_scales_down_to_what_the_last_period_needed():
    bench = Bench(5)
    assert bench.run(59, work=2) == 5
    assert bench.run(2, work=2) == 2
    assert bench.run(120, in_use=True) == 1
    assert bench.run(59) == 1
    assert bench.run(2) == 0
    assert Bench(5, RULE._replace(fewest=2)).run(200) == 2


def test_work_of_low_priority_keeps_workers_and_adds_none():
    assert Bench(2).run(200, patient_work=50) == 2
    assert Bench(0).run(200, patient_work=50) == 0


def test_a_first_worker_is_let_finish_loading():
    assert Bench(1).run(600, starting=1) == 1


@pytest.mark.parametrize("seed", range(5))
def test_it_does_not_flap_under_steady_random_load(seed):
    """An hour of 2 s calls that keep three workers busy, on workers that take 20 s to start."""
    generator, autoscaler = random.Random(seed), Autoscaler(RULE)
    ready_at, waiting, running, changes = [0.0], [], [], []
    for now in (step / 10 for step in range(36_000)):
        waiting += [now] * (generator.random() < 0.15)
        running = [end for end in running if end > now]
        ready = sum(each <= now for each in ready_at)
        while waiting and len(running) < ready:
            waiting.pop(0)
            running.append(now + generator.expovariate(0.5))
        wait = now - waiting[0] if waiting else 0
        load = Load(len(waiting) + len(running), 1, wait, len(ready_at) - ready)
        wanted = autoscaler.decide(len(ready_at), load, now)
        if wanted != len(ready_at):
            changes.append((now, wanted - len(ready_at)))
            ready_at = (ready_at + [now + 20] * wanted)[:wanted]
        assert now < 120 or (wanted >= 3 and wait < 30)
    for (then, earlier), (now, later) in itertools.pairwise(changes):
        assert not earlier > 0 > later or now - then >= RULE.down_after
    assert sum(change > 0 for _, change in changes) <= 25
