"""Copy every job of a SQLite file into a group's store."""

import asyncio
import sqlite3
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from snakeline.group.connection import Argument, Connection, Unavailable
from snakeline.group.server import Server, audit
from snakeline.jobs.sqlite.file import open_file
from snakeline.jobs.store import NoRoom, StoreError
from snakeline.jobs.valkey.steps import Steps, as_fields
from snakeline.settings.errors import SetupError

_JOBS_AT_ONCE, _BYTES_AT_ONCE = 200, 2**23
_AGAIN = "the file is as it was, and the command can be run again"


class Moved(NamedTuple):
    jobs: dict[str, int]
    """By status."""
    already_there: int
    warnings: list[str]


async def move_jobs(path: Path, server: Server, on_progress: Callable[[int, int], None]) -> Moved:
    """Raises SetupError. The file is left as it is."""
    if not (path.is_file() and path.stat().st_size):
        raise SetupError(f"there is no job store at {path}; give the file of --job-store")
    with ExitStack() as stack:
        database = open_file(path, stack)
        database.row_factory = sqlite3.Row
        try:
            connection = await server.connect()
            stack.callback(connection.close)
            await server.check_rights(connection)
            return await _copy(database, server, connection, on_progress)
        except Unavailable as error:
            raise server.refusal(error) from None
        except NoRoom:
            raise SetupError(f"the store is full; raise its maxmemory; {_AGAIN}") from None
        except (StoreError, sqlite3.Error) as error:
            raise SetupError(f"{error}; {_AGAIN}") from None


async def _copy(
    database: sqlite3.Connection,
    server: Server,
    connection: Connection,
    on_progress: Callable[[int, int], None],
) -> Moved:
    steps, moved = Steps(server, me=""), Counter[str]()

    def ask(step: str, *arguments: Argument) -> Awaitable[Any]:
        return steps.run(connection, 0, lambda result: result, step, *arguments)

    warnings, _ = await audit(connection)
    (total,) = database.execute("SELECT count(*) FROM jobs").fetchone()
    for jobs in _batches(database):
        asked = (ask("put", *arguments) for _, arguments in jobs)
        answers = await asyncio.gather(*asked, return_exceptions=True)
        for (status, _), answer in zip(jobs, answers, strict=True):
            if isinstance(answer, BaseException):
                raise answer
            moved[status if answer else ""] += 1
        on_progress(moved.total(), total)
    totals = "SELECT pool, owner, completed, failed, cancelled, timed_out, retried FROM counts"
    for row in database.execute(totals).fetchall():
        await ask("raise_totals", *row)
    for name, value in database.execute("SELECT name, value FROM secrets").fetchall():
        if (await ask("secret", name, value)).decode() != value:
            pool = name.removeprefix("pull/")
            warnings.append(f"the store has another token for the workers of pool {pool}; use that")
    already_there = moved.pop("", 0)
    return Moved(dict(moved), already_there, warnings)


def _batches(database: sqlite3.Connection) -> Iterator[list[tuple[str, list[Argument]]]]:
    batch: list[tuple[str, list[Argument]]] = []
    size = 0
    for row in database.execute(
        "SELECT * FROM jobs LEFT JOIN inputs USING (number) LEFT JOIN results USING (number)"
        " ORDER BY number"
    ):
        job = dict(row)
        del job["webhook_host"]  # The store works it out.
        query = "SELECT output FROM chunks WHERE number = ? ORDER BY position"
        chunks = [chunk for (chunk,) in database.execute(query, (job.pop("number"),))]
        pool, id_, webhook_due = (job.pop(name) for name in ("pool", "id", "webhook_due"))
        fields = as_fields(job)
        arguments = [pool, id_, "" if webhook_due is None else webhook_due, len(fields)]
        batch.append((job["status"], [*arguments, *fields, *chunks]))
        size += sum(len(each) for each in batch[-1][1] if isinstance(each, bytes))
        if len(batch) >= _JOBS_AT_ONCE or size >= _BYTES_AT_ONCE:
            yield batch
            batch, size = [], 0
    yield batch
