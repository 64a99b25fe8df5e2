"""The store's steps in SQL. Each is run inside a transaction, on the store's thread."""

import shutil
import sqlite3
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import Any

from snakeline.dispatch.gauges import JobCounts
from snakeline.jobs.job import (
    Claim,
    DueWebhook,
    Outcome,
    Queued,
    Report,
    Status,
    Submission,
    Viewer,
    Work,
    host_of,
)
from snakeline.jobs.store import ANY_SIZE, KeyReused, NoRoom, ReadTooLarge, Refused, TooManyJobs

# New jobs leave this much of the disk, so that the old ones can still end.
RESERVE = 64 * 2**20
# A running job times out in its dispatcher. This is for one whose pool is no longer served.
_ORPHANED_AFTER = 600.0
_OUTLIVED = Outcome.failure("it had not ended within its ttl", Status.TIMED_OUT)
_QUEUED = "pool = ? AND status = 'IN_QUEUE'"
_CLAIMED = "id = ? AND fence = ? AND status = 'IN_PROGRESS'"
_VISIBLE = "id = ?1 AND +pool = ?2 AND (?3 IS NULL OR owner IS NULL OR owner = ?3)"
_ROWS_AT_ONCE = 48
WHOLE_POOL = "*"  # In place of an owner, in the table of counts.


