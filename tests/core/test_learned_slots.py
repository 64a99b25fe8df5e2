"""`--slots auto`, on virtual time, before workers whose capacity only the test knows."""

import random
from copy import deepcopy
from dataclasses import replace
from math import inf

import pytest

from snakeline.core.blocks import DOWN
from snakeline.core.costs import kind_of
from snakeline.core.need import GUESSED_SLOTS, Need
from snakeline.core.reasons import Result
from snakeline.core.state import Ticket
from snakeline.lab.workload import LENGTHS, lengths
from tests.support.invariants import violations
from tests.support.machines import KINDS, Batcher, Sharer, Threads, TwoResources
from tests.support.rig import PATIENT, Call, Rig, percentile, poisson, throughput, unteaching

WORK = 0.1


def at_load(machines, load, count, seed=1, sizes="lognormal"):
    rate = load * sum(machine.capacity for machine in machines) / WORK
    return poisson(lengths(sizes, WORK, count, seed), rate, seed)


def four(make):
    return [make() for _ in range(4)]


def limit_of(rig):
    return rig.scheduler.learned.learner.limit


def p99(records):
    return percentile((record.latency for record in records), 0.99)


@pytest.mark.parametrize(
    ("kind", "least", "most"),
    [
        ("serial", 1, 1),
        ("threads", 4, 4),
        ("cpu-sharing", 2, 3),
        ("batches", 32, GUESSED_SLOTS),
        ("continuous", 32, GUESSED_SLOTS),
    ],
)
def test_it_finds_the_capacity_or_errs_high_and_never_loses_to_least_connections(kind, least, most):
    rig = Rig(four(KINDS[kind]))
    calls = at_load(rig.machines, 0.85, 8000)
    learned = p99(rig.run(calls))
    assert least <= limit_of(rig) <= most
    assert learned <= 1.1 * p99(Rig(four(KINDS[kind]), GUESSED_SLOTS).run(unteaching(calls)))


@pytest.mark.parametrize("sizes", ["fixed", "lognormal", "mixed"])
def test_workers_with_room_to_spare_are_never_limited(sizes):
    rig = Rig(four(lambda: Threads(1000)))
    records = rig.run(poisson(lengths(sizes, WORK, 4000, 1), 800, 1))
    assert limit_of(rig) == GUESSED_SLOTS
    assert all(record.started == record.call.arrival for record in records)


def test_it_learns_from_bursts_alone():
    rig = Rig(four(lambda: Threads(2)))
    for burst in range(5):
        rig.run([Call(1, work) for work in lengths("lognormal", WORK, 60, burst)])
    assert limit_of(rig) == 2


def test_it_learns_under_callers_who_never_let_up_and_follows_a_change_of_capacity():
    rig, chance = Rig(four(lambda: Threads(8))), random.Random(1)
    for width in (8, 4, 8):
        for machine in rig.machines:
            machine.width = width
        works = [2 if chance.random() < 0.1 else 0.01 for _ in range(6000)]
        start = rig.now
        rig.crowd(200, works)
        assert sum(works) / (rig.now - start) > 0.88 * 4 * width
        assert width <= limit_of(rig) < GUESSED_SLOTS


@pytest.mark.parametrize("better", [lambda: Batcher(16), lambda: Threads(16), KINDS["continuous"]])
def test_a_limit_that_has_become_too_low_is_lifted_as_the_queue_grows(better):
    rig = Rig(four(KINDS["serial"]))
    rig.run(at_load(rig.machines, 0.85, 2000))
    assert limit_of(rig) == 1
    rig.machines = four(better)
    records = rig.run(at_load(rig.machines, 0.85, 4000))
    assert p99(records[2000:]) < 20 * WORK


def test_a_limit_is_lifted_when_nothing_ends_any_more():
    rig = Rig([Threads(1)])
    rig.run(at_load(rig.machines, 0.85, 1500))
    assert limit_of(rig) == 1
    rig.machines = [Threads(100)]
    streams = rig.run([Call(n, 3600) for n in range(1, 40)])
    assert max(record.started - record.call.arrival for record in streams) < 30


def test_a_limit_outlasts_a_wait_for_workers_to_start():
    rig = Rig([Threads(1)])
    rig.run(at_load(rig.machines, 0.85, 1500))
    rig.scheduler.set_block(rig.workers[0], DOWN, True, rig.now)
    rig.run([Call(n, WORK) for n in range(100)], to_the_end=False)
    assert limit_of(rig) == 1


def test_a_trial_of_fewer_slots_ends_when_nothing_else_does():
    rig = Rig([Threads(1)])
    while rig.workers[0].slots == GUESSED_SLOTS:
        rig.crowd(8, [WORK])
    assert limit_of(rig) == GUESSED_SLOTS
    rig.run([])
    rig.machines = [Threads(100)]
    _, late = rig.run([Call(3600, 3600), Call(3601, WORK)])
    assert late.latency < 30


def test_a_worker_that_slows_little_by_little_keeps_its_throughput():
    def fleet():
        return four(lambda: Sharer(32, lambda running: 1 + 0.3 * (running - 1)))

    calls = at_load(fleet(), 1.2, 6000)
    end = calls[-1].arrival
    best = throughput(Rig(fleet(), 32).run(calls), 0, end)
    assert throughput(Rig(fleet()).run(calls), 0, end) > 0.95 * best


