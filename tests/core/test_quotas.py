"""Random traffic of limited tenants on several pools, checked against a count kept outside."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from snakeline.core.blocks import DOWN
from snakeline.core.build import FullScheduler
from snakeline.core.commands import Settle, Start
from snakeline.core.need import CALLS, HIGH, Hints, Need
from snakeline.core.order.quota import Tenants
from snakeline.core.reasons import OK, UNSENT
from snakeline.core.state import Ticket, Worker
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
                is_at_limit = tenant in limits and running[tenant] >= limits[tenant]
                is_barred = ticket.share.priority != HIGH and others == SLOTS - reserve
                assert is_at_limit or is_barred or len(here) == SLOTS
                assert ticket in each.queue.aside or not is_at_limit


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
