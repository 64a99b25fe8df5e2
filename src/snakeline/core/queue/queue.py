"""A pool's waiting tickets: in the lines of their sub-queues, or held for a better worker."""

from collections.abc import Iterator
from typing import Final

from snakeline.core.picker import Hold
from snakeline.core.policies.learning import Learning
from snakeline.core.queue.fair_order import rank
from snakeline.core.queue.index import WorkerIndex
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.stories.recorder import Recorder
from snakeline.core.ticket import Need, Ticket, Wait
from snakeline.core.worker import Worker

# While no background ticket runs, this many others may pass one that waits.
MOST_PASSES: Final = 8


class Queue:
    def __init__(self, index: WorkerIndex, learning: Learning, recorder: Recorder) -> None:
        self.length = 0
        self.in_background = 0  # Of those.
        self.running_in_background = 0
        self.passes = 0
        self.peak = 0  # Of the requests that wait, since whoever watches it last set it.
        self.dirty: dict[Need, None] | None = None  # Changed lines, if anyone is to be told.
        self._recorder = recorder
        self._index = index
        self._shares = learning.shares
        self._preference = learning.preference

    def __iter__(self) -> Iterator[Ticket]:
        yield from self._preference.held
        for subqueue in self._index.subqueues.values():
            yield from subqueue.tickets

    def add(self, ticket: Ticket, subqueue: SubQueue, at_front: bool, now: float) -> None:
        ticket.in_subqueue = subqueue.tickets.add(ticket, at_front)
        subqueue.line.add(ticket, at_front)
        if self.dirty is not None:
            self.dirty[ticket.need] = None
        self._begin_wait(ticket, subqueue.wait, subqueue, now)

    def hold(self, ticket: Ticket, hold: Hold, now: float) -> None:
        self._preference.hold(ticket, hold)
        self._begin_wait(ticket, hold.wait, None, now)

    def remove(self, ticket: Ticket, now: float) -> bool:
        """Return whether it was in a line."""
        place = ticket.in_subqueue
        subqueue = None if place is None else self._index.subqueues[ticket.need]
        if ticket.record is not None:
            self._recorder.end_wait(ticket.record, subqueue, now)
        if place is not None and subqueue is not None:
            if ticket.ending is None:
                subqueue.note_start(ticket.hints.priority, now)
            place.leave()
            ticket.in_subqueue = None
            subqueue.line.remove(ticket)
            if self.dirty is not None:
                self.dirty[ticket.need] = None
            self._index.tidy(subqueue)
        elif ticket in self._preference.held:
            self._preference.release(ticket)
        else:
            return False
        self.length -= 1
        self.in_background -= ticket.need.background
        self._shares.note_gone(ticket)
        return place is not None

    def wait_of(self, ticket: Ticket) -> Wait:
        """Why it waits now, which may differ from the first cause."""
        hold = self._preference.held.get(ticket)
        return hold.wait if hold else self._index.subqueues[ticket.need].wait

    def next_for(self, worker: Worker) -> Ticket | None:
        """The first in order of those that it has room for."""
        best = self._preference.next_for(worker) if self._preference.held else None
        for subqueue in worker.subqueues:
            if subqueue.tickets.length and worker.has_room(subqueue.need):
                first = subqueue.line.first()
                if best is None or rank(first) < rank(best):
                    best = first
        if best is not None and self.in_background and not self.running_in_background:
            return self._starving(worker) or best
        return best

    def _starving(self, worker: Worker) -> Ticket | None:
        """Only one is let ahead at a time, since a few long jobs would soon hold every slot."""
        self.passes += 1
        if self.passes <= MOST_PASSES:
            return None
        firsts = (
            subqueue.line.first()
            for subqueue in worker.subqueues
            if subqueue.need.background and subqueue.tickets and worker.has_room(subqueue.need)
        )
        return min(firsts, key=rank, default=None)

    def _begin_wait(self, ticket: Ticket, wait: Wait, line: SubQueue | None, now: float) -> None:
        ticket.wait = wait
        self.length += 1
        if ticket.need.background:
            self.in_background += 1
        elif self.length - self.in_background > self.peak:
            self.peak = self.length - self.in_background
        self._shares.note_waiting(ticket)
        if ticket.record is not None:
            self._recorder.begin_wait(ticket.record, wait, line, now)
