"""Find a table's columns by their usual names, and work out their units."""

from collections.abc import Iterable

from snakeline.lab import cells
from snakeline.lab.rows import key_of
from snakeline.settings.errors import SetupError

_UNIT_WORDS = {"sec": "s", "secs": "s", "seconds": "s", "millis": "ms", "milliseconds": "ms"}
_DAYS = (36526, 73051)  # The years 2000 and 2100, as spreadsheets count.
BLANK = {"", "-", "na", "n/a", "#n/a", "null", "none", "nan", "total", "sum"}


def find_column(names: str, keys: Iterable[str], given: str | None = None) -> str | None:
    if given is not None:
        return key_of(given) if key_of(given) in keys else None
    stems = {_split_unit(key)[0]: key for key in reversed(list(keys))}
    return next((stems[name] for name in names.split() if name in stems), None)


def unit_of_times(
    path: str, key: str, read: list[float], given: str | None, notes: list[str]
) -> float:
    unit = given or _split_unit(key)[1]
    if unit is None and min(read) > _DAYS[0] and max(read) < min(min(read) + 31, _DAYS[1]):
        raise SetupError(
            f"{path}: {key} may hold a spreadsheet's dates, which count days; "
            "give --time-unit d, or s"
        )
    if unit is None:  # Times since 1970 show their unit by their size.
        sizes = (("ns", 1e17), ("us", 1e14), ("ms", 1e11), ("s", float("-inf")))
        unit = next(name for name, least in sizes if min(read) >= least)
        notes.append(f"{key} is read as {unit}; if not, give --time-unit")
    return cells.UNITS[unit]


def unit_of_work(key: str, first: str, given: str | None, notes: list[str]) -> float:
    unit = given or _split_unit(key)[1]
    if unit is None and cells.is_number(first):
        notes.append(f"{key} is read as s; if not, give --work-unit")
    return cells.UNITS[unit or "s"]


def _split_unit(key: str) -> tuple[str, str | None]:
    stem, _, last = key.rpartition("_")
    unit = _UNIT_WORDS.get(last, last)
    return (stem.removesuffix("_in"), unit) if stem and unit in cells.UNITS else (key, None)
