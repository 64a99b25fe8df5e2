"""Turn a column of text into numbers or times. A column is read one way, or not at all."""

import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from math import isfinite

from snakeline.settings.units import parse_duration

UNITS = {"d": 86400.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_SPACES = re.compile(r"[\s'\u2019]")
_WITH_POINT = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)?(\.\d*)?([eE][-+]?\d+)?")
_WITH_COMMA = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?([eE][-+]?\d+)?")
_CLOCK = re.compile(r"(\d{1,15}):(\d\d):(\d\d(?:[.,]\d+)?)")


class BadCell(ValueError):
    def __init__(self, position: int, complaint: str) -> None:
        super().__init__(complaint)
        self.position = position


class Unclear(BadCell):
    """It can be read in two ways."""


def is_number(cell: str) -> bool:
    bare = _SPACES.sub("", cell)
    is_shaped = _WITH_POINT.fullmatch(bare) or _WITH_COMMA.fullmatch(bare)
    return bool(is_shaped and re.match(r"[-+.,]*\d", bare))


def numbers(cells: list[str]) -> list[float]:
    with suppress(ValueError):
        if all(map(isfinite, plain := list(map(float, cells)))):
            return plain
    for position, cell in enumerate(cells):
        if not is_number(cell):
            raise BadCell(position, "is not a number")
    bare = [_SPACES.sub("", cell) for cell in cells]
    by_point, by_comma = (all(map(form.fullmatch, bare)) for form in (_WITH_POINT, _WITH_COMMA))
    odd = next((position for position, cell in enumerate(bare) if "," in cell), None)
    if odd is not None and by_point == by_comma:
        raise Unclear(
            odd, "may have a decimal comma or not; write the column's numbers like 1234.5"
        )
    table = str.maketrans("", "", ",") if by_point else str.maketrans(",", ".", ".")
    read = [float(cell.translate(table)) for cell in bare]
    if not all(map(isfinite, read)):
        raise BadCell([*map(isfinite, read)].index(False), "is too large")
    return read


def durations(cells: list[str], unit: float) -> list[float]:
    """Bare numbers are of that unit. Others carry their own, as 25ms and 0:00:01.5 do."""
    if is_number(cells[0]):
        return [number * unit for number in numbers(cells)]
    read = []
    for position, cell in enumerate(cells):
        try:
            read.append(_clock(cell) if ":" in cell else parse_duration(cell))
        except ValueError:
            raise BadCell(position, "is not a duration such as 25ms") from None
    return read


def times(cells: list[str]) -> list[float]:
    """Of dates or clock times, in seconds from any one moment."""
    with suppress(ValueError):
        return _since_first([datetime.fromisoformat(cell) for cell in cells])
    if all(map(_CLOCK.fullmatch, cells)):
        return list(map(_clock, cells))
    # Only the gaps count, so the order of day and month matters only if it changes them.
    readings, failure = [], BadCell(0, "")
    for day_first in (False, True):
        try:
            readings.append(_since_first(_dates(cells, day_first)))
        except BadCell as error:
            failure = error
    if not readings:
        raise failure
    if readings[0] != readings[-1]:
        odd = next(n for n, pair in enumerate(zip(*readings, strict=True)) if pair[0] != pair[1])
        raise Unclear(odd, "may have its day or its month first; write it like 2024-02-01 09:30:00")
    return readings[0]


def _dates(cells: list[str], day_first: bool) -> list[datetime]:
    from dateutil import parser

    read = []
    for position, cell in enumerate(cells):
        lead = re.match(r"(\d\d?)[-/.](\d\d?)[-/.]", cell)
        try:
            with warnings.catch_warnings(action="ignore"):  # Of zones that it does not know.
                moment = parser.parse(cell, dayfirst=day_first and bool(lead))
            moment.utcoffset()  # It takes any offset, which fails only when it is used.
            # Where it cannot take the order given, the library quietly takes the other.
            if ":" not in cell or (lead and moment.day != int(lead[1 if day_first else 2])):
                raise ValueError
        except (ValueError, ArithmeticError):
            raise BadCell(position, "is not a time such as 2024-02-01 09:30:00.250") from None
        read.append(moment)
    return read


def _since_first(moments: list[datetime]) -> list[float]:
    zoned = [each if each.tzinfo else each.replace(tzinfo=UTC) for each in moments]
    return [(each - zoned[0]).total_seconds() for each in zoned]


def _clock(cell: str) -> float:
    if (match := _CLOCK.fullmatch(cell)) is None:
        raise ValueError
    return int(match[1]) * 3600 + int(match[2]) * 60 + float(match[3].replace(",", "."))
