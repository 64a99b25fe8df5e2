"""A scheduler among others, and the division of slots when they cannot hear each other."""

from hypothesis import given, settings
from hypothesis import strategies as st

from snakeline.core.group.portions import Portions
from snakeline.core.group.remote_demand import TIME_TO_TAKE_A_TURN, RemoteDemand
from snakeline.core.invariants import violations
from snakeline.core.scheduler import Policy, Scheduler
from snakeline.core.ticket import ANY_SLOT, CALLS, HIGH, NORMAL, Hints, Ticket
from snakeline.core.worker import Worker


def busy_elsewhere(rivals_turn, reach=1, hints=None):
    """One slot that another dispatcher uses, and gives up at time 2. A ticket came here at 1."""
    scheduler = Scheduler(Policy(10, 100, 100, 0))
    others, worker = RemoteDemand(scheduler), Worker("w", {CALLS: 1})
    worker.is_shared = worker.ready = True
    scheduler.add_worker(worker, 0)
    others.set_use(worker, {CALLS: 1}, 1)
    others.set_reach("rival", "w", {CALLS: reach} if reach else None)
    others.set_waiter("rival", ANY_SLOT, (NORMAL, rivals_turn))
    others.settle(0)
    ticket = Ticket(hints=hints or Hints())
    scheduler.submit(ticket, 1)
    assert ticket.lease is None
    others.set_use(worker, {}, 0)
    others.settle(2)
    assert not list(violations(scheduler))
    return scheduler, others, ticket


def test_a_freed_slot_is_left_for_an_older_ticket_until_that_has_gone():
    scheduler, others, ticket = busy_elsewhere(rivals_turn=0.5)
    scheduler.submit(newcomer := Ticket(), 2)
    assert ticket.lease is newcomer.lease is None
    others.set_waiter("rival", ANY_SLOT, None)
    others.settle(2)
    assert ticket.lease and not others.times_passed_over


def test_it_is_not_left_for_one_that_is_younger_or_lower_or_cannot_use_it():
    for case in ({"rivals_turn": 1.5}, {"reach": 0}, {"hints": Hints(priority=HIGH)}):
        assert busy_elsewhere(**{"rivals_turn": 0.5} | case)[2].lease


def test_a_dispatcher_that_does_not_take_its_turn_is_passed_over():
    scheduler, others, ticket = busy_elsewhere(rivals_turn=0.5)
    others.settle(2.04)  # Other news does not put that off.
    assert ticket.lease is None
    assert scheduler.timers.next_due < 2 + TIME_TO_TAKE_A_TURN + 0.01
    scheduler.tick(scheduler.timers.next_due)
    assert ticket.lease and others.times_passed_over == 1


@settings(derandomize=True, max_examples=100, database=None)
@given(st.integers(1, 6), st.integers(1, 20), st.integers(1, 9))
def test_portions_add_up_and_are_even(dispatchers, workers, slots):
    members, names = [f"d{n}" for n in range(dispatchers)], [f"w{n}" for n in range(workers)]
    portions = Portions(members, dict.fromkeys(names, members))
    for name in (*names, "found later"):
        assert sum(portions.of(member, name, slots) for member in members) == slots
    totals = [sum(portions.of(member, name, slots) for name in names) for member in members]
    assert max(totals) - min(totals) <= max(slots % dispatchers, 1)
    assert portions.of("a stranger", names[0], slots) == 0
