"""Inputs and results are checked once, and from then on are kept and passed on as JSON text."""

import json
from math import isfinite
from typing import Any

from pydantic_core import from_json, to_json

_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False)
# Python writes NaN and Infinity, which other languages cannot read.
_DECODER = json.JSONDecoder(
    parse_constant=lambda _: None,
    parse_float=lambda digits: number if isfinite(number := float(digits)) else None,
)


def decode(text: bytes) -> Any:
    """Raises ValueError."""
    try:
        return from_json(text, cache_strings=False)
    except ValueError:
        pass  # Python's own is slower, but takes UTF-16, deep nesting and half surrogate pairs.
    try:
        return _DECODER.decode(text.decode(json.detect_encoding(text)))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def encode(value: object) -> bytes:
    """Raises ValueError. Half a surrogate pair comes out as the escape that it came in as."""
    try:
        return to_json(value, inf_nan_mode="null")
    except ValueError:
        pass
    try:
        return _ENCODER.encode(value).encode(errors="backslashreplace")
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def with_members(fields: dict[str, object], **encoded: bytes | None) -> bytes:
    """An object of the fields, of which there must be one, and of what is JSON already."""
    more = [b',"%b":%b' % (name.encode(), text) for name, text in encoded.items() if text]
    return b"".join([encode(fields)[:-1], *more, b"}"])


def as_list(encoded: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(encoded)
