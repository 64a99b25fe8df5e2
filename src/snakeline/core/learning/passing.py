"""Let a call pass a learned limit, if its route needs no turn or may need none."""

from snakeline.core.control import Control
from snakeline.core.costs import route_of
from snakeline.core.learning.learned import LEARNED, LearnedLimit
from snakeline.core.learning.learner import Learner
from snakeline.core.need import LOW
from snakeline.core.plugin import Plugin
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.state import Ticket, Worker


class Passing(Plugin):
    def __init__(self, control: Control, learned: LearnedLimit) -> None:
        super().__init__(control)
        self._learned = learned

    def find_room(self, ticket: Ticket, subqueue: SubQueue, now: float) -> Worker | None:
        kind, need = ticket.kind, ticket.need
        if kind is None or need.batching is not None or not self._learned.learners:
            return None
        # The first worker stands for all, so that most tickets cost only one look.
        first = next(iter(subqueue.in_service), None)
        learner = None if first is None else self._learned.learner_for(first, need.claims)
        if learner is None or learner.is_resting:
            return None
        peers = self._learned.peers_of(learner)
        if peers.routes.free and peers.routes.free_route(kind, now) is not None:
            able = [e for e in self._held_back(subqueue) if e.free_route_for(kind, now) is not None]
            return min([each.worker for each in able], key=lambda w: w.standing, default=None)
        route = route_of(kind)
        is_busy_with_it = any(each.route == route for each in learner.timeline.running.values())
        if is_busy_with_it or ticket.hints.priority == LOW or not peers.scouts.are_due(kind, now):
            return None
        for each in self._held_back(subqueue):
            if self._learned.peers_of(each).scouts.send(ticket, kind, each, now):
                return each.worker
        return None

    def _held_back(self, subqueue: SubQueue) -> list[Learner]:
        """The learners whose limits are all that keeps their workers from such a ticket."""
        need = subqueue.need
        workers = [each for each in subqueue.in_service if each.has_room_but_for(need, LEARNED)]
        learners = [self._learned.learner_for(each, need.claims) for each in workers]
        return [each for each in learners if each is not None]
