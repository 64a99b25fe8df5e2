"""Read a trace of real requests, and say how it was understood."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, islice

from snakeline.lab import cells
from snakeline.lab.columns import BLANK, find_column, unit_of_times, unit_of_work
from snakeline.lab.rows import read_rows
from snakeline.settings.errors import SetupError
from snakeline.settings.wording import counted

MOST_REQUESTS = 10_000_000
ROWS_SAMPLED = 1000  # For their keys, since JSON leaves out what is absent.
# The first of each kind that a trace has is taken. Any may end in a unit.
_NAMES = {
    "time": "arrival arrival_time arrived start start_time started timestamp time_stamp time ts "
    "datetime date_time t date",
    "work": "work duration service_time service latency elapsed response_time",
    "model": "model model_name model_id",
    "tokens": "generated_tokens output_tokens output_length completion_tokens",
}


@dataclass(frozen=True, slots=True)
class Hints:
    time_column: str | None = None
    work_column: str | None = None
    model_column: str | None = None
    time_unit: str | None = None
    work_unit: str | None = None
    per_token: float | None = None


@dataclass(frozen=True, slots=True)
class Trace:
    arrivals: list[float]
    works: list[float] | None
    models: list[str]
    notes: list[str]


def read_trace(path: str, hints: Hints, with_models: bool) -> Trace:
    rows = read_rows(path, lambda keys: _find("time", keys, hints.time_column) is not None)
    first = list(islice(rows, ROWS_SAMPLED))
    if not first:
        raise SetupError(f"{path} has no requests")
    columns = _columns(
        path, list({key: None for _, row in first for key in row}), hints, with_models
    )
    lines, skipped = [], 0
    texts: dict[str, list[str]] = {kind: [] for kind in columns}
    for line, row in chain(first, rows):
        values = [row.get(key, "") for key in columns.values()]
        if any(value.lower().rstrip(":") in BLANK for value in values):
            skipped += 1
            continue
        lines.append(line)
        for column, value in zip(texts.values(), values, strict=True):
            column.append(value)
        if len(lines) > MOST_REQUESTS:
            raise SetupError(f"{path} has over {MOST_REQUESTS:,} requests; give a part of it")
    if not lines:
        raise SetupError(
            f"{path} has no row with a value in each of: {', '.join(columns.values())}"
        )

    reader = _Reader(path, columns, texts, lines)
    arrivals, works = reader.arrivals(hints), reader.works(hints)
    if works is not None and "queue" in columns:  # snakeline's own log, whose times are of the end.
        waits = reader.read("queue", lambda column: cells.durations(column, 1e-3))
        arrivals = [end - a - b for end, a, b in zip(arrivals, waits, works, strict=True)]
    if skipped:
        reader.notes.append(f"{counted(skipped, 'row')} with a value missing, left out")
    order = sorted(range(len(lines)), key=arrivals.__getitem__)
    return Trace(
        [round(arrivals[n] - arrivals[order[0]], 9) for n in order],
        works and [works[n] for n in order],
        [texts["model"][n] for n in order] if with_models else [],
        reader.notes,
    )


def _columns(path: str, keys: list[str], hints: Hints, with_models: bool) -> dict[str, str]:
    wanted = {"time": hints.time_column}
    wanted |= {"tokens": hints.work_column} if hints.per_token else {"work": hints.work_column}
    wanted |= {"model": hints.model_column} if with_models else {}
    columns = {}
    for kind, given in wanted.items():
        if (key := _find(kind, keys, given)) is not None:
            columns[kind] = key
        elif kind != "work" or given:
            flag = f"--{'work' if kind == 'tokens' else kind}-column"
            raise SetupError(
                f"{path} has no column {repr(given) if given else 'for ' + kind}; "
                f"choose one with {flag}, from: {', '.join(keys[:30])}"
            )
    if {"queue_ms", "work_ms", "id", "status"} <= {*keys}:
        columns["queue"] = "queue_ms"
    return columns


def _find(kind: str, keys: Iterable[str], given: str | None) -> str | None:
    return find_column(_NAMES[kind], keys, given)


class _Reader:
    def __init__(
        self, path: str, columns: dict[str, str], texts: dict[str, list[str]], lines: list[int]
    ) -> None:
        self.notes: list[str] = []
        self._path = path
        self._columns = columns
        self._texts = texts
        self._lines = lines

    def arrivals(self, hints: Hints) -> list[float]:
        key = self._columns["time"]
        if not cells.is_number(self._texts["time"][0]):
            return self.read("time", cells.times)
        read = self.read("time", cells.numbers)
        unit = unit_of_times(self._path, key, read, hints.time_unit, self.notes)
        return [(number - read[0]) * unit for number in read]

    def works(self, hints: Hints) -> list[float] | None:
        kind = "tokens" if hints.per_token else "work"
        if (key := self._columns.get(kind)) is None:
            return None
        first = self._texts[kind][0]
        scale = hints.per_token or unit_of_work(key, first, hints.work_unit, self.notes)

        def never_negative(column: list[str]) -> list[float]:
            read = cells.durations(column, scale)
            if (least := min(read)) < 0:
                raise cells.BadCell(read.index(least), "is below zero")
            return read

        return self.read(kind, never_negative)

    def read(self, kind: str, convert: Callable[[list[str]], list[float]]) -> list[float]:
        try:
            return convert(self._texts[kind])
        except cells.BadCell as bad:
            cell, line = self._texts[kind][bad.position][:60], self._lines[bad.position]
            key = self._columns[kind]
            raise SetupError(f"{self._path}, line {line}: {key} {cell!r} {bad}") from None
