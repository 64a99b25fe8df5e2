"""Keep a prompt in the queue until a worker's cache has room for it.

There are two lines. What does not fit beside the running requests waits in turn, and nothing later
passes it. A new conversation also gives way to those that are in, whose next turns do pass it.
"""

from collections.abc import Hashable
from math import inf
from typing import Final

from snakeline.core.caches.account import Caches
from snakeline.core.caches.records import Engine, Turn
from snakeline.core.caches.sessions import Sessions
from snakeline.core.control import Control
from snakeline.core.need import TOKENS
from snakeline.core.plugin import Gate
from snakeline.core.queue.fair_order import Rank, rank
from snakeline.core.queue.queue import MOST_PASSES, Hold
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.reasons import Ending, Result, Wait
from snakeline.core.state import Lease, Ticket, Worker

FULL = 0.9  # Newcomers leave the rest of a cache for conversations to grow into.
SMALL: Final = 1 / 4  # Of a conversation's size. Such a prompt borrows from that rest.
PATIENCE: Final = 1 / 2  # Of the time that it may wait, for which a newcomer gives way.
_FIRST: Final[Rank] = (-1, 0.0, 0.0, 0)
_IN_TURN: Final = Wait.CACHE_FULL
_NEW: Final = Wait.CONVERSATIONS


