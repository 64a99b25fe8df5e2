"""`--slots auto`, on virtual time, before workers whose capacity only the test knows."""

import random
from collections import Counter
from copy import deepcopy
from dataclasses import replace
from itertools import takewhile
from math import inf
from statistics import fmean, median

import pytest

from snakeline.core.blocks import DOWN
from snakeline.core.costs import kind_of
from snakeline.core.need import CALLS, GUESSED_SLOTS, Need
from snakeline.core.reasons import Result
from snakeline.core.slot_count import WIDE, Basis, Count
from snakeline.core.state import Ticket, Worker
from snakeline.lab.workload import LENGTHS, lengths
from tests.support.invariants import violations
from tests.support.machines import KINDS, Batcher, BlockedLoop, Noisy, Sharer, Threads, TwoResources
from tests.support.rig import (
    PATIENT,
    Call,
    Rig,
    most_at_once,
    percentile,
    poisson,
    throughput,
    uneven,
    unteaching,
)

WORK = 0.1
SIZES = ["fixed", "lognormal", "mixed"]
REMEMBERED_SERIAL = Count(1, Basis.REMEMBERED, True)


def works(count, sizes="fixed", seed=1, mean=WORK):
    return uneven(lengths(sizes, mean, count, seed), seed)


def at_load(machines, load, count, seed=1, sizes="lognormal"):
    rate = load * sum(machine.capacity for machine in machines) / WORK
    return poisson(works(count, sizes, seed), rate, seed)


def burst(seconds, at=0.0, **fields):
    return [Call(at + 0.0003 * number, work, **fields) for number, work in enumerate(seconds)]


def four(make):
    return [make() for _ in range(4)]


def counts(rig):
    return [worker.learned[CALLS].slots for worker in rig.workers]


def mean(records):
    return fmean(record.latency for record in records)


def p99(records):
    return percentile((record.latency for record in records), 0.99)


def taught_serial(count=4, **options):
    rig = Rig([Threads(1) for _ in range(count)], **options)
    rig.crowd(4 * count, works(100 * count))
    rig.run([])
    assert all(worker.learned[CALLS] == Count(1, Basis.ANSWERS, True) for worker in rig.workers)
    return rig


# Finding the count


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize(
    ("kind", "best"),
    [("serial", 1), ("threads", 4), ("cpu-sharing", 2), ("batches", 32), ("continuous", 32)],
)
def test_the_first_calls_fare_nearly_as_well_as_with_the_right_count(kind, best, sizes):
    calls = at_load(four(KINDS[kind]), 0.85, 600, sizes=sizes)
    tuned = mean(Rig(four(KINDS[kind]), best).run(unteaching(calls)))
    assert mean(Rig(four(KINDS[kind])).run(calls)) < 1.25 * tuned


@pytest.mark.parametrize("sizes", ["fixed", "mixed"])
@pytest.mark.parametrize("threads", [1, 2, 4, 8, 12, 50])
def test_threads_are_counted_exactly_within_tens_of_answers(threads, sizes):
    rig = Rig([Threads(threads)])
    callers = 3 * threads + 10
    rig.crowd(callers, works(callers + 30 + 4 * threads, sizes))
    assert rig.workers[0].learned[CALLS] == Count(threads, Basis.ANSWERS, True)


def test_a_worker_that_makes_batches_is_not_taken_for_a_serial_one():
    rig = Rig([Batcher(16)])
    rig.crowd(80, works(200))
    assert rig.workers[0].learned[CALLS] == Count(32, Basis.BATCHES, True)
    rig.crowd(80, works(2000))
    assert counts(rig) == [32]


@pytest.mark.parametrize("seed", [9, 13])
def test_batches_of_uneven_calls_are_not_later_taken_for_a_serial_workers_answers(seed):
    rig = Rig(four(KINDS["batches"]))
    rig.run(at_load(rig.machines, 0.85, 600, seed))
    rig.run(Call(0, work) for work in works(2000, "lognormal", -seed))
    assert min(counts(rig)) >= 32


