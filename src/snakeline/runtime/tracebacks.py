"""Show the user's errors with the user's own frames."""

import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

from snakeline.core.text import CONTINUED, inert

# A compiled module's frames have a relative path.
_NOT_THE_USERS = (str(Path(__file__).parent), "snakeline/runtime/", "<frozen ")
_STANDARD = str(Path(traceback.__file__).parent)
_INSTALLED = ("site-packages", "dist-packages")


def show_error(heading: str, error: BaseException) -> None:
    report = traceback.TracebackException.from_exception(error)
    report.stack = _from_the_users_first(report.stack)
    _show(heading, inert_lines(report.format()))


def show_position(heading: str, frame: FrameType) -> None:
    if stack := _from_the_users_first(traceback.extract_stack(frame)):
        _show(heading, inert_lines(stack.format()))


def inert_lines(parts: Iterable[str]) -> list[str]:
    """The lines of a formatted traceback, whose messages and notes may quote a caller."""
    lines: list[str] = []
    in_message = False
    for part in parts:
        # Only Python's sentence between two chained exceptions begins with an empty line.
        joins_two = part.startswith("\n") and part != "\n"
        in_message &= not joins_two
        for line in part.removesuffix("\n").split("\n"):
            lines.append(CONTINUED * in_message + inert(line))
            in_message |= not (joins_two or line.startswith((" ", "Traceback (")))
    return lines


def _from_the_users_first(stack: traceback.StackSummary) -> traceback.StackSummary:
    for position, frame in enumerate(stack):
        if _is_the_users(frame.filename):
            return traceback.StackSummary.from_list(stack[position:])
    return traceback.StackSummary()


def _is_the_users(file: str) -> bool:
    if file.startswith(_NOT_THE_USERS) or file.endswith("snakeline/client/waiting.py"):
        return False
    return not file.startswith(_STANDARD) or any(word in file for word in _INSTALLED)


def _show(heading: str, lines: list[str]) -> None:
    # This is one write, as other threads print too.
    sys.stderr.write("".join(f"{line}\n" for line in (inert(heading), *lines)))
    sys.stderr.flush()
