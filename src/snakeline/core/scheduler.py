"""One pool's queue and its only account of capacity.

Tell the scheduler what has happened, and then call `settle`. After that, no ticket waits while a
worker that could serve it has room, unless it is held for a better one, and `commands` holds what
must now be done.

Two moves keep that promise. `_place` runs when a ticket needs a worker, and `_fill` when workers
may have gained room. Neither looks beyond the front of a sub-queue or the top of its heap. All else
is left to plug-ins, which `build` adds.
"""

from math import inf
from typing import cast

from snakeline.core.blocks import DOWN, RESERVED_ELSEWHERE
from snakeline.core.commands import Abandon, Refuse, Start
from snakeline.core.control import Control, Policy
from snakeline.core.need import ANY_SLOT, CALLS, NO_HINTS, Need
from snakeline.core.picker import Picker
from snakeline.core.plugin import Gate, Hooks, Plugin, Scorer
from snakeline.core.queue.queue import Hold
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.reasons import (
    ANSWERED,
    BROKE,
    FREE,
    FREED,
    REFUSED,
    UNSENT,
    Choice,
    Ending,
    Result,
    Wait,
)
from snakeline.core.state import Batch, Lease, Ticket, Worker


class Scheduler(Control):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._plugins: list[Plugin] = []
        self._hooks = Hooks([])
        self._picker = Picker(self.queue, self.index, Gate(self))
        self._offers = 0

    def add_plugins(self, *plugins: Plugin) -> None:
        """Add them before the first worker."""
        self._plugins += plugins
        self._hooks = Hooks(self._plugins)
        self._picker.scorers = [each for each in self._plugins if isinstance(each, Scorer)]
        for plugin in plugins:
            if isinstance(plugin, Gate):
                self._picker.gate = plugin

    def settle(self, now: float) -> None:
        for plugin in self._hooks.before_fill:
            plugin.before_fill(now)
        is_unsettled = True
        while is_unsettled:
            while self._changed or self._dirty:
                self._tell_of_changes(now)
                self._fill(now)
            is_unsettled = any(plugin.settle(now) for plugin in self._hooks.settle)

    def tick(self, now: float) -> None:
        """Time has passed. This is needed no sooner than `timers.next_due`."""
        for item in self.timers.take_due(now):
            if isinstance(item, Lease):
                self._write_off(item, BROKE if item.ticket.ending is None else Result.FAILED, now)
            elif not isinstance(item, Ticket):
                plugin, key = cast("tuple[Plugin, object]", item)
                plugin.on_timer(key, now)
            elif item in self.queue.held:
                self.place_again(item, item.need, now)
            else:
                self._expire(item, now)

    def shut_down(self, now: float) -> None:
        """Give up on everything that waits or runs."""
        for ticket in list(self.queue):
            self.refuse(ticket, Ending.SHUTTING_DOWN, now)
        for worker in self.index.workers.values():
            for lease in list(worker.leases):
                self.refuse(lease.ticket, Ending.SHUTTING_DOWN, now)
                self._write_off(lease, Result.INCONCLUSIVE, now)

    # Tickets

    def submit(self, ticket: Ticket, now: float) -> None:
        self.tickets_seen = ticket.number = self.tickets_seen + 1
        ticket.arrived = ticket.order_time = now
        shares = self.queue.shares
        is_usual = ticket.hints is NO_HINTS and not (ticket.need.background or shares.are_contested)
        ticket.share = shares.usual if is_usual else shares.share_of(ticket)
        for plugin in self._hooks.check_arrival:
            if (ending := plugin.check_arrival(ticket, now)) is not None:
                self.refuse(ticket, ending, now)
                return
        self._place(ticket, now, returning=False, at_front=False)

    def start_on(self, ticket: Ticket, worker: Worker, now: float) -> None:
        self.tickets_seen = ticket.number = self.tickets_seen + 1
        ticket.share, ticket.order_time = self.queue.shares.share_of(ticket), ticket.arrived
        self._grant(ticket, worker, FREE, now)
        self.refill(worker)

    def place_again(self, ticket: Ticket, need: Need, now: float) -> None:
        was_aside = ticket in self.queue.aside  # Such tickets return in order, so each goes last.
        self._dequeue(ticket, now)
        ticket.need = need if need.awaits is None else need._replace(awaits=None)
        self._place(ticket, now, returning=True, at_front=not was_aside)

    def set_aside(self, ticket: Ticket, wait: Wait, now: float) -> None:
        self._dequeue(ticket, now)
        self.queue.aside[ticket] = ticket.wait = wait
        self._begin_wait(ticket, None, now)
        self.timers.set(ticket, ticket.expires)

    def leave(self, ticket: Ticket, now: float) -> None:
        """The caller has gone. Work that was sent keeps its slot until `finish`."""
        if ticket.ending is None:
            self._end(ticket, Ending.CALLER_LEFT, now)

    def refuse(self, ticket: Ticket, ending: Ending, now: float) -> None:
        if ticket.ending is None:
            self.commands.append(Refuse(ticket, ending))
            self._end(ticket, ending, now)

    def finish(self, lease: Lease, result: Result, now: float) -> None:
        if not lease.live:
            return
        lease.result = result
        for plugin in self._hooks.on_finish:
            plugin.on_finish(lease, result, now)
        self._release(lease, now)
        ticket = lease.ticket
        if ticket.ending is not None:
            self._close(ticket, now)
        elif result is UNSENT or result is BROKE or result is REFUSED:
            self._retry(lease, result, now)
        else:
            ticket.ending, ticket.ended = ANSWERED, now
            if ticket.deadline != inf:
                self.timers.discard(ticket)
            self._close(ticket, now)

    def time_out(self, lease: Lease, now: float) -> None:
        """The worker has been silent too long. It may still be computing, so the slot is kept.

        The items of a batch are not refused, but run again when their worker has been replaced.
        """
        if lease.live and not lease.timed_out:
            lease.timed_out = True
            self.timers.set(lease, now + self.policy.stuck_timeout)
            if not lease.is_rerun_if_broken:
                self.refuse(lease.ticket, Ending.WORK_TIMEOUT, now)

    # Workers

    def add_worker(self, worker: Worker, now: float) -> None:
        self.index.add(worker, now)
        for plugin in self._plugins:
            plugin.on_add(worker, now)
        self.set_capacity(worker, {}, now)

    def reset_health(self, worker: Worker, now: float) -> None:
        """The worker's process has been replaced."""
        for plugin in self._plugins:
            plugin.on_reset(worker, now)
        self.set_capacity(worker, {}, now)

    def remove_worker(self, worker: Worker, now: float) -> None:
        """The worker is gone, and with it whatever it was running."""
        self.set_block(worker, DOWN, True, now)
        for lease in list(worker.leases):
            if lease.confirmed:
                self._write_off(lease, BROKE, now)
            else:
                self.finish(lease, UNSENT, now)
        self.reset_health(worker, now)
        self._tell_of_changes(now)
        for plugin in self._plugins:
            plugin.on_remove(worker, now)
        self.index.remove(worker)
        self._changed.pop(worker, None)

    # The ledger's answers

    def confirm(self, lease: Lease, now: float) -> None:
        if lease.live and not lease.confirmed:
            lease.started = now
            self._start(lease, now)
            if lease.batch:
                self.refill(lease.worker)

    def deny(self, lease: Lease, now: float) -> None:
        """The slot is in use elsewhere. The ticket goes back to the front of the queue."""
        if lease.live and not lease.confirmed:
            lease.counted = False
            self.finish(lease, UNSENT, now)

    def revoke(self, lease: Lease) -> None:
        """The ledger no longer counts the lease. The worker computes on, so it is counted here."""
        lease.counted = False

    # The two moves

    def _place(self, ticket: Ticket, now: float, returning: bool, at_front: bool) -> None:
        """Give the ticket the best free worker, or else a place in its sub-queue."""
        if ticket.deadline <= now:
            self.refuse(ticket, Ending.DEADLINE, now)
            return
        if self._is_diverted(ticket, not returning, now):
            return
        need, index, is_barred = ticket.need, self.index, self.queue.bars(ticket)
        subqueue = index.anywhere if need is ANY_SLOT else index.subqueues.get(need)
        if subqueue is None:
            if need.model is not None and not is_barred and (worker := index.free_among_few(need)):
                self._assign(ticket, worker, returning, now)
                return
            subqueue = index.open(need)
        worker = None if is_barred else subqueue.best()
        if worker is None and not (is_barred and need.background):
            worker = self._find_room(ticket, subqueue, now)
        if worker is not None:
            self._assign(ticket, worker, returning, now)
        elif returning or need.background:
            self._enqueue(ticket, subqueue, at_front, now)
        else:
            self._admit(ticket, subqueue, now)
        if need is not ANY_SLOT and need in index.subqueues:
            index.drop_if_unused(index.subqueues[need])

    def _is_diverted(self, ticket: Ticket, is_new: bool, now: float) -> bool:
        return any(plugin.divert(ticket, is_new, now) for plugin in self._hooks.divert)

    def _find_room(self, ticket: Ticket, subqueue: SubQueue, now: float) -> Worker | None:
        for plugin in self._hooks.find_room:
            if (worker := plugin.find_room(ticket, subqueue, now)) is not None:
                return worker
        return None

    def _fill(self, now: float) -> None:
        """The dirty workers take one ticket each in turn, so that a backlog is spread evenly."""
        dirty = self._dirty
        for worker in dirty:
            if worker.ready and self._take_next(worker, now):
                dirty.append(worker)
                continue
            worker.is_dirty = False
            self._offer(worker)
            if self.queue.held and not worker.in_service:
                for ticket in list(self.queue.held_for.get(worker, ())):
                    self.place_again(ticket, ticket.need, now)
            for plugin in self._hooks.on_offer:
                plugin.on_offer(worker, now)
        dirty.clear()

    # From the queue to a worker

    def _assign(self, ticket: Ticket, free: Worker, returning: bool, now: float) -> None:
        may_wait = self.queue.requests < self.policy.queue_limit
        choice = self._picker.choose(ticket, free, may_wait, now)
        if isinstance(choice, Hold):
            self._hold(ticket, choice, not returning, now)
        else:
            self._grant(ticket, choice, FREE, now)
            self._offer(choice)

    def _take_next(self, worker: Worker, now: float) -> bool:
        """Deal with the first ticket that the worker has room for. Return False if it has none."""
        ticket = self._next_for(worker, now)
        if ticket is None:
            return False
        if not self._may_start(ticket, now):
            return True
        choice = self._picker.choose(ticket, worker, True, now)
        if isinstance(choice, Hold):
            self._dequeue(ticket, now)
            self._hold(ticket, choice, False, now)
            return True
        if choice is not worker:
            # The same event has freed a better worker, which may first have older tickets to take.
            self.refill(choice)
            if self._next_for(choice, now) is not ticket:
                return True
        self._dequeue(ticket, now)
        self._grant(ticket, choice, FREED, now)
        return True

    def _next_for(self, worker: Worker, now: float) -> Ticket | None:
        queue, ticket = self.queue, None
        if queue.length:
            ticket = queue.next_for(worker, self._picker.awaiting(worker, now))
        if worker.is_shared and self.ledger.is_spoken_for(worker, ticket, now):
            worker.blocks |= RESERVED_ELSEWHERE
            return None
        return ticket

    def _may_start(self, ticket: Ticket, now: float) -> bool:
        """If the ticket may not, it is refused or set aside."""
        if ticket.expires <= now:
            self._expire(ticket, now)
            return False
        for plugin in self._hooks.check_start:
            if (ending := plugin.check_start(ticket, now)) is not None:
                self.refuse(ticket, ending, now)
                return False
        return not self._is_diverted(ticket, False, now)

    def _offer(self, worker: Worker) -> None:
        self._offers = worker.offer_seq = self._offers + 1
        if worker.ready:
            for subqueue in self.index.subqueues_of[worker]:
                subqueue.offer(worker)

    def _tell_of_changes(self, now: float) -> None:
        while self._changed:
            worker = self._changed.popitem()[0]
            for subqueue in self.index.subqueues_of.get(worker, ()):
                subqueue.note_outage(now)  # An outage ends only now, as its tickets start.
            for plugin in self._plugins:
                plugin.on_change(worker, now)

    # Waits

    def _admit(self, ticket: Ticket, subqueue: SubQueue, now: float) -> None:
        """Let a newcomer wait. In a full queue, the ticket with the least claim loses its place."""
        for plugin in self._hooks.check_wait:
            if (ending := plugin.check_wait(ticket, subqueue, now)) is not None:
                self.refuse(ticket, ending, now)
                return
        displaced = None
        if self.queue.requests >= self.policy.queue_limit:
            displaced = self.queue.shares.displaced_by(ticket.share) or ticket
        if displaced is not ticket:
            self._enqueue(ticket, subqueue, False, now)
        if displaced is not None:
            self.refuse(displaced, Ending.QUEUE_FULL, now)

    def _enqueue(self, ticket: Ticket, subqueue: SubQueue, at_front: bool, now: float) -> None:
        self.queue.add(ticket, subqueue, at_front)
        self._begin_wait(ticket, subqueue, now)
        self.timers.set(ticket, ticket.expires)

    def _park(self, ticket: Ticket, wait: Wait, is_new: bool, now: float) -> None:
        need = ticket.need = ticket.need._replace(awaits=wait)
        subqueue = self.index.subqueues.get(need) or self.index.open(need)
        if is_new and not need.background:
            self._admit(ticket, subqueue, now)
            if need in self.index.subqueues:
                self.index.drop_if_unused(subqueue)
        else:
            waiting = subqueue.tickets
            is_oldest = waiting.length > 0 and ticket.order_time < waiting.first().order_time
            self._enqueue(ticket, subqueue, is_oldest, now)

    def _hold(self, ticket: Ticket, hold: Hold, is_new: bool, now: float) -> None:
        if hold.seconds == inf:
            self._park(ticket, hold.wait, is_new, now)
            return
        self.queue.hold(ticket, hold)
        self._begin_wait(ticket, None, now)
        self.timers.set(ticket, now + min(hold.seconds, (ticket.expires - now) / 2))

    def _begin_wait(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        patience = inf if ticket.need.background else self.policy.queue_timeout
        ticket.expires = min(ticket.arrived + ticket.worked + patience, ticket.deadline)
        for plugin in self._hooks.on_wait:
            plugin.on_wait(ticket, subqueue, now)

    def _dequeue(self, ticket: Ticket, now: float) -> None:
        self.timers.discard(ticket)
        subqueue = self.queue.subqueue_of(ticket)
        if subqueue is not None or ticket in self.queue.held or ticket in self.queue.aside:
            for plugin in self._hooks.on_wait_end:
                plugin.on_wait_end(ticket, subqueue, now)
            self.queue.remove(ticket, subqueue, now)

    def _expire(self, ticket: Ticket, now: float) -> None:
        is_patient = ticket.need.background or ticket.waited(now) < self.policy.queue_timeout
        if ticket.deadline <= now or (ticket.deadline != inf and is_patient):
            ending = Ending.DEADLINE
        elif (wait := self.queue.wait_of(ticket)) not in (Wait.NO_WORKER, Wait.MODEL):
            ending = Ending.QUEUE_TIMEOUT
        elif wait is Wait.MODEL and (
            self.policy.starts_on_demand or self.index.anywhere.in_service
        ):
            ending = Ending.MODEL_NOT_LOADED
        else:
            ending = Ending.NO_WORKER
        self.refuse(ticket, ending, now)

    # Leases

    def _grant(self, ticket: Ticket, worker: Worker, choice: Choice, now: float) -> None:
        lease, claims = Lease(ticket, worker, choice, now), ticket.need.claims
        for resource, amount in claims:
            level = worker.used[resource] = worker.used[resource] + amount
            lease.level = lease.level or level
        self._add_lease(lease, now)
        if self.ledger.reserve(lease):
            self._start(lease, now)

    def _add_lease(self, lease: Lease, now: float) -> None:
        ticket = lease.ticket
        ticket.lease = lease
        lease.worker.leases[lease] = None
        if ticket.need.background:
            self.queue.running_in_background += 1
            self.queue.passes = 0
        if ticket.deadline != inf:
            self.timers.set(ticket, ticket.deadline)
        for plugin in self._hooks.on_start:
            plugin.on_start(lease, now)

    def _start(self, lease: Lease, now: float) -> None:
        lease.confirmed = True
        self.commands.append(Start(lease))
        batching, worker = lease.ticket.need.batching, lease.worker
        if batching is not None and worker.in_service and not worker.blocks & RESERVED_ELSEWHERE:
            self._fill_batch(lease, min(batching.most, worker.largest_batch), now)

    def _fill_batch(self, first: Lease, most: int, now: float) -> None:
        """Start the tickets of its kind that already wait. No slot is ever kept idle for more."""
        need, worker, batch = first.ticket.need, first.worker, Batch(first)
        if need.is_spread and need in self.index.subqueues:
            most = min(most, self.index.subqueues[need].even_share())
        while batch.size < most:
            ticket = self._picker.held_for_batch(need, worker, now)
            if ticket is None:
                subqueue = self.index.subqueues.get(need)
                if subqueue is None or not subqueue.tickets.length:
                    return
                ticket = subqueue.order.first()
            if not self._may_start(ticket, now):
                continue
            choice = self._picker.choose(ticket, worker, True, now)
            self._dequeue(ticket, now)
            if isinstance(choice, Hold):
                self._hold(ticket, choice, False, now)
                continue
            lease = Lease(ticket, worker, Choice.BATCH, now)
            lease.confirmed, lease.counted = True, False
            lease.batch = first.batch = batch
            lease.is_rerun_if_broken = first.is_rerun_if_broken = True
            batch.size = batch.live = batch.size + 1
            self._add_lease(lease, now)
            self.commands.append(Start(lease))

    def _release(self, lease: Lease, now: float) -> None:
        worker, need = lease.worker, lease.ticket.need
        lease.live = False
        lease.ticket.lease = None
        del worker.leases[lease]
        self.refill(worker)
        if need.background:
            self.queue.running_in_background -= 1
        if lease.timed_out:
            self.timers.discard(lease)
        if batch := lease.batch:
            batch.live -= 1
            if batch.live:
                return
            lease = batch.first
            lease.batch = None  # Otherwise each batch is a cycle for the garbage collector.
        for resource, amount in need.claims:
            worker.used[resource] -= amount
            if resource == CALLS:
                worker.busy += now - lease.started
        if lease.counted:
            self.ledger.release(lease)

    def _write_off(self, lease: Lease, result: Result, now: float) -> None:
        if lease.live:
            self.commands.append(Abandon(lease))
            self.finish(lease, result, now)

    # Endings

    def _retry(self, lease: Lease, result: Result, now: float) -> None:
        ticket, ending = lease.ticket, None
        if result is not UNSENT:
            ticket.worked += now - lease.started
        if result is REFUSED:
            ticket.refused_by = lease.worker.name
            ticket.need = ticket.need._replace(avoids=ticket.refused_by)
        elif result is BROKE and lease.is_rerun_if_broken:
            ticket.need = ticket.need.alone()
        else:
            for plugin in self._plugins:
                ending = ending or plugin.check_retry(ticket, result, now)
        if ending is None:
            ticket.repeats += result is BROKE
            self._place(ticket, now, returning=True, at_front=True)
        else:
            self.refuse(ticket, ending, now)

    def _end(self, ticket: Ticket, ending: Ending, now: float) -> None:
        ticket.ending, ticket.ended = ending, now
        self._dequeue(ticket, now)
        if ticket.lease is None:
            self._close(ticket, now)
        elif not ticket.lease.confirmed:
            self.finish(ticket.lease, UNSENT, now)

    def _close(self, ticket: Ticket, now: float) -> None:
        for plugin in self._hooks.on_close:
            plugin.on_close(ticket, now)