def test_a_serial_worker_that_sends_its_answers_in_bunches_gets_one_slot():
    class Blocked(Batcher):
        PER_ITEM = 1

    rig = Rig([Blocked(100), Blocked(100)])
    for _ in range(4):
        rig.crowd(8, works(24))
        rig.run([])
    assert counts(rig) == [1, 1]


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize(("before", "after"), [(2, 1), (5, 4)], ids=["bare", "with middleware"])
def test_a_blocked_event_loop_gets_one_slot_however_uneven_its_calls(before, after, sizes):
    found = []
    for seed in range(1, 5):
        rig = Rig([BlockedLoop(before, after), BlockedLoop(before, after)])
        rig.crowd(32, works(600, sizes, seed))
        found += counts(rig)
    assert found.count(1) >= 6, found


@pytest.mark.parametrize("seed", range(4))
def test_a_blocked_event_loop_that_answers_in_pairs_does_not_pass_for_two_threads(seed):
    loops = [Noisy(BlockedLoop(2, 4), 3 * seed + number, stall=0.006) for number in range(2)]
    rig = Rig(loops, first=Count(2, Basis.ANSWERS, True))
    for turn in range(15):
        rig.crowd(8, works(24, seed=100 * seed + turn))
        rig.run([])
    assert counts(rig) == [1, 1]


def test_batches_that_gain_only_a_little_keep_their_throughput():
    class Weak(Batcher):
        PER_ITEM = 0.5

    def fleet():
        return [Weak(8), Weak(8)]

    calls = at_load(fleet(), 0.8, 2000, sizes="fixed")
    assert mean(Rig(fleet()).run(calls)) < 1.15 * mean(Rig(fleet(), 16).run(unteaching(calls)))


def timed_alone():
    rig = Rig([BlockedLoop(5, 4)])
    (learner,) = rig.scheduler.learned.learners[rig.workers[0]]
    unsent = iter(works(1000, "lognormal"))
    rig.crowd(
        16, takewhile(lambda _: not (learner.before_timing and learner.count.is_sure), unsent)
    )
    rig.run([])
    assert learner.before_timing and counts(rig) == [1]
    return rig


@pytest.mark.parametrize("sizes", SIZES)
def test_a_worker_that_was_timed_alone_is_widened_when_its_calls_stop_blocking(sizes):
    rig = timed_alone()
    rig.machines = [Threads(1000)]
    rig.crowd(16, works(300, sizes, seed=2))
    assert counts(rig)[0] >= 16


def test_a_worker_that_was_timed_alone_gets_its_slots_back_when_the_queue_outgrows_it():
    rig = timed_alone()
    rig.machines = [Batcher(16)]
    assert p99(rig.run(at_load(rig.machines, 0.5, 1500))[500:]) < 10 * WORK


def test_a_few_callers_are_enough_to_show_batches():
    rig = Rig([Batcher(16)])
    rig.crowd(4, works(20))
    assert counts(rig)[0] >= 4


