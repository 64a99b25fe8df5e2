"""Keep a worker that fails fast from swallowing the queue.

Such a worker is always free, so it would be given nearly everything. But callers' bad input makes
healthy workers fail too, so a worker is blamed only while another does well at the same work. An
ejected worker, which users see as `contained`, takes one trial at a time with rests between.
"""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from math import inf
from typing import Final, cast

from snakeline.core.blocks import DOWN, DRAINING, EJECTED, ON_TRIAL, RESTING
from snakeline.core.control import Control
from snakeline.core.plugin import Plugin
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.reasons import BROKE, FAILED, OK, Choice, Result
from snakeline.core.state import ONE_SLOT, Lease, Ticket, Worker

STRIKES_TO_EJECT: Final = 5
MOST_FAILURES_DOING_WELL: Final = 2
FIRST_REST: Final = 1.0
LONGEST_REST: Final = 10.0
# A dying process closes its sockets one by one, and for a moment can still be sent work.
REST_AFTER_BREAK: Final = 0.05


@dataclass(slots=True)
class Announce:
    """A command to tell the operator that a worker was ejected, or let back."""

    worker: Worker
    is_ejected: bool


class _Health:
    def __init__(self) -> None:
        self.strikes = 0  # Failures that count against the worker, since its last success.
        self.failures: dict[str, int] = {}  # By resource, since its last success at each.
        self.suspects: set[Hashable] = set()  # Models and sequences that have had their one strike.
        self.rest = 0.0
        self.successes_at_rest = 0  # The pool's, when the latest rest began.
        self.trial: Ticket | None = None


