"""Counts, and other people's text, as messages show them."""

import re
from collections.abc import Sequence

CONTINUED = "    | "
"""Begins each further line of a message, so that none can pass for a message of its own."""

# These are the controls but for the tab, the line separators, the marks of direction, lone
# surrogates, and what is invisible. The joiners and wide spaces of other scripts are left alone.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f"
    r"\ud800-\udfff\ufeff\ufff9-\ufffb\U000e0000-\U000e007f]"
)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def inert(text: str) -> str:
    """Text that is shown and never obeyed: control and direction characters are spelt out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def excerpt(text: str, most: int = 2000) -> str:
    """Inert, and without its middle if it is long."""
    if len(text) > most:
        text = f"{text[: most // 2 - 2]}...{text[-(most // 2 - 1) :]}"
    return inert(text)


def one_line(text: str) -> str:
    """Each run of spaces and unprintable characters becomes one space."""
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())
