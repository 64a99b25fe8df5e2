"""Turn the rows of CSV or JSON Lines into requests, a batch at a time."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import compress
from math import ulp
from statistics import median_low

from snakeline.lab import cells
from snakeline.lab.analysis.formats import LONGEST_REQUEST, TABLE, Request, is_work
from snakeline.lab.columns import BLANK, find_column, unit_of_times, unit_of_work
from snakeline.settings.errors import SetupError

BATCH = 50_000
_SINCE_1970 = 1e8
_LATEST = 1e11
# The first of each kind that a table has is taken. Any may end in a unit.
_NAMES = {
    "worker": "worker worker_id worker_name replica replica_id pod pod_name instance backend "
    "upstream server host node",
    "start": "start start_time started started_at start_ts begin arrival arrival_time arrived",
    "end": "end end_time ended ended_at end_ts finish finished finished_at",
    "time": "timestamp time_stamp time ts datetime date_time t date",
    "work": "duration work service_time latency elapsed response_time request_time",
    "service": "service service_name pool deployment",
    "path": "path route endpoint",
    "method": "method",
}
_FLAGS = {"worker": "--worker-column", "start": "--time-column", "work": "--work-column"}
_LONGEST_BLANK = max(map(len, BLANK)) + len(":")
_FRACTION = re.compile(r":\d\d[.,]0*[1-9]")


@dataclass(frozen=True, slots=True)
class Hints:
    worker_column: str | None = None
    time_column: str | None = None
    work_column: str | None = None
    time_unit: str | None = None
    work_unit: str | None = None


def columns_in(keys: list[str], hints: Hints) -> tuple[dict[str, str], list[str]]:
    """The columns by their kinds, and the flags that would name those that are missing."""
    given = {"worker": hints.worker_column, "start": hints.time_column, "work": hints.work_column}
    found = {kind: find_column(names, keys, given.get(kind)) for kind, names in _NAMES.items()}
    columns = {kind: key for kind, key in found.items() if key}
    time = columns.pop("time", None)
    if time and not hints.time_column and not columns.keys() & {"start", "end"}:
        columns["start"] = time
    if {"start", "work"} <= columns.keys() or hints.work_column or hints.time_column:
        columns.pop("end", None)
    lacks = {
        "worker": "worker" not in columns,
        "start": not columns.keys() & {"start", "end"},
        "work": "work" not in columns and not {"start", "end"} <= columns.keys(),
    }
    return columns, [
        _FLAGS[kind] + f" other than {given[kind]!r}" * bool(given[kind])
        for kind, is_missing in lacks.items()
        if is_missing
    ]


class Clock:
    """Reads dates, which `cells` gives from the first in a column, on one scale for all tables."""

    def __init__(self) -> None:
        self._first: list[str] = []
        self._zero = 0.0

    def read(self, column: list[str]) -> list[float]:
        try:
            read = cells.times(self._first + column)
        except cells.BadCell as bad:
            bad.position = max(bad.position - len(self._first), 0)
            raise
        skipped = len(self._first)
        if not skipped:
            self._first = column[:1]
            with suppress(ValueError):
                moment = datetime.fromisoformat(column[0])
                self._zero = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return [self._zero + each - read[0] for each in read[skipped:]]


class Table:
    def __init__(self, path: str, columns: dict[str, str], hints: Hints, clock: Clock) -> None:
        self.notes: list[str] = []
        self.keys = list(columns.values())
        self.time_key = columns.get("start") or columns["end"]
        self.has_requests = False
        self.unread = 0
        self.first_complaint = ""
        self._path = path
        self._columns = columns
        self._hints = hints
        self._clock = clock
        self._units: dict[str, float] = {}
        self._needed = [kind for kind in ("worker", "start", "end", "work") if kind in columns]
        self._lines: list[int] = []
        self._texts: dict[str, list[str]] = {kind: [] for kind in columns}
        self._values: list[object] = []
        if columns.get("start") in _NAMES["time"].split() and not hints.time_column:
            self.notes.append(
                f"{columns['start']} is read as each request's start; if it is the end, name it end"
            )

    def add(self, line: int, values: Iterable[object]) -> bool:
        """Takes a value for each of the keys, and returns whether there is a batch to take."""
        self._lines.append(line)
        self._values += values
        return len(self._lines) >= BATCH

    def complain(self, line: int, complaint: str) -> None:
        self.unread += 1
        self.first_complaint = self.first_complaint or f"line {line}{complaint}"

    def take(self) -> Iterator[Request]:
        for n, column in enumerate(self._texts.values()):
            values = self._values[n :: len(self.keys)]
            column += ["" if value is None else str(value).strip() for value in values]
        self._values.clear()
        self._drop_blank()
        try:
            read = self._read()
        except cells.BadCell:
            self._drop_unreadable()
            read = self._read(must=True)
        texts, unnamed = self._texts, [""] * len(self._lines)
        named = (texts.get(kind, unnamed) for kind in ("worker", "service", "method", "path"))
        ends, durations, tick = read
        self.has_requests |= bool(ends)
        for line, end, duration, worker, service, method, path in zip(
            self._lines, ends, durations, *named, strict=True
        ):
            if 0 <= duration < LONGEST_REQUEST and abs(end) < _LATEST:
                works = not path or is_work(method, path)
                step = max(tick, ulp(end))  # Or adding it to a far-off time would add nothing.
                yield Request(TABLE, service or "default", worker, end, duration, step, works)
            else:
                self.complain(line, ": its time or duration is out of range")
        self._keep([False] * len(self._lines))

    def _keep(self, wanted: list[bool]) -> None:
        if not all(wanted):
            self._lines[:] = compress(self._lines, wanted)
            for column in self._texts.values():
                column[:] = compress(column, wanted)

    def _read(self, must: bool = False) -> tuple[list[float], list[float], float]:
        if not self._lines:
            return [], [], 0.0
        read = {}
        for kind in self._needed[1:]:
            try:
                read[kind] = self._durations() if kind == "work" else self._times(kind)
            except cells.BadCell as bad:
                if not must:
                    raise
                line, complaint = self._lines[bad.position], self._about(kind, bad.position, bad)
                raise SetupError(f"{self._path}, line {line}{complaint}") from None
        if "work" not in read:
            read["work"] = [b - a for a, b in zip(read["start"], read["end"], strict=True)]
        kind = "end" if "end" in read else "start"
        ends = read.get("end") or [a + b for a, b in zip(read["start"], read["work"], strict=True)]
        return ends, read["work"], self._tick(self._texts[kind], read[kind], read["work"])

    def _times(self, kind: str) -> list[float]:
        column = self._texts[kind]
        if not cells.is_number(column[0]):
            return self._clock.read(column)
        read = cells.numbers(column)
        if kind not in self._units:
            # The middle one, since a row that was cut may hold only the first digits.
            key, usual = self._columns[kind], [median_low(read), max(read)]
            unit = unit_of_times(self._path, key, usual, self._hints.time_unit, self.notes)
            self._units[kind] = unit
        unit = self._units[kind]
        # A time that is far too small for its neighbours is put out of range.
        least = _SINCE_1970 / 2 if median_low(read) * unit > 10 * _SINCE_1970 else -1e11
        return [each if each >= least else 1e12 for each in (number * unit for number in read)]

    def _durations(self) -> list[float]:
        column, given = self._texts["work"], self._hints.work_unit
        unit = self._units.get("work") or unit_of_work(
            self._columns["work"], column[0], given, self.notes
        )
        self._units["work"] = unit
        return cells.durations(column, unit)

    def _tick(self, texts: list[str], times: list[float], durations: list[float]) -> float:
        if not cells.is_number(texts[0]):
            if any(map(_FRACTION.search, texts)):
                return 1e-3
            return 1.0 if any(cell.count(":") > 1 for cell in texts) else 60.0
        times = [each for each in times if abs(each) < _LATEST]
        if any(abs(each - round(each)) > 1e-5 for each in times):
            return 1e-3 if all(abs(t * 1e3 - round(t * 1e3)) < 1e-3 for t in times) else 1e-6
        # Small round numbers are those of an example, unless finer durations show up the clock.
        is_round = all(each.is_integer() for each in durations) or "." in texts[0]
        return 1e-6 if is_round and max(times, default=0) < _SINCE_1970 else 1.0

    def _drop_blank(self) -> None:
        """A row that lacks one value is named. One that lacks more is taken for other output."""
        lacks: dict[int, list[str]] = defaultdict(list)
        for kind in self._needed:
            for position, cell in enumerate(self._texts[kind]):
                if len(cell) <= _LONGEST_BLANK and cell.lower().rstrip(":") in BLANK:
                    lacks[position].append(self._columns[kind])
        for position, keys in sorted(lacks.items()):
            if len(keys) == 1:
                self.complain(self._lines[position], f": it has no {keys[0]}")
        if lacks:
            self._keep([position not in lacks for position in range(len(self._lines))])

    def _drop_unreadable(self) -> None:
        for kind in self._needed[1:]:
            if not (column := self._texts[kind]):
                return
            convert: Callable[[list[str]], object] = cells.times
            if 2 * sum(map(cells.is_number, column)) >= len(column):
                convert = cells.numbers
            elif kind == "work":
                convert = lambda one: cells.durations(one, 1)  # noqa: E731
            wanted = [True] * len(column)
            for position, cell in enumerate(column):
                try:
                    convert([cell])
                except cells.Unclear:
                    pass  # The rest of the column may settle it.
                except cells.BadCell as bad:
                    wanted[position] = False
                    self.complain(self._lines[position], self._about(kind, position, bad))
            self._keep(wanted)

    def _about(self, kind: str, position: int, bad: cells.BadCell) -> str:
        return f": {self._columns[kind]} {self._texts[kind][position][:60]!r} {bad}"
