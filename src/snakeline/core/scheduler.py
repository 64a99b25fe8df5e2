"""One pool's queue and its only account of capacity.

Each public method is an event. When it returns, no ticket waits while a worker that could serve it
has room, unless it is held for a better one, and `commands` holds what must now be done.

Two moves keep that promise. `_place` runs when a ticket needs a worker, and `_fill` when a worker
may have gained room. Neither looks beyond the front of a sub-queue or the top of its heap.
What is first in a sub-queue, and which worker is best, is for the policies to say.

If it has a `placement`, that is told what happens to tickets and workers, and must be settled after
each event. If it has `others`, they may have the first claim to a worker's room.
"""

from collections import deque
from dataclasses import dataclass
from math import inf
from typing import Final

from snakeline.core.capacity.learner import SlotLearner
from snakeline.core.commands import Abandon, Announce, Command, Refuse, Start
from snakeline.core.group.remote_demand import RemoteDemand
from snakeline.core.health.ejection import Containment
from snakeline.core.health.retries import RetryBudget
from snakeline.core.ledger import Ledger, LocalLedger
from snakeline.core.picker import Hold
from snakeline.core.placement.placement import Placement
from snakeline.core.placement.records import Load, PlacedModel
from snakeline.core.policies.learning import Learning
from snakeline.core.queue.fair_order import put_off
from snakeline.core.queue.index import WorkerIndex
from snakeline.core.queue.queue import Queue
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.stories.recorder import Recorder
from snakeline.core.ticket import (
    ANSWERED,
    ANY_SLOT,
    BROKE,
    CALLS,
    FREE,
    FREED,
    NO_HINTS,
    OK,
    UNSENT,
    Batch,
    Choice,
    Ending,
    Lease,
    Need,
    Result,
    Ticket,
    Wait,
)
from snakeline.core.timers import Timers
from snakeline.core.worker import Worker

# A dying process closes its sockets one by one, and for a moment can still be sent work.
REST_AFTER_BREAK: Final = 0.05


@dataclass(frozen=True, slots=True)
class Policy:
    queue_limit: int
    queue_timeout: float
    stuck_timeout: float
    retries: int
    short_first: bool = False
    affinity_wait: float = 0.5


