"""Turn a column of text into numbers or durations. A column is read one way, or not at all."""

import re
from collections.abc import Iterable
from contextlib import suppress
from math import isfinite

SAMPLE = 1000
"""How many rows are looked at to learn how a table is written."""
UNITS = {"d": 86400.0, "h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_SPELLINGS = {
    "d": "day days",
    "h": "hr hrs hour hours",
    "min": "m mins minute minutes",
    "s": "sec secs second seconds",
    "ms": "msec msecs millis millisecond milliseconds",
    "us": "\u00b5s \u03bcs usec usecs micros microsecond microseconds",
    "ns": "nsec nsecs nanos nanosecond nanoseconds",
}
UNIT_WORDS = {word: unit for unit, words in _SPELLINGS.items() for word in (unit, *words.split())}

_GROUPING = re.compile(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))")
_WITH_POINT = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)?(\.\d*)?([eE][-+]?\d+)?")
_WITH_COMMA = re.compile(r"[-+]?(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?([eE][-+]?\d+)?")
_ENDS_IN_DECIMAL_COMMA = re.compile(r"(?:[^,]*\d,(?:\d\d?|\d{4,})|(?:0|[^,]*:\d\d),\d+) ?[a-z]*")
_WITH_UNIT = re.compile(r"(?:(\d{1,9})h ?)?(?:(\d{1,9})m ?)?([\d.,][\d.,\s'\u2019]*?)\s*([^\W\d]+)")
_STOPWATCH = re.compile(
    r"(?:(\d{1,9}) days?,? )?(?:(\d{1,15}):|(?=\d\d?:\d\d[.,]))(\d\d?):(\d\d(?:[.,]\d+)?)"
)


class BadCell(ValueError):
    def __init__(self, position: int, complaint: str) -> None:
        super().__init__(complaint)
        self.position = position


class Unclear(BadCell):
    """The cell can be read in two ways."""


def is_number(cell: str) -> bool:
    bare = _GROUPING.sub("", cell)
    is_shaped = _WITH_POINT.fullmatch(bare) or _WITH_COMMA.fullmatch(bare)
    return bool(is_shaped and re.match(r"[-+.,]*\d", bare))


def has_unit(cell: str) -> bool:
    match = _WITH_UNIT.fullmatch(cell)
    return bool(match and match[4].lower() in UNIT_WORDS and is_number(match[3]))


def stopwatch(cell: str) -> float | None:
    """The seconds in 0:01:02.5, in 01:02.5, or in 0 days 00:01:02.5 as pandas writes it."""
    if (match := _STOPWATCH.fullmatch(cell)) is None:
        return None
    days, hours, minutes = (int(each or 0) for each in match.groups()[:3])
    return days * 86400 + hours * 3600 + minutes * 60 + float(match[4].replace(",", "."))


class Notation:
    """How one table writes numbers. It decides whether 1.265 is about one, or over a thousand."""

    def __init__(self, delimiter: str = ",") -> None:
        self._delimiter = delimiter
        self._mark = ""
        self._may_have_commas = False

    def glance_at(self, cells: Iterable[str]) -> None:
        """Columns that are not read may hold lists such as 0,1, so they prove nothing."""
        if self._delimiter != "," and not self._may_have_commas:
            self._may_have_commas = any(map(_ENDS_IN_DECIMAL_COMMA.fullmatch, cells))

    def learn_from(self, cells: list[str]) -> None:
        """Take the decimal mark from a column that will be read, if that shows it."""
        marks = (_mark_of([_GROUPING.sub("", cell)]) for cell in cells[:SAMPLE] if is_number(cell))
        self._mark = self._mark or next(filter(None, marks), "")

    def numbers(self, cells: list[str], are_seconds: bool = False) -> list[float]:
        if self._mark == "." or (self._delimiter == "," and not self._mark):
            with suppress(ValueError):
                if all(map(isfinite, plain := list(map(float, cells)))):
                    return plain
        for position, cell in enumerate(cells):
            if not is_number(cell):
                raise BadCell(position, "is not a number")
        bare = [_GROUPING.sub("", cell) for cell in cells]
        by_point = self._decimal_mark(bare, are_seconds) == "."
        table = str.maketrans("", "", ",") if by_point else str.maketrans(",", ".", ".")
        read = [float(cell.translate(table)) for cell in bare]
        if not all(map(isfinite, read)):
            raise BadCell([*map(isfinite, read)].index(False), "is too large")
        return read

    def durations(self, cells: list[str], unit: float) -> list[float]:
        """Bare numbers are of that unit. Others carry their own, as 25ms and 0:00:01.5 do."""
        if is_number(cells[0]):
            return [number * unit for number in self.numbers(cells, unit == 1)]
        return self.with_units(cells)

    def with_units(self, cells: list[str]) -> list[float]:
        wholes, figures, units = [], [], []
        for position, cell in enumerate(cells):
            if (seconds := stopwatch(cell)) is not None:
                whole, figure, scale = seconds, "0", 1.0
            elif has_unit(cell) and (match := _WITH_UNIT.fullmatch(cell)):
                whole = int(match[1] or 0) * 3600 + int(match[2] or 0) * 60
                figure, scale = match[3], UNITS[UNIT_WORDS[match[4].lower()]]
            else:
                raise BadCell(position, "is not a duration such as 25ms")
            wholes.append(whole)
            figures.append(figure)
            units.append(scale)
        read = self.numbers(figures, min(units) >= 1)
        return [a + b * c for a, b, c in zip(wholes, read, units, strict=True)]

    def _decimal_mark(self, cells: list[str], are_seconds: bool) -> str:
        if mark := _mark_of(cells):
            self._mark = self._mark or mark
            return mark
        commas = (n for n, cell in enumerate(cells) if "," in cell)
        points = (n for n, cell in enumerate(cells) if "." in cell)
        if (odd := next(commas, None)) is not None:
            if all(map(_WITH_POINT.fullmatch, cells)) and (
                mark := self._mark_for_commas(are_seconds)
            ):
                return mark
            raise Unclear(
                odd, "may have a decimal comma or not; write the column's numbers like 1234.5"
            )
        if (odd := next(points, None)) is None or self._mark or self._delimiter == ",":
            return self._mark or "."
        # Beside 850, or in a spreadsheet's semicolons, 1.265 ms is likely to be 1265 ms.
        has_hundreds = any(len(cell) == 3 and cell.isdecimal() for cell in cells)
        if self._may_have_commas or has_hundreds or (self._delimiter == ";" and not are_seconds):
            raise Unclear(
                odd,
                "may have a decimal point or a thousands separator; write the column's numbers "
                "without the separator, or put commas between the cells if it is a decimal point",
            )
        return "."

    def _mark_for_commas(self, are_seconds: bool) -> str:
        """For a column such as 1,265. It is empty if the rest of the table leaves that open."""
        if self._delimiter != ";":
            return self._mark
        is_decimal = self._mark == "," or self._may_have_commas or (are_seconds and not self._mark)
        return "," if is_decimal else ""


def _mark_of(bare: list[str]) -> str:
    by_point, by_comma = (all(map(form.fullmatch, bare)) for form in (_WITH_POINT, _WITH_COMMA))
    return "" if by_point == by_comma else "." if by_point else ","