class Admission(Gate):
    def __init__(self, control: Control, caches: Caches, sessions: Sessions) -> None:
        super().__init__(control)
        self._caches = caches
        self._sessions = sessions
        self._may_have_room = False

    def admits(self, ticket: Ticket, worker: Worker, now: float) -> bool:
        turn, engine = self._caches.turns[ticket], self._caches.engine_of(worker)
        if engine.cache.size is None:
            return True
        if not self._fits(ticket, turn, engine) or self._is_behind(ticket, engine, _IN_TURN):
            return False
        if not self._gives_way(ticket, turn, engine, now):
            return True
        if self._is_behind(ticket, engine, _NEW):
            return False
        cache = engine.cache
        more = turn.tokens_after(cache.match(turn.prompt).held) + turn.output
        if cache.held + more <= FULL * cache.memory:
            return True
        return engine.next_entry <= now and cache.running + more <= max(cache.memory, more)

    def wait_for(self, ticket: Ticket, free: Worker, now: float) -> Hold:
        turn, need = self._caches.turns[ticket], ticket.need
        home = turn.home
        if home is not None and now < turn.overdue_at:
            worker = home.worker
            if worker.in_service and worker.can_serve(need) and not worker.has_room(need):
                # Each wait is as long as all before, so that it sees room that opens elsewhere.
                seconds = max(self.control.policy.affinity_wait, now - ticket.arrived)
                return Hold(
                    Wait.WARM_WORKER, worker, worker, min(seconds, turn.overdue_at - now), 0
                )
        return Hold(_NEW if self._is_new(ticket, now) else _IN_TURN, free, free, inf, 0)

    def first_for(self, worker: Worker, now: float) -> Ticket | None:
        firsts = [
            subqueue.order.first()
            for subqueue in self.control.queue.parked
            if worker in subqueue.workers and worker.has_room(subqueue.need)
        ]
        admitted = [each for each in firsts if self.admits(each, worker, now)]
        return min(admitted, key=self._rank) if admitted else None

    def check_arrival(self, ticket: Ticket, now: float) -> Ending | None:
        if ticket.prompt is not None:
            longest = min(self.control.policy.queue_timeout, ticket.deadline - now)
            self._caches.turns[ticket].overdue_at = now + PATIENCE * longest
        return None

    def on_wait(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        if ticket.need.awaits is _NEW:
            self.set_timer(ticket, self._caches.turns[ticket].overdue_at)
        if ticket.need.awaits is not None:
            self._may_have_room = True

    def on_wait_end(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        if ticket.prompt is not None and ticket.need.awaits is not None:
            self.set_timer(ticket, inf)
            self._may_have_room = True

    def on_start(self, lease: Lease, now: float) -> None:
        queue = self.control.queue
        if queue.parked:
            self._may_have_room = True
            queue.passes += any(subqueue.need.background for subqueue in queue.parked)

    def on_finish(self, lease: Lease, result: Result, now: float) -> None:
        """A tenant's charge may have changed who is first."""
        if self.control.queue.parked:
            self._may_have_room = True

    def on_timer(self, key: Hashable, now: float) -> None:
        if isinstance(key, Ticket):
            self.control.place_again(key, key.need, now)
        else:
            self._may_have_room = True

    def settle(self, now: float) -> bool:
        """Wake the workers that have room though none of their own requests has ended."""
        if not (self._may_have_room or self._sessions.has_freed_room):
            return False
        queue, soonest = self.control.queue, inf
        for subqueue in queue.parked:
            first = subqueue.order.first()
            if subqueue.need.awaits is _IN_TURN and self._is_new(first, now):
                # Conversations have come to keep room meanwhile, and must not wait behind it.
                self.control.place_again(first, first.need, now)
                return True
        self._may_have_room = self._sessions.has_freed_room = False
        woken = [worker for worker in queue.held_for if isinstance(worker, Worker)]
        for subqueue in queue.parked:
            first = subqueue.order.first()
            for worker in subqueue.workers:
                if worker.has_room(first.need) and self.admits(first, worker, now):
                    woken.append(worker)
                elif (entry := self._caches.engine_of(worker).next_entry) > now:
                    soonest = min(soonest, entry)
        self.set_timer(None, soonest)
        for worker in woken:
            self.control.refill(worker)
        return bool(woken)

    def _fits(self, ticket: Ticket, turn: Turn, engine: Engine) -> bool:
        """What is too large for every cache goes alone, since its size is only an estimate."""
        cache = engine.cache
        if turn.tokens > cache.room and self._has_a_larger(ticket, engine):
            return False
        if cache.is_strict:
            claimed = engine.claimed + engine.worker.elsewhere.get(TOKENS, 0)
            return claimed + self._caches.claim_of(turn, engine) <= cache.room
        if not engine.runs or cache.running + turn.tokens + turn.output <= cache.room:
            return True
        more = turn.tokens_after(cache.match(turn.prompt).running) + turn.output
        return cache.running + more <= cache.room

    def _has_a_larger(self, ticket: Ticket, engine: Engine) -> bool:
        able = self.control.index.serving(ticket.need)
        return any(self._caches.engine_of(each).cache.room > engine.cache.room for each in able)

    def _is_new(self, ticket: Ticket, now: float) -> bool:
        turn, able = self._caches.turns[ticket], self.control.index.serving(ticket.need)
        engines = [self._caches.engine_of(each) for each in able]
        return turn.home is None and any(self._gives_way(ticket, turn, e, now) for e in engines)

    def _gives_way(self, ticket: Ticket, turn: Turn, engine: Engine, now: float) -> bool:
        """Whether it is a newcomer among conversations that have as good a claim to the worker."""
        if not (engine.resting or engine.staying) or turn.home is engine or now >= turn.overdue_at:
            return False
        if ticket.need.worker is not None:
            return False
        if turn.tokens_after(turn.common) < SMALL * engine.cache.held / (
            len(engine.resting) + engine.runs
        ):
            return False
        priority = ticket.hints.priority
        return not any(session.priority > priority for session in engine.resting)

    def _is_behind(self, ticket: Ticket, engine: Engine, line: Wait) -> bool:
        worker = engine.worker
        for subqueue in self.control.queue.parked:
            if subqueue.need.awaits is line and worker in subqueue.in_service:
                first = subqueue.order.first()
                is_ahead = first is not ticket and self._rank(first) < self._rank(ticket)
                is_too_large = self._caches.turns[first].tokens > engine.cache.room
                if is_ahead and not (is_too_large and self._has_a_larger(first, engine)):
                    return True
        return worker.is_shared and self.control.ledger.is_awaited(worker, ticket, line)

    def _rank(self, ticket: Ticket) -> Rank:
        queue = self.control.queue
        is_starving = queue.passes > MOST_PASSES and not queue.running_in_background
        return (
            (*_FIRST[:3], ticket.number) if is_starving and ticket.need.background else rank(ticket)
        )
