"""Write each ticket's waits and attempts into its record, and file that when all is over."""

from copy import copy
from typing import Final

from snakeline.core.queue.index import WorkerIndex
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.record import Attempt, Reading, Record, WaitStep
from snakeline.core.stories.archive import Archive
from snakeline.core.ticket import Lease, Result, Ticket, Wait

MOST_STEPS: Final = 16


def _add_step(record: Record, step: WaitStep | Attempt) -> None:
    record.steps = (*record.steps[1 - MOST_STEPS :], step) if record.steps else (step,)


class Recorder:
    def __init__(self, index: WorkerIndex) -> None:
        self.archive = Archive()
        self._index = index

    def begin_wait(self, record: Record, wait: Wait, line: SubQueue | None, now: float) -> None:
        """The ticket is already in that line, unless it is held."""
        if self.archive.size or record.trace:
            if line is None:
                spell = WaitStep(wait, now, 0, None)
            else:
                spell = WaitStep(wait, now, line.tickets.length - 1, self._read(line))
            _add_step(record, spell)

    def end_wait(self, record: Record, line: SubQueue | None, now: float) -> None:
        if record.steps and isinstance(spell := record.steps[-1], WaitStep) and spell.ended > now:
            spell.ended = now
            if line is not None:
                spell.after = self._read(line)

    def note_attempt(self, record: Record, lease: Lease, result: Result | None, now: float) -> None:
        if lease.confirmed:
            attempt = Attempt(lease.worker.name, lease.started, now)
            attempt.result = result
            attempt.choice = lease.choice
            attempt.beside = lease.beside
            attempt.slowness = lease.worker.slowness
            _add_step(record, attempt)

    def close(self, ticket: Ticket, lease: Lease | None, result: Result | None, now: float) -> None:
        """The ticket has ended, and so has its last lease, if it had one."""
        record = ticket.record
        if record is not None and (self.archive.size or record.trace):
            if lease is not None:
                self.note_attempt(record, lease, result, now)
            record.arrived = ticket.arrived
            record.ending = ticket.ending
            record.ended = ticket.ended
            self.archive.add(record)

    def so_far(self, ticket: Ticket, now: float) -> Record:
        """A copy of the record of a ticket that waits or runs, with its present step cut off."""
        assert ticket.record is not None
        record = copy(ticket.record)
        record.steps = tuple(copy(step) for step in record.steps)
        record.arrived, record.ending, record.ended = ticket.arrived, ticket.ending, ticket.ended
        if ticket.lease is not None:
            self.note_attempt(record, ticket.lease, None, now)
        else:
            line = self._index.subqueues[ticket.need] if ticket.in_subqueue else None
            self.end_wait(record, line, now)
        return record

    def _read(self, line: SubQueue) -> Reading:
        return line.outage, self._index.anywhere.outage, line.turn
