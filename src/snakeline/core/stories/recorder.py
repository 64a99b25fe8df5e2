"""Write each ticket's waits and attempts into its record, and file that when all is over."""

from copy import copy
from typing import Final

from snakeline.core.control import Control
from snakeline.core.counters import Outage, Reading
from snakeline.core.plugin import Plugin
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.reasons import Result
from snakeline.core.record import Attempt, Record, WaitStep
from snakeline.core.state import Lease, Ticket
from snakeline.core.stories.archive import Archive

MOST_STEPS: Final = 16
_NEVER: Final[Outage] = (0.0, None)
# The status lists these even without stories.
_RETRIED: Final = (Result.UNSENT, Result.BROKE, Result.REFUSED)


class Recorder(Plugin):
    def __init__(self, control: Control) -> None:
        super().__init__(control)
        self.archive = Archive()

    def on_wait(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        record, wait = ticket.record, ticket.wait
        if record is not None and wait is not None and (self.archive.size or record.trace):
            ahead = 0 if subqueue is None else subqueue.tickets.length - 1
            _add_step(record, WaitStep(wait, now, ahead, self._read(subqueue)))

    def on_wait_end(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        if ticket.record is not None:
            self._end_wait(ticket.record, subqueue, now)

    def on_finish(self, lease: Lease, result: Result, now: float) -> None:
        record = lease.ticket.record
        if record is not None and (self.archive.size or record.trace or result in _RETRIED):
            _note_attempt(record, lease, result, now)

    def on_close(self, ticket: Ticket, now: float) -> None:
        record = ticket.record
        if record is not None and (self.archive.size or record.trace):
            _note_times(record, ticket)
            self.archive.add(record)

    def so_far(self, ticket: Ticket, now: float) -> Record:
        """A copy of the record of a ticket that waits or runs, with its present step cut off."""
        assert ticket.record is not None
        record = copy(ticket.record)
        record.steps = tuple(copy(step) for step in record.steps)
        _note_times(record, ticket)
        if ticket.lease is not None:
            _note_attempt(record, ticket.lease, None, now)
        else:
            self._end_wait(record, self.control.queue.subqueue_of(ticket), now)
        return record

    def _end_wait(self, record: Record, subqueue: SubQueue | None, now: float) -> None:
        if record.steps and isinstance(step := record.steps[-1], WaitStep) and step.ended > now:
            step.ended, step.after = now, self._read(subqueue)

    def _read(self, subqueue: SubQueue | None) -> Reading | None:
        if subqueue is None:
            return None
        control = self.control
        workerless = _NEVER if control.policy.starts_on_demand else control.index.anywhere.outage
        return Reading(subqueue.outage, workerless, subqueue.starts)


def _note_times(record: Record, ticket: Ticket) -> None:
    record.arrived, record.ending, record.ended = ticket.arrived, ticket.ending, ticket.ended


def _note_attempt(record: Record, lease: Lease, result: Result | None, now: float) -> None:
    if lease.confirmed:
        attempt = Attempt(lease.worker.name, lease.started, now)
        attempt.result = result
        attempt.choice = lease.choice
        attempt.beside = lease.beside
        attempt.count, attempt.limit = lease.count, lease.limit
        attempt.slowness = lease.worker.slowness
        _add_step(record, attempt)


def _add_step(record: Record, step: WaitStep | Attempt) -> None:
    steps = record.steps
    record.steps = (steps if len(steps) < MOST_STEPS else steps[1:]) + (step,)