class Tables:
    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self._execute = database.execute
        self._path = path
        self._has_plenty_until = 0.0

    def counts(self) -> dict[str, JobCounts]:
        rows = self._all("SELECT * FROM counts WHERE owner = ?", WHOLE_POOL)
        return {pool: JobCounts(*rest) for pool, _, *rest in rows}

    def counts_of_tenant(self, pool: str, tenant: str) -> JobCounts:
        row = self._one("SELECT * FROM counts WHERE owner = ? AND pool = ?", tenant, pool)
        return JobCounts(*row[2:]) if row else JobCounts()

    # For callers

    def add_all(self, jobs: list[tuple[Submission, int]]) -> list[tuple[str, Status] | Refused]:
        """Use few statements, since the thread must win the GIL back after each."""
        rows = self._all(
            "SELECT (SELECT max(number) FROM jobs), pool, queued + running FROM counts"
            " WHERE owner = ?",
            WHOLE_POOL,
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
            "jobs (number, expires, webhook_host, id, pool, submitted, ttl, timeout, result_ttl,"
            " low_priority, webhook, key, digest, owner, tenant, priority, model, affinity)",
            [
                (n, j.submitted + j.ttl, j.webhook and host_of(j.webhook), *j[:10], *j[12:])
                for n, j in numbered
            ],
        )
        self._insert("inputs", [(number, job.s3_config, job.input) for number, job in numbered])
        groups = Counter((job.pool, job.owner, job.low_priority) for job in fresh)
        for (pool, owner, is_low), count in groups.items():
            for counted_for in (WHOLE_POOL, owner) if owner else (WHOLE_POOL,):
                self._all(
                    "INSERT INTO counts (pool, owner, queued, low_priority) VALUES (?1, ?2, ?3, ?4)"
                    " ON CONFLICT (owner, pool) DO UPDATE"
                    " SET queued = queued + ?3, low_priority = low_priority + ?4",
                    *(pool, counted_for, count, count * is_low),
                )
        return answers

    def report(
        self, pool: str, id_: str, viewer: Viewer = None, largest: int = ANY_SIZE
    ) -> Report | None:
        size = "ifnull(length(output), 0) + ifnull(length(error), 0)"
        row = self._one(
            f"SELECT {size}, status, submitted, started, ended, attempts, worker,"
            f" CASE WHEN {size} <= ?4 THEN output END, CASE WHEN {size} <= ?4 THEN error END"
            f" FROM jobs LEFT JOIN results USING (number) WHERE {_VISIBLE}",
            *(id_, pool, viewer, largest),
        )
        if row and row[0] > largest:
            raise ReadTooLarge(row[0])
        return Report(id_, Status(row[1]), *row[2:]) if row else None

    def take_chunks(
        self, pool: str, id_: str, viewer: Viewer = None, largest: int = ANY_SIZE
    ) -> tuple[Status, list[bytes]] | None:
        if not (row := self._find("number, status, unread", pool, id_, viewer)):
            return None
        number, status, unread = row
        if unread > largest:
            raise ReadTooLarge(unread)
        rows = self._all("SELECT output FROM chunks WHERE number = ? ORDER BY position", number)
        if rows:
            self._all("DELETE FROM chunks WHERE number = ?", number)
            self._all("UPDATE jobs SET unread = 0 WHERE number = ?", number)
        return Status(status), [chunk for (chunk,) in rows]

    def cancel(self, pool: str, id_: str, now: float, viewer: Viewer = None) -> Status | None:
        if not (row := self._find("number, status", pool, id_, viewer)):
            return None
        if (status := Status(row[1])).is_final:
            return status
        self._end(row[0], Outcome(Status.CANCELLED), now)
        return Status.CANCELLED

    def retry(
        self, pool: str, id_: str, limit: int, now: float, viewer: Viewer = None
    ) -> tuple[Status, str] | None:
        if not (row := self._find("number, status, model", pool, id_, viewer)):
            return None
        number, status, model = row
        if status in (Status.FAILED, Status.TIMED_OUT):
            counts = self.counts()[pool]
            if counts.queued + counts.running >= limit:
                raise TooManyJobs
            self._all(
                "UPDATE jobs SET status = 'IN_QUEUE', submitted = ?1, expires = ?1 + ttl,"
                " started = NULL, ended = NULL, worker = NULL, attempts = 0, unread = 0,"
                " webhook_due = NULL, webhook_tries = 0 WHERE number = ?2",
                *(now, number),
            )
        return Status(status), model

    def purge(
        self, pool: str, most: int, before: float, now: float, viewer: Viewer = None
    ) -> list[str]:
        whose = "?4 IS NULL" if viewer is None else "owner = ?4"
        rows = self._all(
            "SELECT number, id FROM jobs WHERE pool = ?1 AND status = 'IN_QUEUE'"
            f" AND submitted <= ?2 AND {whose} LIMIT ?3",
            *(pool, before, most, viewer),
        )
        for number, _ in rows:
            self._end(number, Outcome(Status.CANCELLED), now)
        return [id_ for _, id_ in rows]

    # For running jobs

    def models(self, pool: str) -> list[str]:
        query = f"SELECT model FROM jobs WHERE {_QUEUED} GROUP BY model ORDER BY min(number)"
        return [model for (model,) in self._all(query, pool)]

    def front(self, pool: str, most: int, model: str = "") -> list[Queued]:
        rows = self._all(
            "SELECT id, submitted, low_priority, attempts, model, affinity FROM jobs"
            f" WHERE {_QUEUED} AND model = ? ORDER BY number LIMIT ?",
            *(pool, model, most),
        )
        return [Queued(*row) for row in rows]

    def reject(self, id_: str, error: bytes, now: float) -> None:
        if row := self._one("SELECT number FROM jobs WHERE id = ? AND status = 'IN_QUEUE'", id_):
            self._end(row[0], Outcome(Status.FAILED, None, error), now)

    def begin(self, id_: str, worker: str, now: float, largest: int = ANY_SIZE) -> Work | None:
        size = "length(input) + ifnull(length(s3_config), 0)"
        row = self._one(
            f"SELECT {size}, number, expires, fence, attempts, timeout,"
            f" CASE WHEN {size} <= ?2 THEN input END, CASE WHEN {size} <= ?2 THEN s3_config END,"
            " tenant, priority, model"
            " FROM jobs JOIN inputs USING (number) WHERE id = ?1 AND status = 'IN_QUEUE'",
            *(id_, largest),
        )
        if not row:
            return None
        length, number, expires, fence, attempts, *rest = row
        if expires <= now:
            self._end(number, _OUTLIVED, now)
            return None
        if length > largest:
            raise ReadTooLarge(length)
        self._all(
            "UPDATE jobs SET status = 'IN_PROGRESS', started = ?1, expires = ?1 + timeout + ?2,"
            " worker = ?3, attempts = attempts + 1, fence = fence + 1 WHERE number = ?4",
            *(now, _ORPHANED_AFTER, worker, number),
        )
        return Work(Claim(id_, fence + 1), attempts + 1, now, *rest)

    def take_over(self, pool: str, only_orphans: bool) -> list[tuple[str, Work]]:
        """All are orphans, as no other dispatcher can have the file."""
        rows = self._all(
            "SELECT worker, id, fence, attempts, started, timeout, model FROM jobs"
            " WHERE pool = ? AND status = 'IN_PROGRESS'",
            pool,
        )
        return [
            (worker, Work(Claim(id_, fence), attempts, started, timeout, b"", None, model=model))
            for worker, id_, fence, attempts, started, timeout, model in rows
        ]

    def note_progress(self, claim: Claim, output: bytes) -> None:
        self._all(
            f"REPLACE INTO results SELECT number, NULL, ? FROM jobs WHERE {_CLAIMED}",
            output,
            *claim,
        )

    def add_chunks(self, claim: Claim, chunks: list[bytes], number: int = 0) -> int:
        """The number is not needed here, as a step that fails has never taken effect."""
        if not (row := self._one(f"SELECT number, unread FROM jobs WHERE {_CLAIMED}", *claim)):
            return 0
        job, unread = row[0], int(row[1]) + sum(map(len, chunks))
        self._insert("chunks (number, output)", [(job, chunk) for chunk in chunks])
        self._all("UPDATE jobs SET unread = ? WHERE number = ?", unread, job)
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

    def due_webhooks(self, most: int, now: float, full: tuple[str, ...] = ()) -> list[DueWebhook]:
        due = []
        query = "SELECT min(webhook_host) FROM jobs WHERE webhook_host > ? AND webhook_due NOT NULL"
        host = ""
        while host := self._one(query, host)[0]:
            if host not in full:
                due += self._all(
                    "SELECT pool, id, webhook, webhook_tries FROM jobs"
                    " WHERE webhook_host = ? AND webhook_due <= ? ORDER BY webhook_due LIMIT ?",
                    *(host, now, most),
                )
        return [DueWebhook(*row) for row in due]

    def reschedule_webhook(self, id_: str, until: float | None) -> None:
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

    def _find(self, columns: str, pool: str, id_: str, viewer: Viewer) -> Any:
        return self._one(f"SELECT {columns} FROM jobs WHERE {_VISIBLE}", id_, pool, viewer)

    def _with_its_key(self, job: Submission, unsaved: list[Submission]) -> Any:
        for other in unsaved:
            if (other.pool, other.key, other.owner) == (job.pool, job.key, job.owner):
                return other.id, Status.IN_QUEUE, other.digest
        return self._one(
            "SELECT id, status, digest FROM jobs WHERE pool = ?1 AND key = ?2"
            " AND (owner IS ?3 OR owner IS NULL AND (digest = ?4 OR ?3 = ''))"
            " ORDER BY owner IS NULL",
            *(job.pool, job.key, job.owner, job.digest),
        )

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
        """OR FAIL avoids a statement journal. The whole transaction is rolled back anyway."""
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows[start : start + _ROWS_AT_ONCE]
            places = ", ".join([f"({', '.join('?' * len(rows[0]))})"] * len(some))
            self._execute(f"INSERT OR FAIL INTO {into} VALUES {places}", [*chain(*some)])

    def _all(self, statement: str, *values: object) -> list[Any]:
        return self._execute(statement, values).fetchall()

    def _one(self, statement: str, *values: object) -> Any:
        return next(iter(self._all(statement, *values)), None)
