"""Choose between the best free worker and those that the scorers nominate.

A ticket may pass up a free worker for a better one that is full. It does so once, when its turn has
come, and for no longer than it stands to gain.
"""

from collections.abc import Iterator

from snakeline.core.plugin import Scorer
from snakeline.core.queue.queue import Hold, Queue
from snakeline.core.state import Ticket, Worker


class Picker:
    def __init__(self, queue: Queue) -> None:
        self.scorers: list[Scorer] = []
        self._queue = queue

    def choose(self, ticket: Ticket, free: Worker, may_wait: bool) -> Worker | Hold:
        choice: Worker | Hold = free
        need, best_gain = ticket.need, 0.0
        if need.worker is not None or need.follow_up:
            return free
        if ticket.was_held and ticket in self._queue.held:
            return free  # It is offered only what it has been waiting for.
        for number, scorer in enumerate(self.scorers):
            nominee = scorer.nominate(ticket, free)
            if nominee is None or nominee.worker is free:
                continue
            worker = nominee.worker
            gain = self._delay(ticket, free) - self._delay(ticket, worker)
            if gain < best_gain or (gain == best_gain and choice is not free):
                continue
            target = need if nominee.accepts_equals else worker
            has_place = len(self._queue.held_for.get(target, ())) < nominee.most_held
            if worker.has_room(need):
                choice, best_gain = worker, gain
            elif gain > 0 and has_place and may_wait and not ticket.was_held:
                choice = Hold(nominee.wait, worker, target, gain * nominee.patience, number)
                best_gain = gain
        return choice

    def satisfied_by(self, worker: Worker) -> Iterator[Ticket]:
        """The held tickets that would take this worker if it had room for them."""
        queue = self._queue
        for ticket in queue.held_for.get(worker, ()):
            if worker.can_serve(ticket.need):
                yield ticket
        for need in queue.needs_held:
            if worker.can_serve(need):
                first = next(iter(queue.held_for[need]))
                scorer, awaited = self.scorers[queue.held[first].scorer], queue.held[first].worker
                if scorer.delay(first, worker) <= scorer.delay(first, awaited):
                    yield first

    def _delay(self, ticket: Ticket, worker: Worker) -> float:
        return sum([scorer.delay(ticket, worker) for scorer in self.scorers])