def test_calls_so_short_that_a_round_trip_matters_get_one_slot_more():
    rig = Rig(four(lambda: Threads(1, speed=12)))
    rig.run(at_load(rig.machines, 0.85, 2000))
    assert limit_of(rig) == 2


def test_very_quick_calls_are_left_alone_until_they_turn_slow():
    rig = Rig(four(lambda: Threads(1, speed=200)))
    rig.run(at_load(rig.machines, 0.85, 2000))
    assert limit_of(rig) == GUESSED_SLOTS
    rig.machines = four(KINDS["serial"])
    rig.run(at_load(rig.machines, 0.85, 2000))
    assert limit_of(rig) == 1


def test_a_worker_that_sheds_what_is_beyond_its_room_is_soon_sent_no_more():
    rig = Rig(four(lambda: Threads(3)), sheds=lambda lease: len(lease.worker.leases) > 3)
    records = rig.run(at_load(rig.machines, 0.9, 10_000))
    assert sum(record.ended == inf for record in records) < 100


@pytest.mark.parametrize("cause", ["a moment's outage", "one caller's quota"])
def test_refusals_that_have_nothing_to_do_with_concurrency_hold_nothing_up(cause):
    chance = random.Random(1)

    def sheds(lease):
        return chance.random() < 0.3 if "quota" in cause else 1 < lease.started < 1.5

    records = Rig([Threads(1000)], sheds=sheds).run([Call(0, 70), *poisson([3] * 1000, 8, 1)])
    assert max(r.started - r.call.arrival for r in records if r.ended < inf) < 1.5


@pytest.mark.parametrize(("work", "share"), [(1, 0.06), (0.01, 0.25)], ids=["slow", "quick"])
def test_a_route_that_needs_no_turn_is_not_made_to_wait_for_one(work, share):
    def fleet():
        return [TwoResources(lambda each: each == work) for _ in range(2)]

    chance, rig = random.Random(1), Rig(fleet())
    rig.run(poisson([0.04] * 1000, 35, 1))
    assert limit_of(rig) == 1
    other = {"work": work, "kind": kind_of("other", 0, 0)}
    calls = poisson([0.04] * 6000, 35 / (1 - share), 2)
    calls = [call._replace(**other) if chance.random() < share else call for call in calls]
    plain = Rig(fleet(), GUESSED_SLOTS).run(unteaching(calls))
    assert p99(rig.run(calls)[1000:]) < 1.1 * p99(plain[1000:])
    assert limit_of(rig) > 3


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("load", [1.2, 2])
def test_an_overload_from_the_first_moment_is_soon_learned_from(width, load):
    calls = poisson([WORK] * 3000, load * 2 * width / WORK, 1, timeout=10 * WORK)
    later = Rig([Threads(width), Threads(width)]).run(calls)[1000:]
    assert sum(record.latency <= 10 * WORK for record in later) > 0.9 * len(later) / load


@pytest.mark.parametrize("seed", range(6))
def test_whatever_changes_every_request_is_served_and_the_books_balance(seed):
    chance = random.Random(seed)
    count = chance.choice([1, 2, 5])
    policy = replace(PATIENT, queue_timeout=1e6)
    rig = Rig([Threads(1)] * count, policy=policy, sheds=lambda lease: lease.level > room)
    for phase in range(8):
        room = chance.choice([inf, inf, inf, 3])
        rig.machines = [chance.choice(list(KINDS.values()))() for _ in range(count)]
        if chance.random() < 0.7:
            rig.machines = [deepcopy(rig.machines[0]) for _ in range(count)]
        sizes, size = chance.choice(LENGTHS), chance.choice([30, 300, 900])
        if chance.random() < 0.5:
            records = rig.crowd(chance.choice([1, 8, 300]), lengths(sizes, WORK, size, phase))
        else:
            calls = at_load(rig.machines, chance.choice([0.3, 0.9, 3]), size, phase, sizes)
            records = rig.run(calls, to_the_end=False)
        assert not list(violations(rig.scheduler))
        rig.run([])
        assert room < inf or all(record.ended < inf for record in records)


@pytest.mark.parametrize(("result", "while_open"), [(Result.INCONCLUSIVE, 1), (Result.OK, 256)])
def test_only_a_sequence_that_its_worker_took_lifts_the_limit_and_only_while_it_lasts(
    result, while_open
):
    rig = Rig([Threads(1) for _ in range(4)])
    rig.run(poisson(lengths("lognormal", WORK, 3000, 1), 30, 1))
    scheduler, parent, now = rig.scheduler, Ticket(), rig.now
    assert [worker.slots for worker in rig.workers] == [1] * 4
    scheduler.submit(parent, now)
    worker = parent.lease.worker
    scheduler.set_capacity(worker, {"step": 1}, now)
    step = Ticket(need=Need((("step", 1),), follow_up=True))
    step.parent = parent
    scheduler.submit(step, now)
    scheduler.settle(now)
    scheduler.finish(step.lease, result, now)
    scheduler.settle(now)
    assert sorted(each.slots for each in rig.workers) == [1, 1, 1, while_open]
    scheduler.finish(parent.lease, Result.INCONCLUSIVE, now)
    scheduler.settle(now)
    assert [worker.slots for worker in rig.workers] == [1] * 4
