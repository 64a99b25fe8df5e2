"""Read the rows of a CSV or JSON Lines file, however it was saved."""

import csv
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from snakeline.settings.errors import SetupError
from snakeline.settings.file import encoding_of

LARGEST_FILE = 2**30
LINES_BEFORE_HEADER = 30
Row = tuple[int, dict[str, str]]
"""A line's number, and its cells by the keys of their columns."""


def key_of(heading: str) -> str:
    """So that "Duration (ms)", "durationMs" and "duration_ms" are one."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", heading).lower().replace("µ", "u")
    return "_".join(re.findall(r"[^\W_]+", spaced))


def read_rows(path: str, is_header: Callable[[list[str]], bool]) -> Iterator[Row]:
    text = re.sub(r"\r\n?", "\n", _text_of(path)).replace("\ufeff", "").rstrip("\x1a\0")
    if re.match(r"\s*\[\s*\{", text):
        return _from_json_array(text, path)
    is_json = re.search(r'^\s*\{\s*"', text[:65536], re.MULTILINE)
    return _from_json_lines(text, path) if is_json else _from_csv(text, path, is_header)


def _text_of(path: str) -> str:
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(LARGEST_FILE + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise SetupError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None
    if len(data) > LARGEST_FILE:
        raise SetupError(f"{path} is over 1 GiB; give a part of it")
    if data.startswith((b"PK\3\4", b"PAR1", b"\xd0\xcf")):
        raise SetupError(f"{path} is not text; save it as CSV or JSON Lines")
    # Only models' names can be other than ASCII, and they need only stay distinct.
    encoding = encoding_of(data)
    return data.decode(encoding, "surrogateescape" if encoding == "utf-8" else "replace")


def _from_json_array(text: str, path: str) -> Iterator[Row]:
    try:
        records = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid JSON: {error}") from None
    keys: dict[str, str] = {}
    return ((n, _cells(r, keys)) for n, r in enumerate(records, 1) if isinstance(r, dict))


def _from_json_lines(text: str, path: str) -> Iterator[Row]:
    keys: dict[str, str] = {}
    lines = text.rstrip().split("\n")
    for number, line in enumerate(lines, 1):
        line = line.strip().removesuffix(",")
        if not line.startswith("{"):
            continue
        try:
            yield number, _cells(json.loads(line), keys)
        except (ValueError, RecursionError) as error:
            if number < len(lines) or line.endswith("}"):  # A live log may end in mid-line.
                cause = getattr(error, "msg", "it is nested too deeply")
                raise SetupError(f"{path}, line {number}, is not a JSON object: {cause}") from None
            yield number, {}


def _cells(record: dict[str, object], keys: dict[str, str]) -> dict[str, str]:
    return {
        keys.get(name) or keys.setdefault(name, key_of(name)): str(value).strip()
        for name, value in record.items()
        if isinstance(value, str | int | float)
    }


def _from_csv(text: str, path: str, is_header: Callable[[list[str]], bool]) -> Iterator[Row]:
    lines = text.split("\n")
    start = -1
    for line in lines[:LINES_BEFORE_HEADER]:
        start += 1
        splits = {d: next(csv.reader([line[:65536]], delimiter=d), []) for d in ";,\t|"}
        delimiter = max(splits, key=lambda each: len(splits[each]))
        keys = [key_of(cell) for cell in splits[delimiter]]
        if is_header(keys):
            break
    else:
        raise SetupError(
            f"{path} has no column of arrival times; name it time or timestamp in a header line, "
            "or give --time-column"
        )
    rest = (line + "\n" for line in lines[start + 1 :])
    reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    try:
        for cells in reader:
            number, values = start + 1 + reader.line_num, [cell.strip() for cell in cells]
            if not any(values) or cells == splits[delimiter] or values[0].startswith("#"):
                continue
            if any(values[len(keys) :]):
                raise SetupError(
                    f"{path}, line {number}, has more cells than the header; "
                    f"put values that hold {delimiter!r} in quotes"
                )
            yield number, dict(zip(keys, values, strict=False))
    except csv.Error as error:
        raise SetupError(f"{path}, line {start + 1 + reader.line_num}: {error}") from None
