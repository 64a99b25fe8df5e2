"""The scheduler's choices, one example each, on made-up time."""

from collections import Counter

from snakeline.core.blocks import DRAINED, LEAVING
from snakeline.core.commands import Abandon, Start
from snakeline.core.ledger import Ledger
from snakeline.core.need import CALLS, Batching, Need
from snakeline.core.reasons import Ending, Result, Wait
from snakeline.core.timers import Timers
from tests.support.bench import Bench
from tests.support.invariants import violations


def test_a_sequential_caller_visits_the_workers_in_turn():
    bench = Bench(256, 256, 256)
    assert [bench.finish(bench.submit()) for _ in range(7)] == ["w0", "w1", "w2"] * 2 + ["w0"]


def test_the_least_loaded_worker_wins_even_if_it_was_used_last():
    bench = Bench(256, 256)
    bench.submit()
    assert [bench.finish(bench.submit()) for _ in range(3)] == ["w1"] * 3


def test_a_freed_slot_goes_to_the_oldest_ticket_of_any_sub_queue():
    bench = Bench(1)
    running = bench.submit()
    waiting = [bench.submit(), bench.submit(need=Need(worker="w0")), bench.submit()]
    for ticket in waiting:
        bench.finish(running)
        assert ticket.lease is not None
        running = ticket


def test_a_blocked_sub_queue_holds_up_no_other():
    bench = Bench()
    bench.add("w", {CALLS: 4, "slow": 1})
    slow = [bench.submit(need=Need((("slow", 1), (CALLS, 1)))) for _ in range(3)]
    unservable = bench.submit(need=Need((("absent", 1),)))
    assert bench.submit().lease is not None
    assert [ticket.wait for ticket in slow] == [None, Wait.SLOTS_FULL, Wait.SLOTS_FULL]
    assert unservable.wait is Wait.NO_WORKER


def test_odd_needs_leave_nothing_behind():
    bench = Bench(1)
    for number in range(100):
        bench.tell("leave", bench.submit(need=Need(((f"made-up-{number}", 1),))))
        bench.finish(bench.submit(need=Need(worker="w0")))
    assert (
        len(bench.scheduler.index.subqueues)
        == len(bench.scheduler.index.subqueues_of[bench.workers[0]])
        == 1
    )


def test_the_queue_is_bounded_by_count_and_by_age():
    bench = Bench(1, queue_limit=2)
    _, first, second, third = (bench.submit() for _ in range(4))
    assert third.ending is Ending.QUEUE_FULL
    bench.wait(299.9)
    assert first.ending is None
    bench.wait(0.11)
    assert first.ending is second.ending is Ending.QUEUE_TIMEOUT


def test_a_ticket_past_its_deadline_is_not_sent_even_if_the_timer_is_late():
    bench = Bench(1)
    running, late, next_ = bench.submit(), bench.submit(deadline=1), bench.submit()
    bench.now = 2
    bench.finish(running)
    assert (late.ending, late.lease) == (Ending.DEADLINE, None)
    assert next_.lease is not None


def test_a_slot_that_was_set_aside_comes_back_after_a_bounded_time():
    bench = Bench(1)
    stuck = bench.submit()
    lease = stuck.lease
    bench.tell("time_out", lease)
    bench.wait(599)
    waiting = bench.submit()
    assert (stuck.ending, waiting.lease) == (Ending.WORK_TIMEOUT, None)
    bench.scheduler.commands.clear()
    bench.wait(1.1)
    assert list(bench.scheduler.commands) == [Abandon(lease), Start(waiting.lease)]


def test_a_retried_ticket_goes_to_the_front_and_to_another_worker():
    bench = Bench(1, 1)
    broken, other, waiting = bench.submit(repeatable=True), bench.submit(), bench.submit()
    bench.finish(broken, Result.BROKE)
    bench.finish(other)
    assert (broken.lease.worker.name, waiting.lease) == ("w1", None)


def test_a_worker_that_just_broke_is_passed_over_even_with_slots_to_spare():
    bench = Bench(8)
    ticket = bench.submit(repeatable=True)
    bench.finish(ticket, Result.BROKE)
    assert ticket.lease is None
    bench.wait(0.06)
    assert ticket.lease is not None


def test_retries_are_limited_by_a_budget():
    bench = Bench(1)
    repeats = 0
    for _ in range(100):
        ticket = bench.submit(repeatable=True)
        while ticket.ending is None:
            bench.finish(ticket, Result.BROKE)
            bench.wait(0.1)
        assert ticket.ending is Ending.WORKER_BROKE
        repeats += ticket.repeats
    assert 25 <= repeats <= 30  # A burst of ten, and one for every five.


