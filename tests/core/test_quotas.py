"""Random traffic of limited tenants on several pools, checked against a count kept outside."""

import random
from collections import Counter
from dataclasses import replace
from math import inf

import pytest

from snakeline.core.blocks import DOWN, DRAINED
from snakeline.core.build import FullScheduler
from snakeline.core.commands import Settle, Start
from snakeline.core.need import CALLS, HIGH, LOW, Hints, Need
from snakeline.core.order.quota import Tenants
from snakeline.core.queue.queue import MOST_PASSES
from snakeline.core.reasons import OK, UNSENT
from snakeline.core.state import Ticket, Worker
from tests.support.bench import Bench
from tests.support.invariants import violations
from tests.support.machines import Threads
from tests.support.rig import PATIENT, Call, Rig, most_at_once, uneven

SLOTS, RESERVES = 4, (0, 1, 2)


class Pools:
    def __init__(self):
        self.tenants, self.running, self.schedulers = Tenants(), [], []
        for number, reserve in enumerate(RESERVES):
            self.schedulers.append(scheduler := FullScheduler(replace(PATIENT, queue_timeout=1e6)))
            scheduler.quotas.share(self.tenants, str(number))
            scheduler.reserve.set_slots(reserve)
            for name in "ab":
                scheduler.add_worker(worker := Worker(name, {CALLS: SLOTS // 2}), 0)
                scheduler.set_block(worker, DOWN, False, 0)
            self.settle(scheduler, 0)

    def settle(self, scheduler, now):
        scheduler.settle(now)
        while scheduler.commands:
            match scheduler.commands.popleft():
                case Start(lease=lease):
                    self.running.append(lease)
                case Settle(control=other):
                    self.settle(other, now)


@pytest.mark.parametrize("seed", range(10))
def test_a_ticket_waits_only_for_its_limit_the_reserve_or_a_slot(seed):
    chance, pools, limits = random.Random(seed), Pools(), {"x": 2, "y": 5}
    pools.tenants.configure({name: (most, None) for name, most in limits.items()})
    for now in range(600):
        roll, scheduler = chance.random(), chance.choice(pools.schedulers)
        before = Counter(lease.ticket.hints.tenant for lease in pools.running)
        if roll < 0.02:
            limits["x"] = chance.randint(1, 4)
            pools.tenants.configure({name: (most, None) for name, most in limits.items()})
        elif roll < 0.1 and (waiting := list(scheduler.queue)):
            scheduler.leave(chance.choice(waiting), now)
        elif roll < 0.55 and pools.running:
            lease = pools.running.pop(chance.randrange(len(pools.running)))
            scheduler = lease.ticket.owner
            scheduler.finish(lease, chance.choice([OK, OK, OK, UNSENT]), now)
        else:
            need = Need(background=chance.random() < 0.2)
            hints = Hints(chance.randrange(3), chance.choice("xxyz"))
            scheduler.submit(Ticket(scheduler, need, hints=hints), now)
        pools.settle(scheduler, now)

        running = Counter(lease.ticket.hints.tenant for lease in pools.running)
        assert all(running[name] <= max(most, before[name]) for name, most in limits.items())
        for each, reserve in zip(pools.schedulers, RESERVES, strict=True):
            assert not list(violations(each))
            here = [lease.ticket for lease in pools.running if lease.ticket.owner is each]
            others = sum(ticket.share.priority != HIGH for ticket in here)
            assert others <= SLOTS - reserve
            for ticket in each.queue:
                tenant = ticket.hints.tenant
                quota = pools.tenants.quotas.get(tenant)
                is_kept = quota is not None and quota.owed not in (None, ticket)
                is_at_limit = tenant in limits and running[tenant] + is_kept >= limits[tenant]
                is_barred = ticket.share.priority != HIGH and others == SLOTS - reserve
                assert is_at_limit or is_barred or len(here) == SLOTS
            # Of a tenant at its limit, at most one of each priority and need is in the queue.
            queued = Counter(
                (ticket.hints, ticket.need)
                for ticket in each.queue
                if ticket not in each.queue.aside
                and running[ticket.hints.tenant] >= limits.get(ticket.hints.tenant, inf)
            )
            assert max(queued.values(), default=0) <= 1


class Crowd:
    """Tenant x has a backlog in a pool with room, and tenant z keeps another pool full."""

    def __init__(self, most):
        self.pools, self.now = Pools(), 0
        self.pools.tenants.configure({"x": (most, None)})
        self.full, self.roomy = self.pools.schedulers[:2]
        for _ in range(100):
            self.submit(self.full, "z", LOW)
            self.submit(self.roomy, "x", LOW)

    def submit(self, scheduler, tenant, priority, background=False):
        self.now += 1
        ticket = Ticket(scheduler, Need(background=background), hints=Hints(priority, tenant))
        scheduler.submit(ticket, self.now)
        self.pools.settle(scheduler, self.now)
        return ticket

    def finish_one(self, scheduler):
        self.now += 1
        if lease := next((at for at in self.pools.running if at.ticket.owner is scheduler), None):
            self.pools.running.remove(lease)
            scheduler.finish(lease, OK, self.now)
            self.pools.settle(scheduler, self.now)

    def running_in(self, scheduler):
        return sum(lease.ticket.owner is scheduler for lease in self.pools.running)

    def until_owed(self, ticket):
        self.finish_one(self.roomy)
        assert self.running_in(self.roomy) == 1  # Its wait for a slot holds up nothing.
        self.finish_one(self.full)
        self.finish_one(self.roomy)
        assert ticket.lease is None and self.running_in(self.roomy) == 0


@pytest.mark.parametrize("most", [1, 2, 3])
def test_a_tenants_other_work_does_not_starve_its_request_for_a_full_pool(most):
    crowd = Crowd(most)
    urgent = crowd.submit(crowd.full, "x", HIGH)
    for _ in range(2):
        crowd.finish_one(crowd.roomy)
        crowd.finish_one(crowd.full)
    assert urgent.lease is not None and crowd.running_in(crowd.roomy) == most - 1


@pytest.mark.parametrize("how", ["its caller leaves", "its workers go down", "time passes"])
def test_a_turn_is_not_kept_for_ever(how):
    crowd = Crowd(1)
    crowd.until_owed(urgent := crowd.submit(crowd.full, "x", HIGH))
    if how == "its caller leaves":
        crowd.full.leave(urgent, crowd.now)
    elif how == "time passes":
        crowd.full.quotas.on_timer(urgent, crowd.now)
    else:
        for worker in crowd.full.index.workers.values():
            crowd.full.set_block(worker, DOWN, True, crowd.now)
    crowd.pools.settle(crowd.full, crowd.now)
    assert crowd.running_in(crowd.roomy) == 1


def test_a_job_that_waits_for_a_slot_keeps_no_turn_from_a_request():
    crowd = Crowd(1)
    job = crowd.submit(crowd.full, "x", LOW, background=True)
    for _ in range(40):
        crowd.finish_one(crowd.roomy)
        assert crowd.running_in(crowd.roomy) == 1 or job.lease is not None
        crowd.finish_one(crowd.full)


def test_a_tenants_requests_pass_its_job_only_so_often():
    crowd = Crowd(1)
    job = crowd.submit(crowd.roomy, "x", LOW, background=True)
    for _ in range(MOST_PASSES):
        crowd.finish_one(crowd.roomy)
        assert job.lease is None
    crowd.finish_one(crowd.roomy)
    assert job.lease is not None


def test_a_batch_leaves_the_reserve_free_beyond_what_urgent_work_uses():
    pools = Pools()
    scheduler = pools.schedulers[1]
    urgent, lines = Ticket(None, hints=Hints(HIGH)), []
    scheduler.submit(urgent, 0)
    for _ in range(SLOTS):
        lines.append(line := Ticket(None, Need(background=True)))
        line.is_spare = True
        scheduler.submit(line, 0)
        pools.settle(scheduler, 0)
    assert [line.lease is not None for line in lines] == [True, True, False, False]
    scheduler.finish(urgent.lease, OK, 1)
    pools.settle(scheduler, 1)
    assert [line.lease is not None for line in lines] == [True, True, True, False]


SHRINKINGS = {
    "a drain": lambda pool, worker: pool.set_block(worker, DRAINED, True, 0),
    "a lower limit": lambda pool, worker: pool.set_limit(worker, "test", CALLS, 1),
    "an unload": lambda pool, worker: pool.set_capacity(worker, {"model": 0}, 0),
}


@pytest.mark.parametrize("shrink", SHRINKINGS.values(), ids=SHRINKINGS)
@pytest.mark.parametrize("priority", [HIGH, LOW])
def test_work_in_slots_that_are_gone_changes_no_other_workers_reserve(shrink, priority):
    bench, need = Bench(), Need((("model", 1), (CALLS, 1)))
    bench.scheduler.reserve.set_slots(1)
    first, second = (bench.add(name, {CALLS: 3, "model": 3}) for name in "ab")
    for _ in range(3):
        bench.submit(need=need._replace(worker=first.name), hints=Hints(priority))
    shrink(bench.scheduler, first)
    bench.settle()
    for _ in range(3):
        bench.submit(need=need)
    is_reserve_in_use = priority == HIGH and first.slots == 1
    assert len(second.leases) == 2 + is_reserve_in_use


@pytest.mark.parametrize(("workers", "threads"), [(1, 4), (1, 16), (4, 1), (2, 4)])
def test_slots_are_learned_under_a_reserve_which_is_then_kept(workers, threads):
    rig = Rig([Threads(threads) for _ in range(workers)])
    rig.scheduler.reserve.set_slots(1)
    rig.crowd(8 * workers * threads, uneven([0.1] * 100 * workers * threads, 1))
    backlog = [Call(0, work) for work in uneven([0.1] * 40 * workers * threads, 2)]
    urgent = [Call(0.13 * n, 0.1, hints=Hints(HIGH)) for n in range(1, 20)]
    records = rig.run([*backlog, *urgent])
    assert sum(most_at_once(records, each) for each in range(workers)) >= workers * threads
    assert max(each.latency for each in records[len(backlog) :]) == pytest.approx(0.1)