class Scheduler:
    def __init__(self, policy: Policy, ledger: Ledger | None = None) -> None:
        self.policy = policy
        self.commands: deque[Command] = deque()
        self.index = WorkerIndex()
        self.timers: Timers[Ticket | Lease | Worker | PlacedModel | SlotLearner | RemoteDemand] = (
            Timers()
        )
        self.others: RemoteDemand | None = None
        self.placement: Placement | None = None  # Set it before adding a worker.
        self.learning = Learning(self.index)
        self.recorder = Recorder(self.index)
        self.queue = Queue(self.index, self.learning, self.recorder)
        self.ledger = ledger or LocalLedger()
        self._containment = Containment()
        self._retries = RetryBudget()
        self._tickets_seen = 0
        self._turns = 0
        self._slots_due = inf  # As last put on the agenda.

    @property
    def requests_waiting(self) -> int:
        return self.queue.length - self.queue.in_background

    # Tickets

    def submit(self, ticket: Ticket, now: float) -> None:
        self._tickets_seen = ticket.number = self._tickets_seen + 1
        ticket.arrived = ticket.turn = now
        need, shares = ticket.need, self.learning.shares
        is_usual = ticket.hints is NO_HINTS and not (need.background or shares.are_contested)
        ticket.share = shares.usual if is_usual else shares.share_of(ticket)
        if self.policy.short_first and not (need.background or need.follow_up):
            put_off(ticket, self.learning.costs.claimed(ticket), self.policy.queue_timeout / 4)
        model = need.model
        if model is not None and self.placement and (ending := self.placement.admit(model, now)):
            self._refuse(ticket, ending, now)
            return
        self._place(ticket, now, returning=False)
        if self.queue.length:
            self._adapt(now)

    def leave(self, ticket: Ticket, now: float) -> None:
        """The caller has gone. Work that was sent keeps its slot until `finish`."""
        if ticket.ending is None:
            self._end(ticket, Ending.CALLER_LEFT, now)

    def refuse(self, ticket: Ticket, ending: Ending, now: float) -> None:
        """The ticket can no longer be served. Work that was sent keeps its slot until `finish`."""
        if ticket.ending is None:
            self._refuse(ticket, ending, now)

    def finish(self, lease: Lease, result: Result, now: float) -> None:
        """The worker is done with a started lease. Any later report of it changes nothing."""
        if not lease.live:
            return
        ticket, worker = lease.ticket, lease.worker
        verdict, model = result, ticket.need.model
        if model is not None and self.placement:
            is_about_worker = self.placement.note_work(lease, model, result, now)
            verdict = result if is_about_worker else Result.INCONCLUSIVE
        self.learning.note_end(lease, result, now)
        self._release(lease, now)
        self._containment.successes += result is OK
        if result is not OK or worker.failures:
            self._judge(lease, verdict, now)
        if ticket.ending is None and (result is UNSENT or result is BROKE):
            self._retry(lease, result, now)
        else:
            if ticket.ending is None:
                ticket.ending = ANSWERED
                ticket.ended = now
                if ticket.deadline != inf:
                    self.timers.discard(ticket)
                    self.learning.deadlines.note(missed=False)
            self.recorder.close(ticket, lease, result, now)
        if lease.was_shed:
            self._adapt(now)  # Or its slot would be filled again, only to be refused.
        self._fill(worker, now)
        if not self.learning.is_sampling:
            self._adapt(now)

    def timed_out(self, lease: Lease, now: float) -> None:
        """The worker has been silent too long. It may still be computing, so the slot is kept.

        The items of a batch are not refused, but run again when their worker has been replaced.
        """
        if lease.live and not lease.timed_out:
            lease.timed_out = True
            self.timers.set(lease, now + self.policy.stuck_timeout)
            if lease.ticket.ending is None and not lease.is_rerun_if_broken:
                self._refuse(lease.ticket, Ending.WORK_TIMEOUT, now)

    def tick(self, now: float) -> None:
        """Time has passed. This is needed no sooner than `agenda.next_due`."""
        for item in self.timers.take_due(now):
            if isinstance(item, Ticket):
                self._fall_due(item, now)
            elif isinstance(item, Lease):
                self._write_off(item, BROKE if item.ticket.ending is None else Result.FAILED, now)
            elif isinstance(item, Worker):
                item.resting = False
                self._fill(item, now)
            elif isinstance(item, SlotLearner):
                self._adapt(now)
            elif isinstance(item, RemoteDemand):
                item.fall_due(now)
            elif self.placement:
                self.placement.dirty_models[item] = None

    def shut_down(self, now: float) -> None:
        """Give up on everything that waits or runs."""
        for ticket in list(self.queue):
            self._refuse(ticket, Ending.SHUTTING_DOWN, now)
        for worker in self.index.workers.values():
            if self.placement:
                self.set_ready(worker, False, now)  # Or it would be given the next load.
                self.placement.remove_worker(worker, now)
            for lease in list(worker.leases):
                if lease.ticket.ending is None:
                    self._refuse(lease.ticket, Ending.SHUTTING_DOWN, now)
                self._write_off(lease, Result.INCONCLUSIVE, now)

    # Workers

    def add_worker(self, worker: Worker, now: float) -> None:
        self.index.add(worker, now)
        if self.placement:
            self.placement.add_worker(worker, now)
        self._reconsider(worker, now)

    def remove_worker(self, worker: Worker, now: float) -> None:
        """The worker is gone, and with it whatever it was running."""
        self.set_ready(worker, False, now)
        if self.placement:
            self.placement.remove_worker(worker, now)
        for lease in list(worker.leases):
            if lease.confirmed:
                self._write_off(lease, BROKE, now)
            else:
                self.finish(lease, UNSENT, now)
        self._pardon(worker)
        self._containment.note(worker)
        self.set_learning(worker, False, now)
        self.learning.speeds.forget(worker)
        self.index.remove(worker)
        if self.placement:
            del self.placement.inventory.of[worker]

    def set_capacity(self, worker: Worker, changes: dict[str, int], now: float) -> None:
        """Change some of what the worker has. Running work is kept, even beyond the new amounts."""
        for resource, amount in changes.items():
            self.index.set_amount(worker, resource, amount, now)
        if self.others:
            self.others.dirty_workers[worker] = None
        self._fill(worker, now)

    def set_learning(self, worker: Worker, learns: bool, now: float) -> None:
        """Whether its slots are learned. When that ends, it keeps them until it is given others."""
        if learns != worker.learns:
            worker.learns, worker.knows_slots = learns, True
            (self.learning.slots.add if learns else self.learning.slots.remove)(worker)
            self._adapt(now)

    def set_ready(self, worker: Worker, ready: bool, now: float) -> None:
        worker.ready = ready
        self._reconsider(worker, now)

    def set_draining(self, worker: Worker, draining: bool, now: float) -> None:
        worker.draining = draining
        self._reconsider(worker, now)

    def set_asks(self, worker: Worker, count: int, now: float) -> None:
        """A worker that pulls its work is given none but what it asks for, nor beyond its slots."""
        worker.asks = count
        self._fill(worker, now)

    def set_job_limit(self, worker: Worker, most: int, now: float) -> None:
        worker.job_limit = most
        if self.others:
            self.others.dirty_workers[worker] = None
        self._fill(worker, now)

    def reset_health(self, worker: Worker, now: float) -> None:
        """Forget the worker's failures and speed, as when its process has been replaced."""
        self._pardon(worker)
        self.learning.speeds.forget(worker)
        self._reconsider(worker, now)

    def least_busy(self) -> Worker | None:
        """A worker in service, for work that takes no slot. Nothing is reserved."""
        subqueue = self.index.anywhere
        worker = subqueue.best()
        if worker is not None and worker.in_service:
            return worker
        return next(iter(subqueue.in_service), None)

    def has_room(self, need: Need) -> bool:
        """Whether a ticket with this need would start at once."""
        subqueue = self.index.subqueues.get(need) or self.index.open(need)
        worker = subqueue.best()
        self.index.tidy(subqueue)
        return worker is not None

    def start_on(self, ticket: Ticket, worker: Worker, now: float) -> None:
        """In place of `submit`, for a ticket whose room is already known to be there."""
        self._tickets_seen = ticket.number = self._tickets_seen + 1
        ticket.share, ticket.turn = self.learning.shares.usual, ticket.arrived
        self._grant(ticket, worker, FREE, now)
        self._fill(worker, now)

    # The ledger's answers

    def confirm(self, lease: Lease, now: float) -> None:
        if lease.live and not lease.confirmed:
            lease.confirmed = True
            lease.started = now
            self.commands.append(Start(lease))
            if lease.ticket.need.batching and lease.worker.ready and not lease.worker.withheld:
                self._fill_batch(lease, now)
                self._offer(lease.worker)

    def deny(self, lease: Lease, now: float) -> None:
        """The slot is in use elsewhere. The ticket goes back to the front of the queue."""
        if lease.live and not lease.confirmed:
            lease.counted = False
            lease.worker.withheld = True
            if isinstance(lease.ticket, Load) and self.placement:
                self.placement.call_off(lease.ticket, now)
            else:
                self.finish(lease, UNSENT, now)

    def revoke(self, lease: Lease, now: float) -> None:
        """The ledger no longer counts the lease. The worker computes on, so it is counted here."""
        if batch := lease.batch:  # Only its first lease is known to the ledger.
            holds_slot = batch.live > 0 and lease is batch.first
        else:
            holds_slot = lease.live and lease.confirmed
        if holds_slot:
            lease.counted = False
            lease.worker.withheld = True
            self._fill(lease.worker, now)

    def reopen(self, worker: Worker, now: float) -> None:
        worker.withheld = False
        self._fill(worker, now)

    # The two moves

    def _place(self, ticket: Ticket, now: float, returning: bool) -> None:
        """Give the ticket the best free worker, or else a place in its sub-queue."""
        if ticket.deadline <= now:
            self._refuse(ticket, Ending.DEADLINE, now)
            return
        need = ticket.need
        subqueue = self.index.subqueues.get(need)
        if subqueue is None:
            if need.model is not None and (worker := self.index.free_among_few(need)):
                self._assign(ticket, worker, now)
                return
            subqueue = self.index.open(need)
        if (worker := subqueue.best()) is not None:
            self._assign(ticket, worker, now)
        elif returning or need.background:
            self._enqueue(ticket, subqueue, returning, now)
        else:
            self._admit(ticket, subqueue, now)
        if need is not ANY_SLOT and need in self.index.subqueues:
            self.index.tidy(subqueue)

    def _fill(self, worker: Worker, now: float) -> None:
        """Give the worker the first tickets that it has room for."""
        worker.turn = -1  # Not on offer until it has been filled.
        if others := self.others:
            others.take_back(worker)
        while self.queue.length and (ticket := self.queue.next_for(worker)):
            if others and others.go_first(worker, ticket, now):
                break
            if not self._is_still_in_time(ticket, now):
                continue
            self._dequeue(ticket, now)
            if isinstance(choice := self._choose(ticket, worker), Hold):
                self._hold(ticket, choice, now)
            else:
                self._grant(ticket, worker, FREED, now)
        if others:
            others.go_first(worker, None, now)  # Or a newcomer here would pass them.
        self._offer(worker)
        if self.placement:
            self.placement.dirty_workers[worker] = None

    # The policies' say

    def _assign(self, ticket: Ticket, free: Worker, now: float) -> None:
        choice = self._choose(ticket, free)
        if isinstance(choice, Hold):
            self._hold(ticket, choice, now)
        else:
            self._grant(ticket, choice, FREE, now)
            self._offer(choice)

    def _choose(self, ticket: Ticket, free: Worker) -> Worker | Hold:
        if free.latency_weight == 1 and not ticket.hints.keys:
            return free
        choice = self.learning.preference.choose(ticket, free, self.policy.affinity_wait)
        is_full = self.requests_waiting >= self.policy.queue_limit
        return free if is_full and isinstance(choice, Hold) else choice

    def _hold(self, ticket: Ticket, hold: Hold, now: float) -> None:
        self.queue.hold(ticket, hold, now)
        self._set_expiry(ticket)
        self.timers.set(ticket, now + min(hold.seconds, (ticket.expires - now) / 2))

    def _admit(self, ticket: Ticket, subqueue: SubQueue, now: float) -> None:
        """Let a newcomer wait, unless it is sure to be late or has the least claim to a place."""
        learning = self.learning
        if ticket.deadline != inf and subqueue.in_service:
            ahead = subqueue.line.surely_ahead_of(ticket)
            if learning.deadlines.is_hopeless(ticket, ahead, learning.running, now):
                self._refuse(ticket, Ending.DEADLINE, now)
                return
        displaced = None
        if self.requests_waiting >= self.policy.queue_limit:
            displaced = learning.shares.displaced_by(ticket.share) or ticket
        if displaced is not ticket:
            self._enqueue(ticket, subqueue, False, now)
        if displaced is not None:
            self._refuse(displaced, Ending.QUEUE_FULL, now)

    def _is_still_in_time(self, ticket: Ticket, now: float) -> bool:
        """If not, it is refused."""
        learning = self.learning
        if ticket.expires <= now:
            self._expire(ticket, now)
        elif ticket.deadline != inf and learning.deadlines.is_too_risky(
            ticket, self.requests_waiting, learning.running, now
        ):
            self._refuse(ticket, Ending.DEADLINE, now)
        return ticket.ending is None

    def _adapt(self, now: float) -> None:
        """Put into effect what has been learned of the workers' slots and speeds."""
        slots, speeds = self.learning.slots, self.learning.speeds
        if slots.workers:
            # With nothing running, as at zero workers, it is not the slots that anything waits for.
            waiting = self.queue.length if self.learning.running else 0
            slots.decide(waiting, self.learning.shares.are_contested, now)
            if slots.changed:
                self._apply_slots(now)
            if not waiting:
                self.timers.discard(slots)
            elif slots not in self.timers or slots.due < self._slots_due:
                self._slots_due = slots.due
                self.timers.set(slots, slots.due)
        while speeds.changed:
            self._fill(speeds.changed.popitem()[0], now)

    def _apply_slots(self, now: float) -> None:
        """One slot at a time to each, so that what waits is spread evenly."""
        learner = self.learning.slots
        wanted = {w: learner.slots_for(w) for w in sorted(learner.changed, key=lambda w: w.turn)}
        learner.changed.clear()
        while wanted:
            for worker, slots in list(wanted.items()):
                worker.knows_slots = learner.is_sure_of(worker)
                step = min(slots, worker.slots + 1) if self.queue.length else slots
                self.set_capacity(worker, {CALLS: step}, now)
                if step == slots:
                    del wanted[worker]

    # Bookkeeping

    def _offer(self, worker: Worker) -> None:
        self._turns = worker.turn = self._turns + 1
        for subqueue in worker.subqueues:
            subqueue.offer(worker)

    def _enqueue(self, ticket: Ticket, subqueue: SubQueue, at_front: bool, now: float) -> None:
        self.queue.add(ticket, subqueue, at_front, now)
        if ticket.need.model is not None and self.placement:
            self.placement.note_waiting(ticket, ticket.need.model, at_front)
        self._set_expiry(ticket)
        self.timers.set(ticket, ticket.expires)

    def _set_expiry(self, ticket: Ticket) -> None:
        patience = inf if ticket.need.background else self.policy.queue_timeout
        ticket.expires = ticket.arrived + ticket.worked + patience
        if ticket.deadline != inf:
            ticket.expires = min(ticket.expires, self.learning.deadlines.last_chance(ticket))

    def _dequeue(self, ticket: Ticket, now: float) -> None:
        self.timers.discard(ticket)
        if self.queue.remove(ticket, now) and ticket.need.model is not None and self.placement:
            self.placement.note_gone(ticket, ticket.need.model)

    def _grant(self, ticket: Ticket, worker: Worker, choice: Choice, now: float) -> None:
        lease = ticket.lease = Lease(ticket, worker, choice, now)
        worker.leases[lease] = None
        for resource, amount in ticket.need.claims:
            worker.used[resource] += amount
        if worker.asks > 0:
            worker.asks -= 1
        if ticket.need.background:
            self.queue.running_in_background += 1
            self.queue.passes = 0
        self.learning.note_start(lease, now)
        if worker.contained and not ticket.need.follow_up:
            worker.trial, lease.choice = lease, Choice.TRIAL
        if ticket.deadline != inf:
            self.timers.set(ticket, ticket.deadline)
        if self.ledger.reserve(lease):
            lease.confirmed = True
            self.commands.append(Start(lease))
            if ticket.need.batching:
                self._fill_batch(lease, now)

    def _fill_batch(self, first: Lease, now: float) -> None:
        """Start the tickets of its kind that already wait. No slot is ever kept idle for more."""
        need, worker = first.ticket.need, first.worker
        subqueue = self.index.subqueues.get(need)
        if not (need.batching and subqueue and subqueue.tickets and worker.in_service):
            return
        batch = first.batch = Batch(first)
        while subqueue.tickets and batch.size < need.batching.most:
            ticket = subqueue.line.first()
            if not self._is_still_in_time(ticket, now):
                continue
            self._dequeue(ticket, now)
            lease = ticket.lease = Lease(ticket, worker, Choice.BATCH, now)
            lease.batch, lease.confirmed, lease.counted = batch, True, False
            lease.is_rerun_if_broken = first.is_rerun_if_broken = True
            batch.size = batch.live = batch.size + 1
            self.queue.running_in_background += need.background
            worker.leases[lease] = None
            self.learning.note_start(lease, now)
            self.timers.set(ticket, ticket.deadline)
            self.commands.append(Start(lease))

    def _release(self, lease: Lease, now: float) -> None:
        worker, need = lease.worker, lease.ticket.need
        lease.live = False
        lease.ticket.lease = None
        del worker.leases[lease]
        worker.turn = -1  # Not on offer again until it has been filled.
        if need.background:
            self.queue.running_in_background -= 1
        if lease.timed_out:
            self.timers.discard(lease)
        if batch := lease.batch:
            batch.live -= 1
            if batch.live:
                return
            lease = batch.first
            lease.batch = None  # Else each batch is a cycle for the garbage collector.
        for resource, amount in need.claims:
            worker.used[resource] -= amount
            if resource == CALLS:
                worker.busy += now - lease.started
        if lease.counted:
            self.ledger.release(lease)

    def _retry(self, lease: Lease, result: Result, now: float) -> None:
        ticket = lease.ticket
        if ticket.record is not None:
            self.recorder.note_attempt(ticket.record, lease, result, now)
        if result is BROKE:
            ticket.worked += now - lease.started
            if lease.is_rerun_if_broken:
                ticket.need, ticket.repeats = ticket.need.alone(), ticket.repeats + 1
            elif not self._retries.spend(ticket, self.policy.retries, self._tickets_seen):
                self._refuse(ticket, Ending.WORKER_BROKE, now)
                return
        elif ticket.waited(now) >= self.policy.queue_timeout and not ticket.need.background:
            self._refuse(ticket, Ending.NO_WORKER, now)
            return
        self._place(ticket, now, returning=True)

    def _write_off(self, lease: Lease, result: Result, now: float) -> None:
        if lease.live:
            self.commands.append(Abandon(lease))
            self.finish(lease, result, now)

    def _fall_due(self, ticket: Ticket, now: float) -> None:
        if ticket in self.learning.preference.held:
            self._dequeue(ticket, now)
            self._place(ticket, now, returning=True)
        else:
            self._expire(ticket, now)

    def _expire(self, ticket: Ticket, now: float) -> None:
        is_patient = ticket.need.background or ticket.waited(now) < self.policy.queue_timeout
        if ticket.deadline <= now or (ticket.deadline != inf and is_patient):
            ending = Ending.DEADLINE
        elif (wait := self.queue.wait_of(ticket)) is Wait.NO_WORKER:
            ending = Ending.NO_WORKER
        elif wait is Wait.MODEL:
            has_workers = self.index.anywhere.in_service
            ending = Ending.MODEL_NOT_LOADED if has_workers else Ending.NO_WORKER
        else:
            ending = Ending.QUEUE_TIMEOUT
        self._refuse(ticket, ending, now)

    def _refuse(self, ticket: Ticket, ending: Ending, now: float) -> None:
        self.commands.append(Refuse(ticket, ending))
        if ending is Ending.DEADLINE:
            self.learning.deadlines.note(missed=True)
        self._end(ticket, ending, now)

    def _end(self, ticket: Ticket, ending: Ending, now: float) -> None:
        ticket.ending = ending
        ticket.ended = now
        self.timers.discard(ticket)
        if ticket.lease is None:
            self._dequeue(ticket, now)
            self.recorder.close(ticket, None, None, now)
        elif not ticket.lease.confirmed:
            self.finish(ticket.lease, UNSENT, now)

    # Condition

    def _judge(self, lease: Lease, result: Result, now: float) -> None:
        worker = lease.worker
        if result is BROKE and worker.resting and lease.ticket.need.batching and not worker.trial:
            return  # One break takes a whole batch with it, and counts once.
        was_contained = worker.contained
        rest = self._containment.judge(lease, result)
        if result is BROKE and not worker.resting:
            rest = max(rest, REST_AFTER_BREAK)
        if rest:
            worker.resting = True
            self.timers.set(worker, now + rest)
        if worker.contained != was_contained:
            self.commands.append(Announce(worker, worker.contained))
        self._note_condition(worker, now)

    def _pardon(self, worker: Worker) -> None:
        self._containment.reset_health(worker)
        worker.resting = False
        self.timers.discard(worker)

    def _note_condition(self, worker: Worker, now: float) -> None:
        self._containment.note(worker)
        if self.others:
            self.others.dirty_workers[worker] = None
        for subqueue in worker.subqueues:
            subqueue.note_service(worker)
            subqueue.note_outage(now)

    def _reconsider(self, worker: Worker, now: float) -> None:
        self._note_condition(worker, now)
        self._fill(worker, now)
        if not worker.in_service:
            for ticket in self.learning.preference.held_for(worker):
                self._fall_due(ticket, now)
        for other in self._containment.last_resorts():
            self._pardon(other)
            self.commands.append(Announce(other, contained=False))
            self._note_condition(other, now)
            self._fill(other, now)
        self._adapt(now)
