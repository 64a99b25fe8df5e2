"""Choose for a prompt by cost: the tokens before its answer is done, times the worker's batch.

Those tokens are the prefill that the worker has yet to do, the part of this prompt that it has not
cached, and the output. Every request in the batch waits for each step, so their number multiplies.
"""

from typing import Final

from snakeline.core.caches.account import Caches
from snakeline.core.caches.cache import CACHED
from snakeline.core.choice.warmth import warm_nominee
from snakeline.core.control import Control
from snakeline.core.plugin import Nominee, Scorer
from snakeline.core.reasons import Choice
from snakeline.core.state import Lease, Ticket, Worker

OWN_WORKER: Final = 0.9  # A conversation's last worker may have more of it than its text shows.


class Prefill(Scorer):
    def __init__(self, control: Control, caches: Caches) -> None:
        super().__init__(control)
        self.hits = 0
        self.misses = 0
        self._caches = caches

    def nominate(self, ticket: Ticket, free: Worker) -> Nominee | None:
        """Only a worker's cache is a reason to wait for it."""
        if ticket.prompt is None or (warm := self._warmest(ticket, free)) is None:
            return None
        return warm_nominee(warm, ticket.need, self.control.policy)

    def delay(self, ticket: Ticket, worker: Worker, now: float) -> float:
        if ticket.prompt is None or not self._caches.follows_prompts:
            return 0.0
        turn, engine = self._caches.turns[ticket], self._caches.engine_of(worker)
        uncached = turn.tokens_after(max(engine.cache.reach(turn.prompt, CACHED), turn.common))
        tokens = engine.backlog.tokens_at(now) + uncached + turn.output
        # A conversation that rests there will be back, so new ones are spread over idle workers.
        batch = worker.load + 1 + (0 if turn.home is engine else len(engine.resting))
        if turn.session is not None and turn.session.engine is engine:
            tokens *= OWN_WORKER
        return tokens * batch * turn.rates.prefill.seconds * worker.latency_weight

    def on_start(self, lease: Lease, now: float) -> None:
        """This must come before the prompt is added to its worker's cache."""
        ticket = lease.ticket
        if ticket.prompt is None or lease.choice is Choice.BATCH:
            return
        warm = self._warmest(ticket, lease.worker)
        if warm is not None and not ticket.hints.key:
            self.hits += warm is lease.worker
            self.misses += warm is not lease.worker
            lease.choice = Choice.WARM if warm is lease.worker else Choice.NOT_WARM
        elif lease.choice is Choice.FREE and lease.beside and self._caches.follows_prompts:
            lease.choice = Choice.CHEAPEST

    def _warmest(self, ticket: Ticket, favourite: Worker) -> Worker | None:
        """The worker that has most of the prompt, beyond what they should all have."""
        if not self._caches.follows_prompts:
            return None
        turn = self._caches.turns[ticket]
        warmest, most = None, turn.common
        for worker in [favourite, *self.control.index.serving(ticket.need)]:
            cached = self._caches.engine_of(worker).cache.reach(turn.prompt, CACHED)
            if cached > most:
                warmest, most = worker, cached
        return warmest
