"""Inputs and results are checked once, and are then kept and passed on as the text that came.

Parsing and writing them again would change numbers: their digits, and those too large for a float.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_ENCODER = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False)
# It finds where a value ends, and makes no numbers on the way.
_CHECKER = json.JSONDecoder(parse_float=len, parse_int=len)
_SPACE = " \t\r\n"
_SIGN = re.compile(f"[{_SPACE}]*(.?)[{_SPACE}]*", re.DOTALL)
_STRING_OR_NOT_A_NUMBER = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')


def text_of(document: bytes) -> str:
    """Raises ValueError."""
    return document.decode(json.detect_encoding(document))


def decode(document: bytes) -> Any:
    """Raises ValueError."""
    with _depth_checked():
        return json.loads(document)


def encode(value: object) -> bytes:
    """Half a surrogate pair comes out as the escape that it came in as."""
    return _ENCODER.encode(value).encode(errors="backslashreplace")


def members_of(text: str) -> dict[str, bytes]:
    """Each member of a JSON object, as it was written. Raises ValueError."""
    members: dict[str, bytes] = {}
    _, at = _skip(text, 0, "{")
    sign = ","
    if text.startswith("}", at):
        sign, at = _skip(text, at, "}")
    with _depth_checked():
        while sign == ",":
            if not text.startswith('"', at):
                raise json.JSONDecodeError("Expecting a name in double quotes", text, at)
            name, at = _CHECKER.raw_decode(text, at)
            _, start = _skip(text, at, ":")
            end = _CHECKER.raw_decode(text, start)[1]
            members[name] = text[start:end].encode()
            sign, at = _skip(text, end, ",}")
    if at < len(text):
        raise json.JSONDecodeError("Extra data", text, at)
    return members


def checked(text: str) -> bytes:
    """A JSON document, as it was written. Raises ValueError."""
    with _depth_checked():
        _CHECKER.decode(text)
    return text.strip(_SPACE).encode()


def strict(document: bytes) -> bytes:
    """Put null for NaN and Infinity, which Python writes but other languages cannot read."""
    if b"NaN" not in document and b"Infinity" not in document:
        return document
    return _STRING_OR_NOT_A_NUMBER.sub(lambda match: match[1] or b"null", document)


def with_members(fields: dict[str, object], **encoded: bytes | None) -> bytes:
    """An object of the fields, of which there must be one, and of what is JSON already."""
    parts = [encode(fields)[:-1]]
    for name, text in encoded.items():
        parts += (b',"%b":' % name.encode(), text) if text else ()
    return b"".join([*parts, b"}"])


def as_list(encoded: list[bytes]) -> bytes:
    return b"[%b]" % b",".join(encoded)


def _skip(text: str, at: int, signs: str) -> tuple[str, int]:
    """Return which of the signs comes next, and where the text goes on after it."""
    match = _SIGN.match(text, at)
    assert match is not None
    if not match[1] or match[1] not in signs:
        wanted = "an object" if signs == "{" else " or ".join(map(repr, signs))
        raise json.JSONDecodeError(f"Expecting {wanted}", text, match.start(1))
    return match[1], match.end()


@contextmanager
def _depth_checked() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
