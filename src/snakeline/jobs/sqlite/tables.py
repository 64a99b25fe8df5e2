"""The store's steps in SQL. Each is run inside a transaction, on the store's thread."""

import shutil
import sqlite3
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import Any

from snakeline.dispatch.gauges import JobCounts
from snakeline.jobs.job import Claim, Notice, Outcome, Queued, Report, Status, Submission, Work
from snakeline.jobs.store import KeyReused, NoRoom, Refused, TooManyJobs

# New jobs leave this much of the disk, so that the old ones can still end.
RESERVE = 64 * 2**20
# A running job times out in its dispatcher. This is for one whose pool is no longer served.
_ORPHANED_AFTER = 600.0
_OUTLIVED = Outcome.failure("it had not ended within its ttl", Status.TIMED_OUT)
_CLAIMED = "id = ? AND fence = ? AND status = 'IN_PROGRESS'"
_ROWS_AT_ONCE = 48


class Tables:
    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self._execute = database.execute
        self._path = path
        self._has_plenty_until = 0.0

    def counts(self) -> dict[str, JobCounts]:
        return {pool: JobCounts(*rest) for pool, *rest in self._execute("SELECT * FROM counts")}

    # For callers

    def add_all(self, jobs: list[tuple[Submission, int]]) -> list[tuple[str, Status] | Refused]:
        """In few statements, since the thread has to win the GIL back after each."""
        rows = self._all(
            "SELECT (SELECT max(number) FROM jobs), pool, queued + running FROM counts"
        )
        last = (rows[0][0] if rows else 0) or 0
        unfinished = {pool: count for _, pool, count in rows}
        room = self._room()
        fresh: list[Submission] = []
        answers: list[tuple[str, Status] | Refused] = []
        for job, limit in jobs:
            if job.key is not None and (earlier := self._with_its_key(job, fresh)):
                id_, status, digest = earlier
                answers.append((id_, Status(status)) if digest == job.digest else KeyReused())
            elif unfinished.get(job.pool, 0) >= limit:
                answers.append(TooManyJobs())
            elif (room := room - 2 * len(job.input)) < 0:  # It is written to the log first.
                room += 2 * len(job.input)
                answers.append(NoRoom())
            else:
                unfinished[job.pool] = unfinished.get(job.pool, 0) + 1
                fresh.append(job)
                answers.append((job.id, Status.IN_QUEUE))
        numbered = list(enumerate(fresh, last + 1))
        self._insert(
            "jobs (number, expires, id, pool, submitted, ttl, timeout, result_ttl, low_priority,"
            " webhook, key, digest)",
            [(number, job.submitted + job.ttl, *job[:10]) for number, job in numbered],
        )
        self._insert("inputs", [(number, job.s3_config, job.input) for number, job in numbered])
        for pool in {job.pool for job in fresh}:
            priorities = [job.low_priority for job in fresh if job.pool == pool]
            self._all(
                "INSERT INTO counts (pool, queued, low_priority) VALUES (?1, ?2, ?3)"
                " ON CONFLICT (pool) DO UPDATE"
                " SET queued = queued + ?2, low_priority = low_priority + ?3",
                *(pool, len(priorities), sum(priorities)),
            )
        return answers

    def report(self, pool: str, id_: str) -> Report | None:
        row = self._one(
            "SELECT status, submitted, started, ended, attempts, worker, output, error"
            " FROM jobs LEFT JOIN results USING (number) WHERE id = ? AND +pool = ?",
            id_,
            pool,
        )
        return Report(id_, Status(row[0]), *row[1:]) if row else None

    def take_chunks(self, pool: str, id_: str) -> tuple[Status, list[bytes]] | None:
        if not (found := self._find(pool, id_)):
            return None
        number, status = found
        rows = self._all("SELECT output FROM chunks WHERE number = ? ORDER BY position", number)
        if rows:
            self._all("DELETE FROM chunks WHERE number = ?", number)
            self._all("UPDATE jobs SET unread = 0 WHERE number = ?", number)
        return status, [chunk for (chunk,) in rows]

    def cancel(self, pool: str, id_: str, now: float) -> Status | None:
        if not (found := self._find(pool, id_)):
            return None
        number, status = found
        if status.is_final:
            return status
        self._end(number, Outcome(Status.CANCELLED), now)
        return Status.CANCELLED

    def retry(self, pool: str, id_: str, limit: int, now: float) -> Status | None:
        if not (found := self._find(pool, id_)):
            return None
        number, status = found
        if status in (Status.FAILED, Status.TIMED_OUT):
            if self._one("SELECT queued + running FROM counts WHERE pool = ?", pool)[0] >= limit:
                raise TooManyJobs
            self._all(
                "UPDATE jobs SET status = 'IN_QUEUE', submitted = ?1, expires = ?1 + ttl,"
                " started = NULL, ended = NULL, worker = NULL, attempts = 0, unread = 0,"
                " webhook_due = NULL, webhook_tries = 0 WHERE number = ?2",
                now,
                number,
            )
        return status

    def purge(self, pool: str, most: int, before: float, now: float) -> list[str]:
        rows = self._all(
            "SELECT number, id FROM jobs WHERE pool = ? AND status = 'IN_QUEUE' AND submitted <= ?"
            " ORDER BY number LIMIT ?",
            *(pool, before, most),
        )
        for number, _ in rows:
            self._end(number, Outcome(Status.CANCELLED), now)
        return [id_ for _, id_ in rows]

    # For running jobs

    def front(self, pool: str, most: int) -> list[Queued]:
        rows = self._all(
            "SELECT id, submitted, low_priority, attempts FROM jobs"
            " WHERE pool = ? AND status = 'IN_QUEUE' ORDER BY number LIMIT ?",
            *(pool, most),
        )
        return [Queued(*row) for row in rows]

    def begin(self, id_: str, worker: str, now: float) -> Work | None:
        row = self._one(
            "SELECT number, expires, fence, attempts, timeout, input, s3_config"
            " FROM jobs JOIN inputs USING (number) WHERE id = ? AND status = 'IN_QUEUE'",
            id_,
        )
        if not row:
            return None
        number, expires, fence, attempts, *rest = row
        if expires <= now:
            self._end(number, _OUTLIVED, now)
            return None
        self._all(
            "UPDATE jobs SET status = 'IN_PROGRESS', started = ?1, expires = ?1 + timeout + ?2,"
            " worker = ?3, attempts = attempts + 1, fence = fence + 1 WHERE number = ?4",
            *(now, _ORPHANED_AFTER, worker, number),
        )
        return Work(Claim(id_, fence + 1), attempts + 1, now, *rest)

    def running(self, pool: str) -> list[tuple[str, Work]]:
        rows = self._all(
            "SELECT worker, id, fence, attempts, started, timeout FROM jobs"
            " WHERE pool = ? AND status = 'IN_PROGRESS'",
            pool,
        )
        return [
            (worker, Work(Claim(id_, fence), attempts, started, timeout, b"", None))
            for worker, id_, fence, attempts, started, timeout in rows
        ]

    def note_progress(self, claim: Claim, output: bytes) -> None:
        self._all(
            f"REPLACE INTO results SELECT number, NULL, ? FROM jobs WHERE {_CLAIMED}",
            output,
            *claim,
        )

    def add_chunks(self, claim: Claim, chunks: list[bytes]) -> int:
        if not (row := self._one(f"SELECT number, unread FROM jobs WHERE {_CLAIMED}", *claim)):
            return 0
        number, unread = row[0], int(row[1]) + sum(map(len, chunks))
        self._insert("chunks (number, output)", [(number, chunk) for chunk in chunks])
        self._all("UPDATE jobs SET unread = ? WHERE number = ?", unread, number)
        return unread

    def finish(self, claim: Claim, outcome: Outcome, now: float) -> None:
        if row := self._one(f"SELECT number FROM jobs WHERE {_CLAIMED}", *claim):
            self._end(row[0], outcome, now)

    def requeue(self, claim: Claim, counted: bool) -> None:
        self._all(
            "UPDATE jobs SET status = 'IN_QUEUE', expires = submitted + ttl, started = NULL,"
            f" worker = NULL, unread = 0, attempts = attempts - ? WHERE {_CLAIMED}",
            not counted,
            *claim,
        )

    # For upkeep

    def sweep(self, most: int, now: float) -> tuple[list[tuple[str, str]], bool]:
        rows = self._all(
            "SELECT number, ended, pool, id FROM jobs"
            " WHERE expires <= ? AND webhook_due IS NULL ORDER BY expires LIMIT ?",
            *(now, most),
        )
        for number, ended, *_ in rows:
            if ended is None:
                self._end(number, _OUTLIVED, now)
            else:
                self._all("DELETE FROM jobs WHERE number = ?", number)
        return [(pool, id_) for _, ended, pool, id_ in rows if ended is None], len(rows) == most

    def notices(self, most: int, now: float) -> list[Notice]:
        rows = self._all(
            "SELECT pool, id, webhook, webhook_tries FROM jobs"
            " WHERE webhook_due <= ? ORDER BY webhook_due LIMIT ?",
            *(now, most),
        )
        return [Notice(*row) for row in rows]

    def postpone_notice(self, id_: str, until: float | None) -> None:
        self._all(
            "UPDATE jobs SET webhook_due = ?, webhook_tries = webhook_tries + 1"
            " WHERE id = ? AND webhook_due IS NOT NULL",
            *(until, id_),
        )

    def secret(self, name: str, otherwise: str) -> str:
        if row := self._one("SELECT value FROM secrets WHERE name = ?", name):
            return str(row[0])
        self._insert("secrets", [(name, otherwise)])
        return otherwise

    def _end(self, number: int, outcome: Outcome, now: float) -> None:
        self._all("REPLACE INTO results VALUES (?, ?, ?)", number, outcome.error, outcome.output)
        self._all(
            "UPDATE jobs SET status = ?1, ended = ?2, expires = ?2 + result_ttl,"
            " webhook_due = CASE WHEN webhook IS NOT NULL THEN ?2 END WHERE number = ?3",
            *(outcome.status.value, now, number),
        )

    def _find(self, pool: str, id_: str) -> tuple[int, Status] | None:
        row = self._one("SELECT number, status FROM jobs WHERE id = ? AND +pool = ?", id_, pool)
        return (row[0], Status(row[1])) if row else None

    def _with_its_key(self, job: Submission, unsaved: list[Submission]) -> Any:
        for other in unsaved:
            if (other.pool, other.key) == (job.pool, job.key):
                return other.id, Status.IN_QUEUE, other.digest
        query = "SELECT id, status, digest FROM jobs WHERE pool = ? AND key = ?"
        return self._one(query, job.pool, job.key)

    def _room(self) -> int:
        """Pages that deleted jobs have left are used before the file grows."""
        if monotonic() < self._has_plenty_until:
            return 8 * RESERVE
        free = shutil.disk_usage(self._path).free
        if free >= 16 * RESERVE:
            self._has_plenty_until = monotonic() + 0.05
        else:
            free += self._one("PRAGMA freelist_count")[0] * self._one("PRAGMA page_size")[0]
        return free - RESERVE

    def _insert(self, into: str, rows: Sequence[tuple[Any, ...]]) -> None:
        """OR FAIL spares it a journal of its own; the whole transaction is rolled back anyway."""
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            places = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(some))
            self._execute(f"INSERT OR FAIL INTO {into} VALUES {places}", [*chain(*some)])

    def _all(self, statement: str, *values: object) -> list[Any]:
        return self._execute(statement, values).fetchall()

    def _one(self, statement: str, *values: object) -> Any:
        return next(iter(self._all(statement, *values)), None)
