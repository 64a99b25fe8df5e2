"""Counts, and other people's text, as messages show them."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_few(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def inert(text: str) -> str:
    """Text that is shown and never obeyed: control and direction characters are spelt out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def excerpt(text: str, most: int = 2000) -> str:
    """Inert, and without its middle if it is long."""
    if len(text) > most:
        text = f"{text[: most // 2 - 2]}...{text[-(most // 2 - 1) :]}"
    return inert(text)


def one_line(text: str) -> str:
    """Each run of spaces and unprintable characters becomes one space."""
    return " ".join("".join(each if each.isprintable() else " " for each in text).split())
