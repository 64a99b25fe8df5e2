"""Callers' bytes, as they may be shown."""

from typing import Final

LONGEST_SHOWN: Final = 1024
_ESCAPES: Final = {code: f"%{code:02X}" for code in (*range(0x21), 0x22, *range(0x7F, 0x100))}


def printable(text: bytes) -> str:
    """A caller's text as one word that a terminal shows and does not obey."""
    return text[:LONGEST_SHOWN].decode("latin-1").translate(_ESCAPES)