def test_the_invariants_notice_a_broken_promise():
    bench = Bench(1)
    bench.submit(), bench.submit()
    bench.workers[0].allowed[CALLS] = 2
    assert any("waits while w0 has room" in each for each in violations(bench.scheduler))


def test_heaps_do_not_grow_with_the_tickets_served():
    bench, timers = Bench(256, 256), Timers()
    timers.set("early", 1)
    for number in range(2000):
        bench.finish(bench.submit())
        timers.set(number, 2 + number)
        timers.discard(number)
    assert len(bench.scheduler.index.anywhere._free._heap) < 50
    assert len(timers._steps) < 100
    assert list(timers.take_due(5000)) == ["early"]


BATCHED = Need(batching=Batching("embed", 4))


def test_idle_workers_are_used_before_any_batch_is_made():
    bench = Bench(1, 1, 1)
    tickets = [bench.submit(need=BATCHED) for _ in range(3)]
    assert [ticket.lease.worker.name for ticket in tickets] == ["w0", "w1", "w2"]


def test_a_batch_is_what_waits_and_holds_one_slot_until_its_last_item_ends():
    bench = Bench(1)
    first = bench.submit(need=BATCHED)
    items = [bench.submit(need=BATCHED) for _ in range(2)]
    plain = bench.submit()
    items += [bench.submit(need=BATCHED) for _ in range(4)]
    bench.tell("leave", items[1])
    bench.finish(first)
    assert [bool(item.lease) for item in items] == [True, False, True, True, True, False]
    assert items[0].lease.batch.size == 4
    for item in (items[0], items[4], items[2]):
        bench.finish(item)
        assert plain.lease is None
    bench.finish(items[3])
    assert plain.lease is not None and items[5].lease is None


def test_the_ledger_hears_of_a_batchs_end_unless_the_lease_that_holds_its_slot_was_revoked():
    for revoked, releases in ((1, 1), (0, 0)):
        bench, released = Bench(1), []
        running, *items = (bench.submit(need=BATCHED) for _ in range(4))
        bench.finish(running)
        bench.scheduler.ledger = type("Watched", (Ledger,), {"release": released.append})()
        bench.scheduler.revoke(items[revoked].lease)
        for item in items:
            bench.finish(item)
        assert len(released) == releases


JOB = Need(background=True)


def test_long_jobs_get_one_slot_while_requests_wait_and_no_more():
    bench = Bench(1, 1, 1)
    running = [bench.submit() for _ in range(3)]
    jobs = [bench.submit(need=JOB) for _ in range(5)]
    running += [bench.submit() for _ in range(60)]
    for ticket in running[:50]:
        bench.finish(ticket)
    assert [bool(job.lease) for job in jobs] == [True, False, False, False, False]


def test_a_worker_that_pulls_gets_only_what_it_asks_for():
    bench = Bench(4)
    bench.scheduler.asks.set_count(bench.workers[0], 0, 0)
    bench.settle()
    jobs = [bench.submit(need=JOB) for _ in range(6)]
    for asks, leases in ((0, 0), (2, 2), (20, 4)):
        bench.scheduler.asks.set_count(bench.workers[0], asks, 0)
        bench.settle()
        assert sum(bool(job.lease) for job in jobs) == leases


class SlowLedger(Ledger):
    def reserve(self, lease):
        return False


def test_only_a_confirmed_lease_uses_up_what_a_worker_has_asked_for():
    bench = Bench(4)
    bench.scheduler.ledger, (worker,) = SlowLedger(), bench.workers
    bench.scheduler.asks.set_count(worker, 1, 0)
    first, second = (bench.submit(need=JOB) for _ in range(2))
    bench.tell("deny", denied := first.lease)
    assert first.lease not in (None, denied)
    bench.scheduler.asks.set_count(worker, 1, 0)  # It asks again before the ledger has answered.
    bench.tell("confirm", first.lease)
    assert second.lease is None


def test_lifting_one_block_leaves_the_others():
    bench = Bench(1)
    (worker,) = bench.workers
    for block in (DRAINED, LEAVING):
        bench.tell("set_block", worker, block, True)
    waiting = bench.submit()
    bench.tell("set_block", worker, LEAVING, False)
    assert waiting.lease is None
    bench.tell("set_block", worker, DRAINED, False)
    assert waiting.lease


def test_a_backlog_is_spread_over_the_workers_that_one_event_frees():
    bench = Bench(1, 1, 1)
    tickets = [bench.submit() for _ in range(9)]
    for worker in bench.workers:
        bench.scheduler.set_capacity(worker, {CALLS: 8}, 0)
    bench.settle()
    assert set(Counter(ticket.lease.worker for ticket in tickets).values()) == {3}
