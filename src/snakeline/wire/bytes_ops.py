"""Checks and changes of bytes by table, at a fraction of the cost of a pattern or a method."""

from typing import Final

_LOWER: Final = bytes(range(256)).lower()


class Alphabet:
    def __init__(self, letters: bytes) -> None:
        self._table = bytes(code if code in letters else letters[0] for code in range(256))

    def spells(self, text: bytes) -> bool:
        return text.translate(self._table) == text


def lower(text: bytes) -> bytes:
    return text.translate(_LOWER)


def stripped(text: bytes) -> bytes:
    return text.strip() if text and (text[0] <= 32 or text[-1] <= 32) else text


def begins_with_any(text: bytes, prefixes: list[bytes]) -> bool:
    return any(text.startswith(prefix) for prefix in prefixes)
