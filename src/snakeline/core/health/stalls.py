"""Judge a worker by its progress: one that hangs fails nothing, and may pass every probe.

Work that usually takes a second takes a minute at most one time in sixty, whatever its spread. So
each call that a worker has taken since it last answered anything is evidence by how late it is. A
worker with one such call may be in one long call, and is left alone.
"""

from collections import OrderedDict
from collections.abc import Hashable
from math import inf, log
from typing import Final

from snakeline.core.blocks import SILENT
from snakeline.core.control import Control
from snakeline.core.costs import Costs, route_of, step_of
from snakeline.core.health.ejection import Ejection
from snakeline.core.health.replacement import Replacement
from snakeline.core.health.work import peers_of, proof_needed
from snakeline.core.plugin import Plugin
from snakeline.core.reasons import BROKE, FAILED, OK, UNSENT, Result
from snakeline.core.slot_count import Basis, Count
from snakeline.core.state import Lease, Ticket, Worker

LOOK_EVERY: Final = 0.25
LATE: Final = 3.0  # Times the usual wait for a first sign of work.
LEAST_LATE: Final = 0.5  # Seconds.
EVIDENCE_TO_REST: Final = 4.0
SECONDS_TO_EJECT: Final = 10.0
ABANDONED_TO_EJECT: Final = 3
SECONDS_TO_REPLACE: Final = 20.0
LEAST_ANSWERS: Final = 3
MEMORY: Final = 256
MOST_ROUTES: Final = 4096
MOST_ABANDONED: Final = 16
_UNSHOWN: Final = (Basis.NARROW, Basis.UNTRIED, Basis.WAITS, Basis.TIMED)


class _Pace:
    """How long one route's calls wait for a first sign of work, on any worker."""

    def __init__(self) -> None:
        self.count = 0
        self.mean = 0.0
        self.largest = 0  # A larger request may rightly take any time.
        self.answered_at = 0.0


class _Silence:
    """One worker's calls since it last made progress."""

    def __init__(self) -> None:
        self.abandoned: list[tuple[Lease, float]] = []  # With how long each had waited.
        self.since = inf
        self.in_words = ""  # The evidence, once the worker has been held back for it.


