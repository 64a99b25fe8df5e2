"""Show the user's errors with the user's own frames."""

import sys
import traceback
from pathlib import Path
from types import FrameType

_NOT_THE_USERS = (str(Path(__file__).parent), "<frozen ", str(Path(traceback.__file__).parent))
_INSTALLED = ("site-packages", "dist-packages")


def show_error(heading: str, error: BaseException) -> None:
    report = traceback.TracebackException.from_exception(error)
    report.stack = _from_the_users_first(report.stack)
    _show(heading, list(report.format()))


def show_position(heading: str, frame: FrameType) -> None:
    if stack := _from_the_users_first(traceback.extract_stack(frame)):
        _show(heading, stack.format())


def _from_the_users_first(stack: traceback.StackSummary) -> traceback.StackSummary:
    for position, frame in enumerate(stack):
        if _is_the_users(frame.filename):
            return traceback.StackSummary.from_list(stack[position:])
    return traceback.StackSummary()


def _is_the_users(file: str) -> bool:
    own, frozen, standard = map(file.startswith, _NOT_THE_USERS)
    if own or frozen or file.endswith("snakeline/client/waiting.py"):
        return False
    return not standard or any(word in file for word in _INSTALLED)


def _show(heading: str, lines: list[str]) -> None:
    sys.stderr.write(f"{heading}\n{''.join(lines)}")  # One write, as other threads print too.
    sys.stderr.flush()
