"""Each cause of a wait, on made-up time, so that every part has an exact value."""

import gc

import pytest

from snakeline.core.blocks import DOWN
from snakeline.core.build import FullScheduler
from snakeline.core.control import Policy
from snakeline.core.need import ANY_SLOT, CALLS, HIGH, Batching, Hints, Need
from snakeline.core.reasons import Result
from snakeline.core.record import Record
from snakeline.core.state import Ticket, Worker
from snakeline.core.stories.archive import Archive
from snakeline.core.stories.parts import divide
from snakeline.core.stories.recorder import MOST_STEPS
from tests.support.running import IS_TUNED


class Bench:
    def __init__(self, workers):
        self.scheduler = FullScheduler(Policy(1000, 300, 600, 1, affinity_wait=5))
        self.scheduler.recorder.archive.resize(100)
        self.now = 100.0
        self.workers = [Worker(f"w{number}", {CALLS: 1}) for number in range(workers)]
        for worker in self.workers:
            self.scheduler.add_worker(worker, self.now)
            self.scheduler.set_block(worker, DOWN, False, self.now)
            self.scheduler.settle(self.now)

    def submit(self, need=ANY_SLOT, **hints):
        record = Record(b"id", b"POST", b"/", self.now)
        record.hints = Hints(**hints)
        ticket = Ticket(None, need, repeatable=True, hints=record.hints, kind=0, record=record)
        self.scheduler.submit(ticket, self.now)
        self.scheduler.settle(self.now)
        return ticket

    def after(self, seconds):
        self.scheduler.settle(self.now)
        self.now += seconds
        self.scheduler.tick(self.now)
        self.scheduler.settle(self.now)
        return self

    def finish(self, ticket, result=Result.OK):
        self.scheduler.finish(ticket.lease, result, self.now)
        self.scheduler.settle(self.now)

    def parts(self, ticket):
        is_over = ticket.ending and not ticket.lease
        record = ticket.record if is_over else self.scheduler.recorder.so_far(ticket, self.now)
        return [(part.cause, round(part.seconds, 6)) for part in divide(record, self.now)]


def test_each_wait_and_attempt_is_a_part():
    bench = Bench(1)
    ahead, ticket = bench.submit(), bench.submit()
    assert bench.after(1).parts(ticket) == [("slots_full", 1)]
    bench.after(1).finish(ahead)
    bench.after(3).finish(ticket, Result.BROKE)
    bench.after(1).after(4).finish(ticket)
    assert bench.parts(ticket) == [("slots_full", 2), ("work", 3), ("slots_full", 1), ("work", 4)]
    assert [each.result for each in ticket.record.attempts] == ["broke", "ok"]
    assert ticket.record.has_failed and not ahead.record.has_failed
    assert bench.workers[0].busy_until(bench.now) == 9


def test_the_time_without_a_worker_is_told_from_the_time_with_full_slots():
    bench = Bench(1)
    ahead, ticket = bench.submit(), bench.submit()
    for seconds, ready in [(1, False), (10, True), (2, False), (20, True)]:
        bench.after(seconds).scheduler.set_block(bench.workers[0], DOWN, not ready, bench.now)
    bench.after(4).finish(ahead)
    assert bench.parts(ticket) == [("no_worker", 30), ("slots_full", 7), ("work", 0)]


def test_slots_that_went_to_a_higher_priority_are_put_down_to_that():
    bench = Bench(1)
    running, ahead, ticket = bench.submit(), bench.submit(), bench.submit()
    urgent = [bench.submit(priority=HIGH) for _ in range(3)]
    for each in [running, *urgent, ahead, ticket]:
        bench.after(1).finish(each)
    assert bench.parts(ticket) == [("slots_full", 2), ("priority", 3), ("work", 1)]
    assert bench.parts(urgent[2]) == [("slots_full", 3), ("work", 1)]


@pytest.mark.parametrize(("held_for", "urgent_for"), [(20, 0.25), (1, 5)])
def test_a_priority_is_blamed_for_the_time_that_it_took(held_for, urgent_for):
    bench = Bench(1)
    first, holder = bench.submit(), bench.submit(priority=HIGH)
    bench.after(1).finish(first)
    ticket = bench.after(1).submit()  # The holder has started, and so does not pass it.
    urgent = [bench.submit(priority=HIGH) for _ in range(4)]
    bench.after(held_for).finish(holder)
    for seconds, ready in [(0, False), (30, True)]:
        bench.after(seconds).scheduler.set_block(bench.workers[0], DOWN, not ready, bench.now)
    for each in urgent:
        bench.after(urgent_for).finish(each)
    waits = [("no_worker", 30), ("slots_full", held_for), ("priority", 4 * urgent_for)]
    assert bench.parts(ticket) == [*waits, ("work", 0)]