class Stalls(Plugin):
    def __init__(
        self, control: Control, costs: Costs, ejection: Ejection, replacement: Replacement
    ) -> None:
        super().__init__(control)
        self._costs = costs
        self._ejection = ejection
        self._replacement = replacement
        self._paces: OrderedDict[int, _Pace] = OrderedDict()
        self._silences: dict[Worker, _Silence] = {}
        self._longest: dict[Worker, float] = {}  # The longest silence that each has ended.
        self._false_alarms = 0
        self._is_looking = False
        self._awake_since = -inf

    def has_been_served(self, ticket: Ticket) -> bool:
        return ticket.kind is not None and route_of(ticket.kind) in self._paces

    def note_pause(self, now: float) -> None:
        """The dispatcher itself has been stopped, so it has heard nothing from anybody."""
        self._awake_since = now

    def note_piece(self, lease: Lease, now: float) -> None:
        """A stream has gone on. Its first piece may come before any work, and is not told of."""
        if lease.pieces == 2:
            self._learn(lease, now)
        lease.worker.succeeded_at = now
        self._note_progress(lease.worker, now)

    def note_unanswered_probe(self, worker: Worker, sent: float, now: float) -> None:
        """A busy worker may be frozen, or blocked in its model. Either way it can begin nothing."""
        others = self.control.index.anywhere.in_service
        has_stand_in = any(each is not worker and not each.blocks & SILENT for each in others)
        self.control.set_block(worker, SILENT, has_stand_in and worker.answered_at < sent, now)

    def on_start(self, lease: Lease, now: float) -> None:
        if not self._is_looking and lease.ticket.kind is not None:
            self._is_looking = True
            self.set_timer(None, now + LOOK_EVERY)

    def on_finish(self, lease: Lease, result: Result, now: float) -> None:
        worker = lease.worker
        if result is OK:
            if lease.pieces < 2 and (not self._costs.is_sampling or not lease.ticket.number % 16):
                self._learn(lease, now)
            worker.succeeded_at = now
            self._note_progress(worker, now)
        elif lease.symptom or (result is FAILED and not lease.timed_out):
            self._note_progress(worker, now)
        elif result is not UNSENT and result is not BROKE and self._is_late(lease, now):
            abandoned = self._silences.setdefault(worker, _Silence()).abandoned
            abandoned.append((lease, self._waited(lease, now)))
            del abandoned[1:-MOST_ABANDONED]
            self._look_at(worker, now, lease)

    def on_timer(self, key: Hashable, now: float) -> None:
        for worker in list(self.control.index.workers.values()):
            is_asked = bool(worker.leases) or worker in self._silences
            if is_asked and worker.ready and now - worker.answered_at > LEAST_LATE:
                self._look_at(worker, now, None)
        self._is_looking = self._costs.running > 0
        if self._is_looking:
            self.set_timer(None, now + max(LOOK_EVERY, self._costs.overall.mean / 4))

    def on_reset(self, worker: Worker, now: float) -> None:
        self._silences.pop(worker, None)
        self._longest.pop(worker, None)
        worker.answered_at = now
        self.control.set_block(worker, SILENT, False, now)

    def _note_progress(self, worker: Worker, now: float) -> None:
        worker.answered_at = now
        if worker.blocks & SILENT:
            self.control.set_block(worker, SILENT, False, now)
        silence = self._silences.pop(worker, None) if self._silences else None
        if silence is not None and silence.in_words:
            self._false_alarms += 1
            if not silence.abandoned:
                self._longest[worker] = max(self._longest.get(worker, 0.0), now - silence.since)
            if self._ejection.evidence(worker) == silence.in_words:
                self._ejection.let_back(worker, now)
                self._ejection.forget(worker)

    def _learn(self, lease: Lease, now: float) -> None:
        if (kind := lease.ticket.kind) is None or lease.started < self._awake_since:
            return
        pace = self._paces.get(route := route_of(kind))
        if pace is None:
            pace = self._paces[route] = _Pace()
            if len(self._paces) > MOST_ROUTES:
                self._paces.popitem(last=False)
        pace.count = min(pace.count + 1, MEMORY)
        pace.mean += ((now - lease.started) / lease.worker.slowness - pace.mean) / pace.count
        pace.largest, pace.answered_at = max(pace.largest, step_of(kind)), now

    def _pace_of(self, lease: Lease) -> _Pace | None:
        kind = lease.ticket.kind
        pace = None if kind is None else self._paces.get(route_of(kind))
        if kind is None or pace is None or pace.count < LEAST_ANSWERS:
            return None
        return pace if step_of(kind) <= pace.largest + 1 else None

    def _waited(self, lease: Lease, now: float) -> float:
        return now - max(lease.started, self._awake_since)

    def _lateness(self, lease: Lease, waited: float) -> float:
        """How many times the usual wait that is, or zero if nothing is usual."""
        pace = self._pace_of(lease)
        if pace is None or waited < LEAST_LATE:
            return 0.0
        return waited / max(pace.mean * lease.worker.slowness, 0.01)

    def _is_late(self, lease: Lease, now: float) -> bool:
        is_unanswered = lease.confirmed and lease.started >= lease.worker.answered_at
        return is_unanswered and self._lateness(lease, self._waited(lease, now)) > LATE

    def _goes_on_elsewhere(self, lease: Lease) -> bool:
        """A placed model may have no other copy, so there any answer of a peer's will do."""
        pace, ticket = self._pace_of(lease), lease.ticket
        if pace is None or (ticket.need.model is None and pace.answered_at <= lease.started):
            return False
        peers = peers_of(self.control.index, lease.worker, ticket)
        return any(peer.succeeded_at > lease.started for peer in peers)

    def _look_at(self, worker: Worker, now: float, ending: Lease | None) -> None:
        silence = self._silences.get(worker) or _Silence()
        # The items of a batch are one call.
        live = [each for each in worker.leases if each.batch is None or each.batch.first is each]
        live = [each for each in live if each is not ending and each.ticket.kind is not None]
        late = [(each, self._waited(each, now)) for each in live if self._is_late(each, now)]
        late += silence.abandoned
        if len(late) < 2:
            return
        evidence = sum([log(max(self._lateness(each, waited), 1.0)) for each, waited in late], 0.0)
        first = min([each for each, _ in late], key=lambda each: each.started)
        seconds = self._waited(first, now)
        pace = self._pace_of(first)
        if pace is None or evidence < EVIDENCE_TO_REST:
            return
        self._silences[worker] = silence
        silence.since = first.started
        usual = f"{pace.mean:.2g} s" if pace.mean < 10 else f"{pace.mean:.0f} s"
        words = (
            f"it has answered none of {len(late)} requests in {seconds:.0f} s, "
            f"though such a request is usually answered in {usual}"
        )
        is_proven = evidence >= proof_needed(self._false_alarms) and not _is_one_long_call(live)
        known = 2 * self._longest.get(worker, 0.0)
        if any(self._goes_on_elsewhere(each) for each, _ in late):
            is_long = seconds > max(SECONDS_TO_EJECT, known)
            is_useless = len(silence.abandoned) >= ABANDONED_TO_EJECT
            if is_proven and (is_long or is_useless) and not worker.is_ejected:
                self._ejection.eject(worker, words, now)
                silence.in_words = words
            is_trial_late = any(self._ejection.is_trial(each) for each, _ in late)
            if is_trial_late or not self._ejection.evidence(worker):
                silence.in_words = words
                self._ejection.rest(worker, words, True, inf, now)
        is_awaited = any(each.ticket.ending is None for each in live[:1])
        shown = max([each.started + waited for each, waited in late]) - first.started
        if is_proven and min(seconds, shown) > max(SECONDS_TO_REPLACE, known) and not is_awaited:
            self._replacement.consider(worker, words, seconds, now)


def _is_one_long_call(live: list[Lease]) -> bool:
    """Whether its oldest call is still wanted, and the others may only be waiting behind that."""
    if not live or live[0].ticket.ending is not None:
        return False
    count = live[0].count
    return isinstance(count, Count) and (count.slots == 1 or count.basis in _UNSHOWN)
