"""What the steps for jobs and for batches share: running statements, and knowing the disk."""

import shutil
import sqlite3
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import Any

# New jobs leave this much of the disk, so that the old ones can still end.
RESERVE = 64 * 2**20
WHOLE_POOL = "*"  # In place of an owner, in the table of counts.
_ROWS_AT_ONCE = 48


class Queries:
    def __init__(self, database: sqlite3.Connection, path: Path) -> None:
        self._execute = database.execute
        self._path = path
        self._has_plenty_until = 0.0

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

    def _count_as_queued(
        self, pool: str, owner: str | None, jobs: int, low_priority: int = 0, lines: int = 0
    ) -> None:
        for counted_for in (WHOLE_POOL, owner) if owner else (WHOLE_POOL,):
            self._all(
                "INSERT INTO counts (pool, owner, queued, low_priority, lines)"
                " VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT (owner, pool) DO UPDATE"
                " SET queued = queued + ?3, low_priority = low_priority + ?4, lines = lines + ?5",
                *(pool, counted_for, jobs, low_priority, lines),
            )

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
