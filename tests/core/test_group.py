"""A scheduler among others, and the division of slots when they cannot hear each other."""

from hypothesis import given
from hypothesis import strategies as st

from snakeline.core.group.outage_shares import OutageShares
from snakeline.core.group.remote_demand import TIME_TO_TAKE_A_TURN, RemoteDemand
from snakeline.core.ledger import Ledger
from snakeline.core.need import ANY_SLOT, CALLS, HIGH, NORMAL, Hints
from tests.support.bench import Bench
from tests.support.seeded import seeded


class Deferring(Ledger):
    def __init__(self, demand):
        self.demand = demand

    def is_spoken_for(self, worker, ticket, now):
        return self.demand.is_spoken_for(worker, ticket, now)


def busy_elsewhere(rivals_turn, reach=1, hints=None):
    """One slot that another dispatcher uses, and gives up at time 2. A ticket came here at 1."""
    bench = Bench()
    others = RemoteDemand(bench.scheduler, None)
    bench.scheduler.add_plugins(others)
    bench.scheduler.ledger = Deferring(others)
    worker = bench.add("w", {CALLS: 1})
    worker.is_shared = True
    others.set_use(worker, {CALLS: 1}, 1, 0)
    others.set_reach("rival", "w", {CALLS: reach} if reach else None)
    others.set_waiter("rival", ANY_SLOT, (NORMAL, rivals_turn), 0)
    bench.wait(1)
    ticket = bench.submit(hints=hints or Hints())
    assert ticket.lease is None
    others.set_use(worker, {}, 0, 0)
    bench.wait(1)
    return bench, others, ticket


def test_a_freed_slot_is_left_for_an_older_ticket_until_that_has_gone():
    bench, others, ticket = busy_elsewhere(rivals_turn=0.5)
    assert ticket.lease is bench.submit().lease is None
    others.set_waiter("rival", ANY_SLOT, None, 2)
    others.reconsider()
    bench.settle()
    assert ticket.lease and not others.times_passed_over


def test_it_is_not_left_for_one_that_is_younger_or_lower_or_cannot_use_it():
    for case in ({"rivals_turn": 1.5}, {"reach": 0}, {"hints": Hints(priority=HIGH)}):
        assert busy_elsewhere(**{"rivals_turn": 0.5} | case)[2].lease


def test_a_dispatcher_that_does_not_take_its_turn_is_passed_over():
    bench, others, ticket = busy_elsewhere(rivals_turn=0.5)
    others.reconsider()  # Other news does not put that off.
    bench.wait(TIME_TO_TAKE_A_TURN - 0.01)
    assert ticket.lease is None
    bench.wait(0.02)
    assert ticket.lease and others.times_passed_over == 1


@seeded(100)
@given(st.integers(1, 6), st.integers(1, 20), st.integers(1, 9))
def test_portions_add_up_and_are_even(dispatchers, workers, slots):
    members, names = [f"d{n}" for n in range(dispatchers)], [f"w{n}" for n in range(workers)]
    portions = OutageShares(members, dict.fromkeys(names, members))
    for name in (*names, "found later"):
        assert sum(portions.of(member, name, slots) for member in members) == slots
    totals = [sum(portions.of(member, name, slots) for name in names) for member in members]
    assert max(totals) - min(totals) <= max(slots % dispatchers, 1)
    assert portions.of("a stranger", names[0], slots) == 0