def test_slots_that_went_to_later_tickets_of_another_tenant_are_put_down_to_the_order():
    bench = Bench(1)
    greedy = [bench.submit(tenant="greedy") for _ in range(4)]
    modest = bench.submit(tenant="modest")
    while bench.workers[0].leases:
        bench.after(1).finish(next(iter(bench.workers[0].leases)).ticket)
    assert modest.ended < greedy[3].ended
    assert bench.parts(greedy[3]) == [("slots_full", 3), ("order", 1), ("work", 1)]


@pytest.mark.parametrize(("busy_for", "waited", "choice"), [(2, 2, "warm"), (9, 5.5, "not_warm")])
def test_a_wait_for_a_warm_worker_is_named_and_counted(busy_for, waited, choice):
    bench = Bench(2)
    beside_free = bench.scheduler.free_slot_waits
    first, second = bench.submit(key=1), bench.submit(key=1)
    bench.after(waited)
    if busy_for == waited:
        bench.finish(first)
    bench.after(1).finish(second)
    assert bench.parts(second) == [("warm_worker", waited), ("work", 1)]
    assert second.record.attempts[0].choice == choice
    assert {k: v for k, v in beside_free.seconds(bench.now).items() if v} == {"warm_worker": waited}


def test_the_audit_notices_a_wait_beside_a_free_slot():
    bench = Bench(1)
    beside_free = bench.scheduler.free_slot_waits
    bench.submit(), bench.submit()
    assert beside_free.audit(1)
    bench.workers[0].allowed[CALLS] += 1  # Behind the scheduler's back.
    assert not beside_free.audit(1)
    assert beside_free.seconds(bench.now)["unexplained"] == 1


def test_work_that_goes_on_after_its_caller_left_is_no_part_of_the_whole():
    bench = Bench(1)
    ticket = bench.submit()
    bench.after(1).scheduler.leave(ticket, bench.now)
    assert not list(bench.scheduler.recorder.archive)
    bench.after(5).finish(ticket)
    assert bench.parts(ticket) == [("work", 1)]
    assert ticket.record.attempts[0].ended == ticket.record.ended + 5


def test_a_batch_counts_as_one_busy_slot():
    bench = Bench(1)
    first, *batch = (bench.submit(Need(batching=Batching("embed", 4))) for _ in range(4))
    bench.after(1).finish(first)
    bench.after(1).finish(batch[0])
    assert bench.after(1).workers[0].busy_until(bench.now) == 3
    for ticket in batch[1:]:
        bench.finish(ticket)
    assert bench.after(1).workers[0].busy_until(bench.now) == 3
    assert [each.record.attempts[0].choice for each in batch] == ["freed", "batch", "batch"]


def test_a_record_is_bounded_and_still_adds_up():
    bench = Bench(1)
    ticket = bench.submit()
    for _ in range(100):
        bench.after(1).finish(ticket, Result.UNSENT)
    assert len(ticket.record.steps) == MOST_STEPS
    assert sum(seconds for _, seconds in bench.parts(ticket)) == 100


def test_slow_and_failed_records_outlast_the_rest():
    archive = Archive(1000)
    for number in range(8000):
        record = Record(b"%d" % number, b"POST", b"/" * 5000, number)
        record.ended = number + (50 if number == 3 else 1 + number * 7919 % 1000 / 1000)
        record.status = {5: 500, 6: 404}.get(number, 200)
        archive.add(record)
    kept = [int(record.id) for record in archive]
    assert len(set(kept)) == len(kept) <= 1400
    assert {3, 5, *range(7000, 8000)} <= set(kept) and not {4, 6} & set(kept)
    assert {len(record.path) for record in archive} == {1024}
    archive.resize(0)
    archive.add(record)
    assert not list(archive)


@pytest.mark.skipif(not IS_TUNED, reason="plain Python cannot hide them")
def test_kept_records_give_the_garbage_collector_nothing_to_visit():
    bench = Bench(1)
    archive, ahead = bench.scheduler.recorder.archive, bench.submit()
    archive.resize(2000)
    gc.collect()
    before = len(gc.get_objects())
    for _ in range(2000):
        waiting = bench.submit(tenant="a", cost=2)
        bench.after(1).finish(ahead)
        bench.scheduler.commands.clear()
        ahead = waiting
    assert len(archive.latest) == 2000 and len(archive.latest[-1].steps) == 2
    assert len(gc.get_objects()) - before < 200
