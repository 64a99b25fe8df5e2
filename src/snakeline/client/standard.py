"""The standard library's types that JSON lacks, each as a list of simpler pieces.

The pieces may come from anyone, so none may cost much more to put together than to read.
"""

import sys
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

# A hint of int would write out all the digits of 1E+999999999.
_LARGEST_EXPONENT = 10_000


def _items(value: Any) -> list[Any]:
    return [list(value)]


def _text(value: Any) -> list[Any]:
    return [str(value)]


def _columns(value: dict[Any, Any]) -> list[Any]:
    return [list(value), list(value.values())]


def _dict(keys: list[Any], items: list[Any]) -> Any:
    return _with_all_of(keys, dict(zip(keys, items, strict=True)))


def _with_all_of(keys: list[Any], made: Any) -> Any:
    if len(made) != len(keys):
        raise ValueError("two keys of a dict or a set are the same once they are sent")
    return made


def _decimal(text: str) -> Decimal:
    if abs((number := Decimal(text)).adjusted()) > _LARGEST_EXPONENT:
        raise ValueError(f"a Decimal's exponent must be within {_LARGEST_EXPONENT} of 0")
    return number


def _clock(value: datetime | time) -> list[Any]:
    """A zone that has no name in the time zone database goes as its offset at that moment."""
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    numbers = [value.hour, value.minute, value.second, value.microsecond]
    return [numbers, value.fold, zone or value.utcoffset()]


def _time(numbers: list[Any], fold: int, zone: str | timedelta | None) -> time:
    tzinfo = None if zone is None else ZoneInfo(zone) if isinstance(zone, str) else timezone(zone)
    return time(*numbers).replace(tzinfo=tzinfo, fold=fold)


_TYPES: dict[type, tuple[Callable[[Any], list[Any]], Callable[..., Any]]] = {
    str: (lambda text: [str.__str__(text)], str),
    int: (lambda number: [int.__int__(number)], int),
    float: (lambda number: [float.__float__(number)], float),
    list: (_items, list),
    tuple: (_items, tuple),
    set: (_items, lambda items: _with_all_of(items, set(items))),
    frozenset: (_items, lambda items: _with_all_of(items, frozenset(items))),
    deque: (lambda items: [list(items), items.maxlen], deque),
    dict: (_columns, _dict),
    OrderedDict: (_columns, lambda *columns: OrderedDict(_dict(*columns))),
    Counter: (_columns, lambda *columns: Counter(_dict(*columns))),
    complex: (lambda number: [number.real, number.imag], complex),
    Decimal: (lambda number: [Decimal.__str__(number)], _decimal),
    Fraction: (
        lambda number: [number.numerator, number.denominator],
        lambda above, below: Fraction(int(above), int(below)),
    ),
    date: (lambda day: [day.year, day.month, day.day], date),
    time: (_clock, _time),
    datetime: (
        lambda moment: [moment.date(), *_clock(moment)],
        lambda day, *clock: datetime.combine(day, _time(*clock)),
    ),
    timedelta: (lambda span: [span.days, span.seconds, span.microseconds], timedelta),
    UUID: (_text, UUID),
    PosixPath: (_text, PosixPath),
    PurePosixPath: (_text, PurePosixPath),
    PureWindowsPath: (_text, PureWindowsPath),
}
_MAKERS = {kind.__name__: make for kind, (_, make) in _TYPES.items()}


def taken_apart(value: Any) -> tuple[type, list[Any]] | None:
    """Its type, or the nearest base that is known here, and its pieces. Raises TypeError."""
    kind = type(value)
    base = next((each for each in kind.__mro__ if each in _TYPES), None)
    if base is None:
        return None
    take_apart, make = _TYPES[base]
    pieces = take_apart(value)
    # The times of pandas have nanoseconds.
    if base is not kind and base in (datetime, timedelta) and make(*pieces) != value:
        raise TypeError(f"this {kind.__name__} cannot be sent, as no {base.__name__} equals it")
    return base, pieces


def put_together(kind: str, *pieces: Any) -> Any:
    return _member(*pieces) if kind == "enum" else _MAKERS[kind](*pieces)


def loaded_class(module: str, qualified_name: str) -> type | None:
    """The class of that name, if its module has been imported."""
    found: Any = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found if isinstance(found, type) else None


def _member(module: str, name: str, value: Any) -> Any:
    """A program that does not have the enum gets the member's value."""
    found = loaded_class(module, name)
    if found is None or not issubclass(found, Enum):  # A script's classes are in no module.
        named = {e for e in subclasses(Enum) if e.__qualname__ == name and e.__module__ == module}
        found = named.pop() if len(named) == 1 else None
    with suppress(ValueError):
        return found(value) if found else value
    return value


def subclasses(kind: type) -> list[type]:
    """At any depth."""
    children: list[type] = type.__subclasses__(kind)
    return children + [each for child in children for each in subclasses(child)]
