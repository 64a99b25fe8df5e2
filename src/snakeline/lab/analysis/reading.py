"""Read logs once through, keeping three numbers of each request and a count of everything else."""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import sub
from typing import Any, NamedTuple

from snakeline.lab.analysis import formats
from snakeline.lab.analysis.formats import BENTOML, KNOWN, Request
from snakeline.lab.analysis.lines import Line, Lines
from snakeline.lab.analysis.tabular import Table, columns_in
from snakeline.lab.cells import SAMPLE, Notation
from snakeline.lab.columns import Hints
from snakeline.lab.dates import Calendar
from snakeline.lab.rows import (
    Header,
    as_header,
    csv_rows,
    key_of,
    without_a_cut_cell,
    without_open_quotes,
)
from snakeline.lab.text import NotText, name_of
from snakeline.settings.errors import SetupError
from snakeline.settings.wording import counted

MOST_WORKERS = 20_000
MOST_SHAPES = 10_000
LINES_BEFORE_HEADER = 1000
_SHORTEST_WAIT = 0.001  # A request that is refused at once would only flatter the percentiles.
_ARRAY = re.compile(r"\s*\[\s*(\{|$)")


class Place(NamedTuple):
    format: str
    service: str
    worker: str
    path: str
    origin: str


@dataclass(slots=True)
class Lane:
    """One worker's requests."""

    ends: "array[float]" = field(default_factory=lambda: array("d"))
    durations: "array[float]" = field(default_factory=lambda: array("d"))
    queued: "array[float]" = field(default_factory=lambda: array("d"))
    failed: int = 0
    tick: float = 0.0

    def starts(self) -> Iterator[float]:
        return map(sub, self.ends, self.durations)

    def by_end(self) -> list[int]:
        """The requests' positions, in the order in which they ended."""
        return sorted(range(len(self.ends)), key=self.ends.__getitem__)

    def absorb(self, other: "Lane") -> None:
        self.ends += other.ends
        self.durations += other.durations
        self.queued += other.queued
        self.failed += other.failed
        self.tick = max(self.tick, other.tick)


