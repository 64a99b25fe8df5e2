"""What each of the timed servers does with a call: it works for a while, or until a gate opens."""

import os
import time
from pathlib import Path

NAME = os.environ["SERVER_NAME"]


def pauses(call):
    """The sleeps that make up the work, which a handler may take with or without blocking."""
    if gate := call.get("gate"):
        with Path(f"{gate}.began").open("a") as notes:
            notes.write(f"{NAME}\n")
        while not Path(f"{gate}.{NAME}").exists():
            yield 0.01
    yield call["seconds"]


def block(call):
    for seconds in pauses(call):
        time.sleep(seconds)
    return {"server": NAME}
