"""Drive the scheduler with random events, and check it against a record kept from outside."""

from collections import Counter
from dataclasses import replace
from math import inf

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from snakeline.core import blocks
from snakeline.core.blocks import DOWN, DRAINED
from snakeline.core.build import FullScheduler
from snakeline.core.commands import Abandon, Refuse, Start
from snakeline.core.control import Policy
from snakeline.core.ledger import Ledger
from snakeline.core.need import (
    ANY_SLOT,
    CALLS,
    JOBS,
    LAST_TRIES,
    NO_HINTS,
    UNLIMITED,
    Batching,
    Hints,
    Need,
)
from snakeline.core.reasons import Ending, Result
from snakeline.core.record import Record
from snakeline.core.slot_count import NARROW, Basis, Count
from snakeline.core.state import Ticket, Worker
from snakeline.core.stories.parts import NOT_WAITS, divide
from snakeline.core.stories.recorder import MOST_STEPS
from tests.support.invariants import violations

NAMES = ["a", "b", "c", "d"]
POLICY = Policy(queue_limit=12, queue_timeout=30, stuck_timeout=20, retries=1)

needs = st.sampled_from(
    [
        *[ANY_SLOT] * 4,
        Need((("model:x", 1), (CALLS, 1))),
        Need((("model:y", 1), (CALLS, 1))),
        Need((("loads", 1), ("memory", 3))),
        Need((("loads", 1), ("memory", 5))),
        *[Need(batching=Batching("embed", 3))] * 2,
        Need((("model:x", 1), (CALLS, 1)), batching=Batching("rank", 2)),
        Need(worker="a"),
        *[Need(((CALLS, 1), (JOBS, 1)), background=True)] * 2,
        Need(((CALLS, 1), (JOBS, 1)), batching=Batching("embed", 3), background=True),
        Need(worker="d"),
        Need(worker="b", follow_up=True),
    ]
)
capacities = st.fixed_dictionaries(
    {CALLS: st.integers(1, 3), LAST_TRIES: st.just(1), JOBS: st.just(UNLIMITED)},
    optional={
        "model:x": st.integers(1, 2),
        "model:y": st.integers(0, 1),
        "loads": st.integers(1, 2),
        "memory": st.integers(3, 8),
    },
)
hints = st.one_of(
    st.just(NO_HINTS),
    st.builds(
        Hints,
        priority=st.integers(0, 2),
        tenant=st.sampled_from(["", "t", "u"]),
        cost=st.sampled_from([0, 1, 50]),
        key=st.sampled_from([0, 1, 1, 2, 3]),
    ),
)
picks = st.integers(0, 1000)


def pick(items, number):
    items = list(items)
    return items[number % len(items)]


class UnreliableLedger(Ledger):
    """Answers at once or leaves the question open, and checks that it is told of each end once."""

    def __init__(self):
        self.slow = self.was_slow = False
        self.open = {}
        self.held = {}

    def reserve(self, lease):
        assert lease not in self.held
        self.held[lease] = None
        if self.slow:
            self.open[lease], self.was_slow = None, True
        return not self.slow

    def release(self, lease):
        del self.held[lease]


class SchedulerMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.now = 0.0
        self.ledger = UnreliableLedger()
        self.scheduler = FullScheduler(POLICY)
        self.scheduler.ledger = self.ledger
        self.scheduler.recorder.archive.resize(10_000)
        self.workers = {}
        self.tickets = []
        self.running = {}  # The leases that were started, and have not been finished or abandoned.
        self.ended_leases = []
        self.slot_of = {}  # For a lease in a batch, the one that the ledger was asked about.
        self.endings = {}  # As first seen.
        self.refused = set()
        self.were_batched = set()
        self.need_of = {}  # By lease, since a ticket whose batch broke goes on with another.
        self.times_sent = Counter()  # Attempts that a worker may have seen.

    @initialize(
        capacity=st.lists(capacities, min_size=1, max_size=3),
        slow=st.booleans(),
        short_first=st.booleans(),
    )
    def start(self, capacity, slow, short_first):
        self.scheduler.policy = replace(POLICY, short_first=short_first)
        self.ledger.slow = slow
        for name, each in zip(NAMES, capacity, strict=False):
            self.add_worker(name, each, True)

    # Callers

    @rule(
        need=needs,
        timeout=st.sampled_from([inf, inf, 0, 0.5, 5]),
        repeatable=st.booleans(),
        count=st.integers(1, 4),
        hints=hints,
    )
    def arrive(self, need, timeout, repeatable, count, hints=NO_HINTS):
        for _ in range(count):
            record = Record(b"id", b"POST", b"/", self.now)
            record.hints = hints
            self.tickets.append(
                Ticket(None, need, self.now + timeout, repeatable, hints, 0, record)
            )
            self.scheduler.submit(self.tickets[-1], self.now)
            self.obey()

    @precondition(lambda self: self.tickets)
    @rule(number=picks)
    def leave(self, number):
        self.scheduler.leave(pick(self.tickets[-12:], number), self.now)
        self.obey()

    # Work

    @precondition(lambda self: self.running)
    @rule(number=picks, result=st.sampled_from([*Result, Result.OK]))
    def finish(self, number, result):
        lease = pick(self.running, number)
        self.end(lease)
        if result in (Result.UNSENT, Result.REFUSED):
            self.times_sent[lease.ticket] -= 1
        self.scheduler.finish(lease, result, self.now)
        self.obey()

    @precondition(lambda self: self.workers)
    @rule(number=picks)
    def fail_fast(self, number):
        worker = pick(self.workers.values(), number)
        for _ in range(6):
            self.arrive(Need(worker=worker.name), inf, False, 1)
            for lease in [lease for lease in self.running if lease.worker is worker][-1:]:
                self.end(lease)
                self.scheduler.finish(lease, Result.FAILED, self.now)
                self.obey()

    @precondition(lambda self: any(lease.batch for lease in self.running))
    @rule(number=picks)
    def break_a_batch(self, number):
        batch = pick([lease.batch for lease in self.running if lease.batch], number)
        for lease in [lease for lease in self.running if lease.batch is batch]:
            self.end(lease)
            self.scheduler.finish(lease, Result.BROKE, self.now)
            self.obey()

    @precondition(lambda self: self.workers)
    @rule(number=picks, most=st.sampled_from([0, UNLIMITED]))
    def limit_jobs(self, number, most):
        self.scheduler.set_limit(pick(self.workers.values(), number), "test", JOBS, most)
        self.obey()

    @precondition(lambda self: self.running)
    @rule(number=picks)
    def fall_silent(self, number):
        lease = pick(self.running, number)
        self.scheduler.time_out(lease, self.now)
        self.obey()
        assert lease in lease.worker.leases

    @precondition(lambda self: self.ended_leases)
    @rule(number=picks, result=st.sampled_from(Result))
    def answer_late(self, number, result):
        lease = pick(self.ended_leases, number)
        before = self.snapshot()
        self.scheduler.finish(lease, result, self.now)
        self.scheduler.time_out(lease, self.now)
        if lease not in self.slots_held():
            self.scheduler.revoke(lease)
        assert not self.scheduler.commands
        assert self.snapshot() == before

    @rule(seconds=st.sampled_from([0.01, 0.1, 1, 7, 31]), late=st.booleans())
    def pass_time(self, seconds, late):
        self.now += seconds
        if late:
            return  # Other events may come before the timer does.
        if self.scheduler.timers.next_due <= self.now:
            self.scheduler.tick(self.now)
            self.obey()
        for ticket in self.unended():
            assert self.now < ticket.deadline + 0.005
            if not (ticket.lease or ticket.need.background):
                assert ticket.waited(self.now) < POLICY.queue_timeout + 0.005

    # Membership

    @rule(name=st.sampled_from(NAMES), capacity=capacities, ready=st.booleans())
    def add_worker(self, name, capacity, ready):
        if name in self.workers:
            self.scheduler.learned.set_unstated(self.workers[name], {})
            changes = dict.fromkeys(self.workers[name].capacity, 0) | capacity
            self.scheduler.set_capacity(self.workers[name], changes, self.now)
        else:
            self.workers[name] = Worker(name, capacity)
            self.scheduler.add_worker(self.workers[name], self.now)
            self.scheduler.set_block(self.workers[name], DOWN, not ready, self.now)
        self.obey()

    @precondition(lambda self: self.workers)
    @rule(
        number=picks,
        change=st.sampled_from(["up", "up", "down", "drain", "resume", "restart", "remove"]),
    )
    def change_worker(self, number, change):
        worker = pick(self.workers.values(), number)
        if change in ("up", "down"):
            self.scheduler.set_block(worker, DOWN, change == "down", self.now)
        elif change in ("drain", "resume"):
            self.scheduler.set_block(worker, DRAINED, change == "drain", self.now)
        elif change == "restart":
            self.scheduler.reset_health(worker, self.now)
        else:
            self.scheduler.remove_worker(self.workers.pop(worker.name), self.now)
        self.obey()

    @precondition(lambda self: self.workers)
    @rule(number=picks, count=st.sampled_from([0, 1, 2, UNLIMITED, UNLIMITED]))
    def ask(self, number, count):
        worker = pick(self.workers.values(), number)
        before = self.slots_held()
        self.scheduler.asks.set_count(worker, count, self.now)
        self.obey()
        assert count == UNLIMITED or len(self.slots_held() - before) <= count

    # What is learned. Too few answers come here for that, so it is set.

    @precondition(lambda self: self.workers)
    @rule(number=picks, slowness=st.sampled_from([1.0, 4.0]))
    def find_a_speed(self, number, slowness):
        worker = pick(self.workers.values(), number)
        worker.slowness = worker.latency_weight = slowness
        self.scheduler.set_capacity(worker, {}, self.now)
        self.obey()

    @precondition(lambda self: self.workers)
    @rule(number=picks, first=st.sampled_from([None, NARROW, Count(1, Basis.ANSWERS, True)]))
    def learn_slots(self, number, first):
        worker = pick(self.workers.values(), number)
        self.scheduler.learned.set_unstated(worker, {CALLS: first} if first else {})
        self.obey()

    @precondition(lambda self: self.running)
    @rule(number=picks)
    def shed(self, number):
        pick(self.running, number).was_shed = True
        self.finish(number, Result.INCONCLUSIVE)

    # The ledger

    @rule(slow=st.booleans())
    def change_ledger(self, slow):
        self.ledger.slow = slow

    @precondition(lambda self: self.ledger.open)
    @rule(number=picks, agree=st.booleans())
    def answer(self, number, agree):
        lease = pick(self.ledger.open, number)
        del self.ledger.open[lease]
        if agree:
            self.scheduler.confirm(lease, self.now)
        else:
            self.ledger.held.pop(lease, None)
            self.scheduler.deny(lease, self.now)
        self.obey()

    @precondition(lambda self: self.running)
    @rule(number=picks)
    def revoke(self, number):
        lease = pick(self.running, number)
        lease = self.slot_of.get(lease, lease)
        self.ledger.held.pop(lease, None)
        self.scheduler.revoke(lease)
        self.obey()

    # The outside record

    def obey(self):
        self.scheduler.settle(self.now)
        commands = self.scheduler.commands
        while commands:
            match commands.popleft():
                case Start(lease):
                    assert lease not in self.running and lease not in self.ledger.open
                    assert lease.ticket not in self.endings
                    assert all(other.ticket is not lease.ticket for other in self.running)
                    self.running[lease] = None
                    self.need_of[lease] = lease.ticket.need
                    self.times_sent[lease.ticket] += 1
                    may_repeat = lease.ticket.repeatable or lease.ticket in self.were_batched
                    assert self.times_sent[lease.ticket] <= 1 + may_repeat
                    assert lease.ticket.need.worker in (None, lease.worker.name)
                    if lease.batch:
                        if lease.batch.size > 1:
                            self.were_batched.add(lease.ticket)
                        first = self.slot_of[lease] = lease.batch.first
                        assert (first.worker, first.ticket.need) == (
                            lease.worker,
                            lease.ticket.need,
                        )
                        assert [*self.slot_of.values()].count(
                            first
                        ) <= first.ticket.need.batching.most
                case Refuse(ticket, _):
                    assert ticket not in self.refused and ticket not in self.endings
                    self.refused.add(ticket)
                case Abandon(lease):
                    self.end(lease)
        self.check_new_leases_fit()
        for ticket in self.tickets:
            if ticket.ending is not None:
                assert self.endings.setdefault(ticket, ticket.ending) is ticket.ending
                quiet = ticket.ending in (Ending.ANSWERED, Ending.CALLER_LEFT)
                assert quiet != (ticket in self.refused)

    def end(self, lease):
        del self.running[lease]
        self.ended_leases.append(lease)

    def unended(self):
        return [ticket for ticket in self.tickets if ticket.ending is None]

    def holding(self):
        return [*self.running, *(lease for lease in self.ledger.open if lease in self.ledger.held)]

    def slots_held(self):
        return {self.slot_of.get(lease, lease) for lease in self.holding()}

    def usage(self, worker):
        used = Counter()
        for lease in self.slots_held():
            if lease.worker is worker:
                used.update(dict(self.need_of.get(lease, lease.ticket.need).claims))
        return used

    def check_new_leases_fit(self):
        # Capacity may be lowered under running work, so it binds only when a lease is granted.
        known = getattr(self, "known_leases", set())
        self.known_leases = self.slots_held()
        slots_before = getattr(self, "learned_slots", {})
        self.learned_slots = {w: dict(w.allowed) for w in self.workers.values()}
        for lease in self.known_leases - known:
            worker, used = lease.worker, self.usage(lease.worker)
            assert worker.ready
            assert lease.ticket.need.follow_up or not worker.draining
            for resource, _ in lease.ticket.need.claims:
                # A limit may be lowered at the end of the event that filled them.
                earlier = slots_before.get(worker, {}).get(resource, 0)
                assert used[resource] <= max(worker.allowed[resource], earlier)

    def snapshot(self):
        workers = [
            (dict(w.used), self.scheduler.failures.run_of(w), w.offer_seq, w.blocks)
            for w in self.workers.values()
        ]
        return workers, [ticket.ending for ticket in self.tickets], self.scheduler.queue.length

    @invariant()
    def its_own_books_balance(self):
        assert list(violations(self.scheduler)) == []

    @invariant()
    def nothing_waits_while_a_worker_could_serve_it(self):
        holders = {lease.ticket for lease in self.holding()}
        for worker in self.workers.values():
            excused = worker.blocks & (DRAINED | blocks.RESTING | blocks.ON_TRIAL)
            if worker.blocks & (DOWN | blocks.NOT_ASKING):
                continue
            used = self.usage(worker)
            for ticket in self.unended():
                if excused and not ticket.need.follow_up:
                    continue
                if hold := self.scheduler.queue.held.get(ticket):
                    assert ticket.wait is hold.wait
                    if hold.target is not worker:
                        continue
                if ticket not in holders and ticket.need.worker in (None, worker.name):
                    assert ticket.need.avoids == worker.name or any(
                        used[resource] + amount > worker.allowed.get(resource, 0)
                        for resource, amount in ticket.need.claims
                    )

    @invariant()
    def slots_are_held_until_the_worker_is_done(self):
        held = {lease for worker in self.workers.values() for lease in worker.leases}
        assert held == set(self.holding())

    def check_stories(self):
        recorder = self.scheduler.recorder
        over = [ticket for ticket in self.tickets if ticket.ending and not ticket.lease]
        assert Counter(recorder.archive) == Counter(ticket.record for ticket in over)
        for ticket in self.tickets:
            record = ticket.record if ticket in over else recorder.so_far(ticket, self.now)
            parts, end = divide(record, self.now), min(ticket.ended, self.now)
            assert abs(sum(part.seconds for part in parts) - (end - ticket.arrived)) < 1e-6
            assert all(part.seconds >= 0 for part in parts)
            if not (record.attempts or self.ledger.was_slow or len(record.steps) == MOST_STEPS):
                assert not [part for part in parts if part.cause in NOT_WAITS]

    def teardown(self):
        """Once the faults stop, everything is served."""
        self.check_stories()
        self.ledger.slow = False
        while self.ledger.open:
            self.answer(0, agree=True)
        for worker in self.workers.values():
            self.scheduler.asks.set_count(worker, UNLIMITED, self.now)
            self.scheduler.set_limit(worker, "test", JOBS, UNLIMITED)
            self.obey()
        everything = {CALLS: 1, "model:x": 1, "model:y": 1, "loads": 1, "memory": 5, LAST_TRIES: 1}
        everything[JOBS] = UNLIMITED
        self.pass_time(0.01, late=False)
        served = [ticket for ticket in self.unended() if ticket.deadline == inf]
        served = [ticket for ticket in served if ticket.lease or ticket.expires > self.now + 5]
        for name in NAMES:
            self.add_worker(name, everything, True)
            self.scheduler.set_block(self.workers[name], DOWN, False, self.now)
            self.scheduler.set_block(self.workers[name], DRAINED, False, self.now)
            self.scheduler.reset_health(self.workers[name], self.now)
            self.obey()
        queue = self.scheduler.queue
        while self.running or queue.held or any(each.need.avoids for each in self.unended()):
            self.finish(0, Result.OK) if self.running else self.pass_time(0.01, late=False)
        assert all(ticket.ending is Ending.ANSWERED for ticket in served)
        self.pass_time(0.01, late=False)
        assert not self.unended()
        self.check_stories()
        for worker in self.workers.values():
            self.scheduler.learned.set_unstated(worker, {})
        self.scheduler.impatience.set_timer(None, inf)
        self.scheduler.stalls.set_timer(None, inf)
        assert (self.scheduler.queue.length, len(self.scheduler.timers), self.ledger.held) == (
            0,
            0,
            {},
        )
        assert not any(any(worker.used.values()) for worker in self.workers.values())


TestScheduler = SchedulerMachine.TestCase
TestScheduler.settings = settings(
    max_examples=150,
    stateful_step_count=60,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