@dataclass
class Reading:
    lanes: dict[Place, Lane] = field(default_factory=dict)
    read: int = 0
    used: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    refused: Counter[str] = field(default_factory=Counter)
    """By pool."""
    vain_waits: dict[str, list[float]] = field(default_factory=dict)
    """By pool, the waits of requests that timed out or left before they had a worker."""
    waited_for: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By pool and reason."""
    folded: dict[int, tuple[str, int]] = field(default_factory=dict)
    """The service and the number of requests that each folded line hides."""
    other_folded: int = 0
    notes: list[str] = field(default_factory=list)


def read_logs(paths: list[str], hints: Hints, on_read: Callable[[int], object]) -> Reading:
    reading, calendar, complaints = Reading(), Calendar(), []
    earlier: set[int] = set()
    for number, path in enumerate(paths, 1):
        file = _File(path, reading, hints, calendar, earlier)
        try:
            file.read(Lines(path, on_read))
        except NotText:
            file.hint = "it is not text"
        if number < len(paths):
            earlier.update(file.marks, file.unserved_marks)
        if not file.marks:
            complaints.append(f"{file.name} has no requests ({file.hint or 'it is empty'})")
    if not reading.used:
        more = ", and the other files have none" * (len(paths) > 1)
        raise SetupError(f"{complaints[0]}{more}; {KNOWN}")
    if complaints:
        more = f", like {len(complaints) - 1:,} more of the files" * (len(complaints) > 1)
        reading.notes.append(f"{complaints[0]}{more}; {KNOWN}")
    reading.skipped["other_output"] = reading.read - reading.used - reading.skipped.total()
    return reading


class _Csv(NamedTuple):
    header: Header
    table: Table
    is_whole: bool
    """Whether a row is the whole line, with what looks like a prefix."""


class _File:
    def __init__(
        self, path: str, reading: Reading, hints: Hints, calendar: Calendar, earlier: set[int]
    ) -> None:
        self.name = name_of(path)
        self.marks = array("q")
        self.unserved_marks = array("q")
        self.hint = ""
        self._path = path
        self._reading = reading
        self._hints = hints
        self._calendar = calendar
        self._earlier = earlier
        self._lanes: dict[tuple[str, str, str, str], Lane] = {}
        self._tables: dict[tuple[str, ...], Table] = {}
        self._shapes: dict[tuple[str, ...], tuple[Table | None, list[str]]] = {}
        self._next_csv: _Csv | None = None

    def read(self, lines: Lines) -> None:
        reading, rest = self._reading, iter(lines)
        skipped_before, headers = reading.skipped.total(), 0
        for origin, text, whole in rest:
            is_taken = self._take(lines.count, origin, text)
            if not is_taken and not self.marks and lines.count <= LINES_BEFORE_HEADER:
                self._next_csv = self._csv_under(text, whole)
                while csv := self._next_csv:
                    self._next_csv, headers = None, headers + 1
                    self._read_csv(csv, lines, rest)
        for table in self._tables.values():
            self._add_all(table.take())
            self._note(table)
        reading.read += lines.count - headers
        if lines.is_cut_short:
            reading.notes.append(f"{self.name} is gzipped and ends early; what is there was read")
        if reading.skipped.total() > skipped_before:
            self.hint = "it has only health checks, or requests that reached no worker"
        if lines.count and not self.hint:
            self.hint = f"{counted(lines.count, 'line')} skipped"

    def _take(self, line: int, origin: str, text: str) -> bool:
        """Take in a server's line or JSON, which need no header. Return False for other text."""
        request = formats.from_text(text)
        if request is None and line == 1 and _ARRAY.match(text):
            self.hint = "it looks like a JSON array, which jq -c '.[]' turns into JSON Lines"
            return True
        if request is None and "{" in text and (record := formats.record_in(text)):
            if not formats.is_a_servers(record):
                self._add_record(line, record)
                return True
            request = formats.from_record(record)
        if request is not None:
            self._add(request, origin, text)
        elif " initialized" in text and (ready := formats.ready_worker(text)):
            self._lane(BENTOML, *ready, origin)
        elif "[repeated " in text:
            self._reading.other_folded += bool(formats.times_repeated(text))
        else:
            return False
        return True

    def _add(self, request: Request, origin: str, text: str) -> None:
        format, service, worker, end, duration, tick, works, failed, mark, queued, reason = request
        reading = self._reading
        if not works:
            reading.skipped["health_checks"] += 1
            if format == BENTOML and worker:
                self._lane(format, service, worker, origin)
            return
        if worker is None:
            reading.skipped["no_worker"] += 1
            self.unserved_marks.append(identity := hash((service, end, queued, mark)))
            if identity not in self._earlier:
                reading.refused[service] += failed
                if queued >= _SHORTEST_WAIT:
                    reading.vain_waits.setdefault(service, []).append(queued)
            return
        # Only across files: within one, equal lines may well be two requests.
        identity = hash((service, worker, end, duration, mark))
        self.marks.append(identity)
        hidden = formats.times_repeated(text) - 1 if "[repeated " in text else 0
        if identity in self._earlier:
            reading.skipped["duplicates"] += 1
            if not hidden:  # The replicas' own files were given too, and they fold nothing.
                reading.folded.pop(identity, None)
            return
        if hidden > 0:
            reading.folded[identity] = (service, hidden)
        lane = self._lanes.get((format, service, worker, origin))
        lane = lane or self._lane(format, service, worker, origin)
        lane.ends.append(end)
        lane.durations.append(duration)
        lane.queued.append(queued)
        lane.failed += failed
        if tick > lane.tick:
            lane.tick = tick
        if reason:
            reading.waited_for[service, reason] += 1
        reading.used += 1

    def _add_all(self, requests: Iterable[Request]) -> None:
        for request in requests:
            self._add(request, "", "")

    def _lane(self, format: str, service: str, worker: str, origin: str) -> Lane:
        lanes = self._reading.lanes
        lane = lanes.setdefault(Place(format, service, worker, self._path, origin), Lane())
        self._lanes[format, service, worker, origin] = lane
        if len(self._lanes) > MOST_WORKERS:
            raise SetupError(
                f"{self.name} names over {MOST_WORKERS:,} workers; is --worker-column right?"
            )
        return lane

    def _add_record(self, line: int, record: dict[str, Any]) -> None:
        table, names = self._shapes.get(tuple(record)) or self._learn_shape(record)
        if table and table.add(line, map(record.get, names)):
            self._add_all(table.take())

    def _learn_shape(self, record: dict[str, Any]) -> tuple[Table | None, list[str]]:
        """The table for records with these names, and the names of its columns among them."""
        if len(self._shapes) > MOST_SHAPES:
            self._shapes.clear()
        names = {key_of(k): k for k, value in record.items() if not isinstance(value, dict | list)}
        table = self._table_for(list(names))
        self._shapes[tuple(record)] = table, [names[key] for key in table.keys] if table else []
        return self._shapes[tuple(record)]

    def _csv_under(self, text: str, whole: str) -> _Csv | None:
        # "worker | start | duration" looks as if Docker Compose had put a prefix on it.
        for candidate, is_whole in ((whole, True), (text, False)):
            header = as_header(candidate)
            if _has_no_prefix(header, text) and (
                table := self._table_for(header.keys, header.delimiter)
            ):
                return _Csv(header, table, is_whole)
        return None

    def _read_csv(self, csv: _Csv, lines: Lines, rest: Iterator[Line]) -> None:
        header, table, _ = csv
        texts = without_open_quotes(self._lines_of(csv, lines, rest), header)
        rows = csv_rows(texts, header, lines.count, table.complain)
        for count, (number, row) in enumerate(without_a_cut_cell(rows, lambda: lines.open_line)):
            if count < SAMPLE:
                table.notation.glance_at(row.values())
            if table.add(number, map(row.get, table.keys)):
                self._add_all(table.take())

    def _lines_of(self, csv: _Csv, lines: Lines, rest: Iterator[Line]) -> Iterator[str]:
        """Up to a header that differs, and with blanks for the lines of a server among them."""
        (delimiter, headings, keys), table, is_whole = csv
        gaps, time = len(keys) - 1, headings[keys.index(table.time_key)].strip()
        for origin, text, whole in rest:
            row = whole if is_whole else text
            if time in row and time in [cell.strip('" ') for cell in row.split(delimiter)]:
                other = self._csv_under(text, whole)
                if other and other.header.keys != keys:
                    self._next_csv = other
                    return
            # A server's line in a quoted cell is a part of that row.
            is_odd = row.count(delimiter) != gaps and ('"' not in text or text.startswith("{"))
            yield "" if is_odd and self._take(lines.count, origin, text) else row

    def _table_for(self, keys: list[str], delimiter: str = ",") -> Table | None:
        columns, missing = columns_in(keys, self._hints)
        if missing:
            if len(missing) < 3 and len(keys) > 1 and not self.hint:
                self.hint = f"give {' and '.join(missing)}, from: {', '.join(keys[:30])}"
            return None
        if (used := (delimiter, *columns.values())) not in self._tables:
            self._tables[used] = Table(
                self.name, columns, self._hints, self._calendar, Notation(delimiter)
            )
        return self._tables[used]

    def _note(self, table: Table) -> None:
        if table.has_requests:
            self._reading.notes += table.notes
        self.hint = table.first_complaint or "no row has a worker, a time and a duration"
        if table.unread and self.marks:
            self._reading.notes.append(
                f"{self.name} has {counted(table.unread, 'row')} that could not "
                f"be read, such as {table.first_complaint}"
            )


def _has_no_prefix(header: Header, text: str) -> bool:
    """Whether the first heading is its own, and not one that a prefix has run into."""
    first = header.cells[0] if header.cells else ""
    return header.delimiter == "|" or text.replace('"', "").startswith(first.replace('"', ""))