@pytest.mark.parametrize(
    ("make", "callers", "least", "most"),
    [
        (lambda: Threads(1), 12, 1, 1),
        (lambda: Threads(8), 40, 8, 9),
        (lambda: Threads(40), 120, 39, 44),
        (lambda: Batcher(16), 100, 30, 40),
    ],
)
def test_stalls_and_reordering_on_the_way_seldom_mislead_it(make, callers, least, most):
    found = []
    for seed in range(5):
        rig = Rig([Noisy(make(), seed)])
        rig.crowd(callers // 2, works(5 * callers))
        found += counts(rig)
    # Threads that keep in step may pass for batches, which errs high.
    assert least <= min(found) <= median(found) <= most and max(found) <= 2 * most, found


def test_a_distant_serial_worker_gets_enough_to_cover_the_round_trip():
    def rate(slots):
        rig = Rig([Noisy(Threads(1), 1, trip=0.05, stall=0)], slots)
        records = rig.crowd(8, works(600))
        return throughput(records, rig.now / 2, rig.now)

    assert rate(None) > 0.95 * rate(2) > 1.3 * rate(1)


def test_a_burst_on_a_wide_worker_takes_four_rounds():
    records = Rig([Threads(1000)]).run(burst(works(200, mean=1)))
    assert max(record.ended for record in records) < 4.3


def test_calls_at_an_even_pace_do_not_make_a_wide_worker_look_serial():
    records = Rig([Threads(1000)]).run(Call(0.05 * n, w) for n, w in enumerate(works(2000, mean=1)))
    assert all(record.started == record.call.arrival for record in records[100:])


def test_one_slow_answer_after_many_lone_ones_widens_nothing():
    rig = Rig([Threads(1)])
    rig.run(Call(number, work) for number, work in enumerate(works(50)))
    assert most_at_once(rig.run(burst([1.3 * WORK, *works(20)], at=1)), 0) <= 3


def test_short_calls_behind_a_long_one_are_not_its_batch():
    chance, rig = random.Random(1), Rig([Threads(1)])
    records = rig.crowd(10, [2 if chance.random() < 0.2 else w for w in works(400, mean=0.02)])
    assert counts(rig) == [1]
    assert most_at_once(records[20:], 0) <= 4


def test_a_worker_that_slows_little_by_little_keeps_its_throughput():
    def fleet():
        return four(lambda: Sharer(32, lambda running: 1 + 0.3 * (running - 1)))

    calls = at_load(fleet(), 1.2, 3000)
    end = calls[-1].arrival
    best = throughput(Rig(fleet(), 32).run(calls), 0, end)
    assert throughput(Rig(fleet()).run(calls), 0, end) > 0.95 * best


@pytest.mark.parametrize(("work", "share"), [(1, 0.06), (0.01, 0.25)], ids=["slow", "quick"])
def test_a_route_that_needs_no_turn_takes_none_from_the_others(work, share):
    def fleet():
        return [TwoResources(lambda each: each == work) for _ in range(2)]

    chance, rig = random.Random(1), Rig(fleet())
    rig.run(poisson([0.04] * 300, 35, 1))
    assert counts(rig) == [1, 1]
    other = {"work": work, "kind": kind_of("other", 0, 0)}
    calls = poisson([0.04] * 3000, 35 / (1 - share), 2)
    calls = [call._replace(**other) if chance.random() < share else call for call in calls]
    plain = Rig(fleet(), GUESSED_SLOTS).run(unteaching(calls))
    assert p99(rig.run(calls)[1500:]) < 1.1 * p99(plain[1500:])
    assert counts(rig) == [1, 1]


def with_a_free_route():
    """Two serial workers, which have shown that they run quick calls of other routes at once."""
    chance, rig = random.Random(1), Rig([TwoResources(lambda work: work < 0.01) for _ in range(2)])
    rig.run(
        call._replace(work=0.002, kind=kind_of(number, 0, 0)) if chance.random() < 0.3 else call
        for number, call in enumerate(poisson(works(1500), 24, 1), 1)
    )
    return rig


def test_a_call_that_needs_no_turn_does_not_wait_behind_a_backlog():
    rig = with_a_free_route()
    free = [Call(0.1 * n, 0.002, kind_of(-n, 0, 0)) for n in range(1, 11)]
    records = rig.run([*burst(works(40)), *free])
    assert not list(violations(rig.scheduler))
    assert max(record.latency for record in records[40:]) < 0.003
    assert max(most_at_once(records[:40], worker) for worker in (0, 1)) <= 3


@pytest.mark.parametrize("has_ids", [False, True])
def test_a_new_route_that_takes_turns_after_all_keeps_its_backlog_in_the_queue(has_ids):
    rig = with_a_free_route()
    calls = [Call(0, work, kind_of(("new", n * has_ids), 0, 0)) for n, work in enumerate(works(50))]
    for most in (7, 3):
        records = rig.run(calls)
        assert max(most_at_once(records, worker) for worker in (0, 1)) <= most


@pytest.mark.parametrize("first", [None, REMEMBERED_SERIAL])
@pytest.mark.parametrize("is_free", [True, False])
def test_a_quick_route_that_first_comes_in_a_backlog_is_tried_at_once(is_free, first):
    rig = Rig([TwoResources(lambda work: is_free and work < 0.01) for _ in range(2)], first=first)
    calls = poisson([0.003] * 30, 5, 1, kind=kind_of("quick", 0, 0))
    records = rig.run([*burst(works(160)), *(c._replace(arrival=c.arrival + 0.1) for c in calls)])
    passed = sum(record.latency < 2 * WORK for record in records[160:])
    assert passed >= 25 if is_free else passed <= 3
    assert counts(rig) == [1, 1]


def test_a_route_with_a_lock_of_its_own_keeps_its_backlog_in_the_queue():
    def is_other(work):
        return work > 1.5 * WORK

    chance, other = random.Random(1), {"work": 2 * WORK, "kind": kind_of("other", 0, 0)}
    rig = Rig([TwoResources(is_other, room=1) for _ in range(2)])
    calls = poisson(works(1500), 18, 1)
    rig.run(call._replace(**other) if chance.random() < 0.3 else call for call in calls)
    records = rig.run([Call(0, **other)] * 50)
    assert max(most_at_once(records, worker) for worker in (0, 1)) < 12


def test_quick_calls_with_ids_in_their_paths_do_not_make_a_serial_worker_look_wide():
    assert counts(with_a_free_route()) == [1, 1]


# Keeping the backlog in the queue


def test_workers_that_join_get_their_share_of_a_backlog():
    rig = Rig(four(KINDS["serial"]))
    for worker in rig.workers[1:]:
        rig.scheduler.set_block(worker, DOWN, True, 0)
    records = rig.run([*burst(works(23, mean=1)), Call(0.5, 1)], to_the_end=False)
    for worker in rig.workers[1:]:
        rig.scheduler.set_block(worker, DOWN, False, rig.now)
    rig.obey()
    rig.run([])
    assert list(Counter(record.worker for record in records).values()) == [6] * 4


@pytest.mark.parametrize("quick_work", [0.02, 0.0005])
@pytest.mark.parametrize(("first", "stranded"), [(None, 1), (REMEMBERED_SERIAL, 0)])
def test_quick_calls_do_not_pile_up_behind_a_long_one(first, stranded, quick_work):
    rig = Rig(four(KINDS["serial"]), first=first)
    _, *quick = rig.run([Call(0, 5), *(Call(0.1, each) for each in works(50, mean=quick_work))])
    assert sum(record.ended > 5 for record in quick) == stranded
    assert counts(rig) == [1] * 4


@pytest.mark.parametrize("sizes", SIZES)
def test_unlike_workers_each_get_their_own_count(sizes):
    rig = Rig([Threads(1), Threads(8)])
    records = rig.crowd(30, works(900, sizes))
    assert counts(rig) == [1, 8]
    assert most_at_once(records, 0) <= 2


def test_a_short_call_that_ends_just_after_a_long_one_does_not_widen_a_serial_worker():
    long, short = 0.1, 0.003
    rig = Rig([Threads(1), Threads(8)])
    records = rig.crowd(30, [long, short, short, *works(200, mean=0.02)])
    assert [record.worker for record in records[:3]] == [0, 1, 0]
    assert most_at_once(records, 0) <= 2


def test_a_burst_that_has_ended_is_not_used_to_check_for_batches():
    rig = Rig(four(KINDS["serial"]))
    records = rig.run(burst(works(44)))
    assert max(most_at_once(records, worker) for worker in range(4)) == 2


def test_a_trial_is_one_call_more_on_one_worker():
    chance, rig = random.Random(1), taught_serial()
    seconds = [100 * work if chance.random() < 0.02 else work for work in works(3000)]
    records = rig.run(poisson(seconds, 0.7 * 4 / fmean(seconds), 1))
    assert max(most_at_once(records, worker) for worker in range(4)) == 2
    assert sum(each.ended - each.started > 1.1 * each.call.work for each in records) < 90


def test_a_new_worker_starts_with_what_its_kin_have_shown_and_no_other_does():
    rig = taught_serial()
    for name, kin, expected in (("like", "", 1), ("unlike", "another program", 2)):
        rig.scheduler.add_worker(worker := Worker(name, {CALLS: GUESSED_SLOTS}), rig.now)
        rig.scheduler.learned.set_unstated(worker, {CALLS: None}, kin)
        assert worker.slots == expected


def test_a_count_outlasts_a_wait_for_workers_to_start():
    rig = taught_serial(1)
    rig.scheduler.set_block(rig.workers[0], DOWN, True, rig.now)
    rig.run([Call(n, WORK) for n in range(100)], to_the_end=False)
    assert counts(rig) == [1]


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("load", [1.2, 2])
def test_an_overload_from_the_first_moment_is_soon_learned_from(width, load):
    calls = poisson(works(1000), load * 2 * width / WORK, 1, timeout=10 * WORK)
    later = Rig([Threads(width), Threads(width)]).run(calls)[300:]
    tuned = Rig([Threads(width), Threads(width)], width).run(calls)[300:]
    in_time = [sum(each.latency <= 10 * WORK for each in run) for run in (later, tuned)]
    assert in_time[0] > 0.9 * in_time[1]


@pytest.mark.parametrize("seed", [2, 5])
def test_waits_inside_a_worker_that_was_guessed_too_wide_make_no_deadline_look_hopeless(seed):
    rig = Rig([Noisy(Threads(1), 10 * seed + number) for number in range(4)])
    wave = list(enumerate(works(1000, mean=0.02, seed=seed)))
    calls = [
        Call(0.95 * turn + n / 20000, work, timeout=1) for turn in range(6) for n, work in wave
    ]
    in_time = [each for each in rig.run(calls) if each.latency <= 1]
    assert throughput(in_time, 2, 5) > 160


# Never too low for long


@pytest.mark.parametrize("first", [None, REMEMBERED_SERIAL])
@pytest.mark.parametrize(
    ("limits", "timeout"),
    [
        ({"queue_timeout": 300}, inf),
        ({"queue_timeout": 1}, inf),
        ({"queue_limit": 10}, inf),
        ({"queue_limit": 0}, inf),
        ({}, 70),
    ],
)
def test_a_wide_worker_loses_no_call_of_a_minute(limits, timeout, first):
    rig = Rig([Threads(1000)], policy=replace(PATIENT, **limits), first=first)
    timeout *= 1 if first is None else 1.2  # A remembered ceiling is believed for a little longer.
    records = rig.run(burst(works(200, mean=60), timeout=timeout))
    assert max(record.latency for record in records) < min(timeout, 180)


@pytest.mark.parametrize("better", [lambda: Batcher(16), lambda: Threads(16), KINDS["continuous"]])
def test_a_count_that_has_become_too_low_is_raised_as_the_queue_grows(better):
    rig = taught_serial()
    rig.machines = four(better)
    assert p99(rig.run(at_load(rig.machines, 0.7, 3000))[2000:]) < 20 * WORK


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_low_count_is_not_upheld_by_calls_that_only_might_slow_each_other(seed):
    rig = Rig([KINDS["continuous"]()], first=Count(15, Basis.REMEMBERED, True))
    rig.crowd(100, works(400, "lognormal", seed))
    assert counts(rig)[0] > 26


def test_a_deadline_on_a_new_route_is_not_judged_by_the_quick_calls_of_another():
    rig = Rig([Threads(1000)])
    rig.run(Call(number, 0.02) for number in range(20))
    records = rig.run(burst([3] * 40, kind=kind_of("other", 0, 0), timeout=4))
    assert max(record.latency for record in records) < 4


def long_taught_serial(**options):
    rig = taught_serial(2, **options)
    rig.crowd(100, works(1000))
    rig.run([])
    rig.machines = [Threads(1000), Threads(1000)]
    return rig


@pytest.mark.parametrize(("timeout", "queue_timeout"), [(5, inf), (inf, 10), (inf, inf)])
def test_a_count_that_was_learned_on_one_route_loses_no_call_on_another(timeout, queue_timeout):
    rig = long_taught_serial()
    rig.scheduler.policy = replace(PATIENT, queue_timeout=queue_timeout)
    records = rig.run(burst([1] * 100, at=1, kind=kind_of("other", 0, 0), timeout=timeout))
    assert max(record.latency for record in records) < min(timeout, 7)


def test_refusals_bring_a_trial_forward():
    records = long_taught_serial().run(poisson(works(600, mean=1), 10, 1, timeout=3))
    assert all(record.ended < inf for record in records[50:])


def test_a_remembered_count_keeps_a_backlog_with_deadlines_for_workers_that_join():
    rig = Rig(four(KINDS["serial"]), first=REMEMBERED_SERIAL)
    for worker in rig.workers[1:]:
        rig.scheduler.set_block(worker, DOWN, True, 0)
    calls = [*burst(works(23, mean=1), timeout=10), Call(0.7, 1)]
    records = rig.run(calls, to_the_end=False)
    for worker in rig.workers[1:]:
        rig.scheduler.set_block(worker, DOWN, False, rig.now)
    rig.obey()
    rig.run([])
    assert max(record.ended for record in records) < 8


def test_a_worker_that_comes_back_wide_loses_no_request():
    rig = Rig([Threads(1)], policy=replace(PATIENT, queue_timeout=30))
    rig.crowd(3, works(40, mean=3))
    rig.run([])
    assert rig.workers[0].learned[CALLS].is_sure
    for is_down in (True, False):
        rig.scheduler.set_block(rig.workers[0], DOWN, is_down, rig.now)
        rig.obey()
    assert not rig.workers[0].learned[CALLS].is_sure
    rig.machines = [Threads(1000)]
    assert all(record.ended < inf for record in rig.run(burst([40] * 60)))


def test_a_subscription_does_not_keep_a_serial_worker_out_of_service():
    rig = Rig([TwoResources(lambda work: work > 100) for _ in range(2)])
    rig.crowd(8, works(200))
    rig.run([])
    subscription = Call(0, 1000, kind_of("events", 0, 0))
    records = rig.run([subscription, *poisson(works(2000), 13, 1)])
    assert mean(records[-500:]) < 3 * WORK


def test_a_worker_that_only_turns_calls_down_is_widened_all_the_same():
    rig = Rig([Threads(1000)], result_of=lambda _: Result.INCONCLUSIVE)
    records = rig.run(poisson(works(1000, mean=0.5), 20, 1))
    assert mean(records[-300:]) < 1


def test_a_count_is_raised_when_nothing_ends_any_more():
    rig = taught_serial(1)
    rig.machines = [Threads(100)]
    streams = rig.run([Call(n, 3600) for n in range(1, 40)])
    assert max(record.started - record.call.arrival for record in streams) < 40


@pytest.mark.parametrize(
    ("first", "threads"),
    [(REMEMBERED_SERIAL, 8), (Count(64, Basis.REMEMBERED, True), 1), (WIDE, 1), (WIDE, 4)],
)
def test_a_wrong_first_count_is_corrected(first, threads):
    rig = Rig([Threads(threads), Threads(threads)], first=first)
    rig.crowd(40, works(200))
    assert counts(rig) == [threads] * 2


def test_it_follows_a_change_of_capacity_under_callers_who_never_let_up():
    rig, chance = Rig(four(lambda: Threads(8))), random.Random(1)
    for width in (8, 4, 8):
        for machine in rig.machines:
            machine.width = width
        seconds = [2 if chance.random() < 0.1 else 0.01 for _ in range(6000)]
        start = rig.now
        rig.crowd(200, seconds)
        assert sum(seconds) / (rig.now - start) > 0.88 * 4 * width
        assert all(width <= count <= 10 for count in counts(rig)), counts(rig)


# Short calls


def test_short_calls_get_a_spare_slot_only_while_they_are_answered():
    rig = Rig([Threads(1)])
    rig.crowd(8, works(200, mean=0.004))
    assert (counts(rig), rig.workers[0].slots) == ([1], 2)
    rig.run([])
    assert rig.workers[0].slots == 1


def test_very_short_calls_are_hardly_limited_and_are_learned_from_once_they_turn_slow():
    rig = Rig([Threads(1)])
    records = rig.crowd(8, works(1000, mean=0.0001))
    assert most_at_once(records[500:], 0) == 8
    rig.run([])
    rig.crowd(8, works(30))
    assert rig.workers[0].learned[CALLS].is_sure
    assert counts(rig)[0] <= 2


def test_very_short_calls_that_pass_a_long_one_widen_the_worker():
    rig = Rig([Threads(1000)])
    rig.crowd(8, works(1000, mean=0.0005))
    rig.run([Call(0, 1), *(Call(0.01 * n, 0.0005) for n in range(1, 50))])
    assert counts(rig)[0] > 2


# With other features


def test_a_worker_that_sheds_what_is_beyond_its_room_is_soon_sent_no_more():
    rig = Rig(four(lambda: Threads(3)), sheds=lambda lease: len(lease.worker.leases) > 3)
    records = rig.run(at_load(rig.machines, 0.9, 4000))
    assert sum(record.ended == inf for record in records) < 60


@pytest.mark.parametrize("slots", [4, 64])
def test_tries_beyond_a_workers_room_grow_rare_however_near_that_is_to_its_slots(slots):
    rig = Rig([Threads(3)], slots, sheds=lambda lease: lease.level > 3)
    records = rig.crowd(slots + 4, works(2000))
    rig.run([])
    assert sum(record.ended == inf for record in records) < 15


@pytest.mark.parametrize("cause", ["a moment's outage", "one caller's quota"])
def test_refusals_that_have_nothing_to_do_with_concurrency_hold_nothing_up(cause):
    chance = random.Random(1)

    def sheds(lease):
        return chance.random() < 0.3 if "quota" in cause else 1 < lease.started < 1.5

    rig = Rig([Threads(1000)], GUESSED_SLOTS, sheds=sheds)
    records = rig.run([Call(0, 70), *poisson([3] * 1000, 8, 1)])
    assert max(r.started - r.call.arrival for r in records if r.ended < inf) < 1.5


def test_an_idle_sequence_takes_no_slot_from_the_count():
    rig = taught_serial(1)
    scheduler, (worker,), now, parent = rig.scheduler, rig.workers, rig.now, Ticket()

    def room():
        scheduler.settle(now)
        return worker.slots - worker.used[CALLS]

    scheduler.submit(parent, now)
    scheduler.set_capacity(worker, {"step": 1}, now)
    for _ in range(2):
        step = Ticket(need=Need((("step", 1),), follow_up=True))
        step.parent = parent
        scheduler.settle(now)
        scheduler.submit(step, now)
        assert room() == 0
        scheduler.finish(step.lease, Result.OK, now)
        assert room() == 1
    scheduler.finish(parent.lease, Result.INCONCLUSIVE, now)
    assert (room(), worker.slots) == (1, 1)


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
            seconds = lengths(sizes, chance.choice([WORK, 0.0005]), size, phase)
            records = rig.crowd(chance.choice([1, 8, 300]), seconds)
        else:
            calls = at_load(rig.machines, chance.choice([0.3, 0.9, 3]), size, phase, sizes)
            records = rig.run(calls, to_the_end=False)
        assert not list(violations(rig.scheduler))
        rig.run([])
        assert room < inf or all(record.ended < inf for record in records)