class Ejection(Plugin):
    def __init__(self, control: Control) -> None:
        super().__init__(control)
        self._health: dict[Worker, _Health] = {}  # Only workers with a recent failure are listed.
        self._ejected: dict[Worker, None] = {}
        self._successes = 0
        self._may_need_a_last_resort = False

    def strikes(self, worker: Worker) -> int:
        return self._health[worker].strikes if worker in self._health else 0

    def on_start(self, lease: Lease, now: float) -> None:
        worker, need = lease.worker, lease.ticket.need
        if worker.blocks & EJECTED and not need.follow_up:
            if need.model is not None and ONE_SLOT not in need.claims:
                return  # It only keeps a model loaded, perhaps for hours, and would prove nothing.
            self._health[worker].trial, lease.choice = lease.ticket, Choice.TRIAL
            self.control.set_block(worker, ON_TRIAL, True, now)

    def on_finish(self, lease: Lease, result: Result, now: float) -> None:
        has_failed = result is FAILED or result is BROKE
        if not (has_failed or self._health):
            return
        worker, ticket = lease.worker, lease.ticket
        health = self._health.get(worker) or _Health()
        is_trial = health.trial is not None and health.trial in (ticket, ticket.parent)
        is_resting = bool(worker.blocks & RESTING)
        if result is BROKE and is_resting and ticket.need.batching and not is_trial:
            return  # One break takes a whole batch with it, and counts once.
        if is_trial:
            health.trial = None
            self.control.set_block(worker, ON_TRIAL, False, now)
        rest = REST_AFTER_BREAK if result is BROKE and not is_resting else 0.0
        # Work that began before the worker was ejected says nothing new.
        is_news = is_trial or not worker.blocks & EJECTED
        if result is OK and is_news:
            self._note_success(worker, health, _resource_of(ticket), now)
        elif has_failed and is_news:
            self._health[worker] = health
            rest = max(rest, self._note_failure(worker, health, ticket, result, now))
        if rest:
            self.control.set_block(worker, RESTING, True, now)
            self.set_timer(worker, now + rest)

    def on_timer(self, key: Hashable, now: float) -> None:
        self.control.set_block(cast(Worker, key), RESTING, False, now)

    def on_wait(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        self._may_need_a_last_resort = bool(self._ejected)

    def on_change(self, worker: Worker, now: float) -> None:
        self._may_need_a_last_resort = bool(self._ejected)

    def on_reset(self, worker: Worker, now: float) -> None:
        self._health.pop(worker, None)
        self._ejected.pop(worker, None)
        self.control.set_block(worker, EJECTED | RESTING | ON_TRIAL, False, now)
        self.set_timer(worker, inf)

    def settle(self, now: float) -> bool:
        """Let back the ejected workers that have work which no other worker can take."""
        if not self._may_need_a_last_resort:
            return False
        self._may_need_a_last_resort = False
        last_resorts = [worker for worker in self._ejected if self._is_last_resort(worker)]
        for worker in last_resorts:
            self._set_ejected(worker, False, now)
            self.on_reset(worker, now)
        return bool(last_resorts)

    def _note_success(self, worker: Worker, health: _Health, resource: str, now: float) -> None:
        self._successes += 1
        for other in self._health.values():
            other.suspects.discard(resource)  # The model works, so their next failure is their own.
        self._set_ejected(worker, False, now)
        health.strikes, health.rest = 0, 0.0
        health.suspects.clear()
        health.failures.pop(resource, None)
        if not health.failures:
            self._health.pop(worker, None)

    def _note_failure(
        self, worker: Worker, health: _Health, ticket: Ticket, result: Result, now: float
    ) -> float:
        """Return the seconds for which the worker must now rest."""
        resource, parent = _resource_of(ticket), ticket.parent
        health.failures[resource] = health.failures.get(resource, 0) + 1
        is_placed, index = (parent or ticket).need.model is not None, self.control.index
        peers = index.workers.values() if is_placed else index.holders(resource)
        if not any(each is not worker and each.in_service for each in peers):
            self._set_ejected(worker, False, now)
            return 0.0
        # A sequence's bad input reaches no other worker, and a broken model would follow its copies
        # from worker to worker. So each of those is worth only one strike.
        if result is FAILED and (parent or is_placed) and health.strikes < STRIKES_TO_EJECT:
            suspect = parent.number if parent else resource
            if suspect in health.suspects:
                return 0.0
            health.suspects.add(suspect)
        health.strikes += 1
        is_sick = health.strikes >= STRIKES_TO_EJECT and self._does_well(peers, worker, resource)
        self._set_ejected(worker, is_sick, now)
        if not is_sick:
            return 0.0
        # Until another worker succeeds, the trials too may have been bad input.
        growth = 2 if self._successes > health.successes_at_rest else 1
        health.rest = min(max(growth * health.rest, FIRST_REST), LONGEST_REST)
        health.successes_at_rest = self._successes
        return health.rest

    def _does_well(self, peers: Collection[Worker], accused: Worker, resource: str) -> bool:
        for peer in peers:
            if peer is not accused and peer.in_service:
                health = self._health.get(peer) or _Health()
                failures = max(health.strikes, health.failures.get(resource, 0))
                if failures <= MOST_FAILURES_DOING_WELL:
                    return True
        return False

    def _is_last_resort(self, worker: Worker) -> bool:
        index = self.control.index
        if worker.blocks & (DOWN | DRAINING):
            return False
        for subqueue in index.subqueues_of[worker]:
            need = subqueue.need
            has_other_hope = need.model is not None or need.follow_up or need.worker is not None
            is_wanted = subqueue is index.anywhere or subqueue.tickets.length > 0
            if is_wanted and not (subqueue.in_service or has_other_hope):
                return True
        return False

    def _set_ejected(self, worker: Worker, is_ejected: bool, now: float) -> None:
        if is_ejected == (worker in self._ejected):
            return
        if is_ejected:
            self._ejected[worker] = None
        else:
            del self._ejected[worker]
        self.control.set_block(worker, EJECTED, is_ejected, now)
        self.control.commands.append(Announce(worker, is_ejected))


def _resource_of(ticket: Ticket) -> str:
    """The workers that hold this resource serve the same work."""
    return (ticket.parent or ticket).need.claims[0][0]
