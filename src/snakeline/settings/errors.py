"""The error that a user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class SetupError(Exception):
    """snakeline cannot do as it was told. The message names the cause and the cure."""


def suggestion(word: str, choices: Iterable[str], otherwise: str) -> str:
    close = get_close_matches(word, list(choices), n=1, cutoff=0.7)
    return f"did you mean {close[0]}?" if close else otherwise
