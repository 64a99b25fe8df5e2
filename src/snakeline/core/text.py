"""Other people's text, as it may be shown."""

import re
from typing import Final

LONGEST_SHOWN: Final = 1024
CONTINUED: Final = "    | "
"""Begins each further line of a message, so that none can pass for a message of its own."""

# These are the controls but for the tab, the line separators, the marks of direction, lone
# surrogates, and what is invisible. The joiners and wide spaces of other scripts are left alone.
_UNSAFE: Final = re.compile(
    r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f"
    r"\ud800-\udfff\ufeff\ufff9-\ufffb\U000e0000-\U000e007f]"
)
PLAIN_LETTERS: Final = bytes(range(0x21, 0x7F)).replace(b'"', b"")
_ESCAPES: Final = {code: f"%{code:02X}" for code in range(256) if code not in PLAIN_LETTERS}


def printable(text: bytes) -> str:
    """A caller's bytes as one word of the access log, with what is unsafe percent-encoded."""
    return text[:LONGEST_SHOWN].decode("latin-1").translate(_ESCAPES)


def inert(text: str) -> str:
    """Text that is shown and never obeyed: control and direction characters are spelt out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def excerpt(text: str, most: int = 2000) -> str:
    """Inert, and without its middle if it is long."""
    if len(text) > most:
        text = f"{text[: most // 2 - 2]}...{text[-(most // 2 - 1) :]}"
    return inert(text)


def one_line(text: str, most: int) -> str:
    """Inert, with each run of spaces and line breaks as one space, and cut if it is long."""
    line = inert(" ".join(text[: 8 * most].split()))
    return line if len(line) <= most else line[:most] + "..."
