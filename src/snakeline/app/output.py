"""Write lines without ever making a request wait for a terminal, pipe or disk."""

import logging
import os
import select
import threading
import time
import traceback
from collections import deque

from snakeline.core.text import CONTINUED, inert
from snakeline.log import log
from snakeline.runtime.tracebacks import inert_lines

MOST_BYTES_PENDING = 16 * 2**20
_BATCH_SECONDS = 0.01
_LONGEST_FLUSH = 2.0


class Output:
    """If the reader falls too far behind, lines are dropped and their number is reported."""

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor = descriptor
        self._name = name
        self._lines: deque[str] = deque()
        # Each of these has one writer, so they need no lock.
        self._queued = 0
        self._written = 0
        self._dropped = 0
        self._wake = threading.Event()
        threading.Thread(target=self._keep_writing, daemon=True).start()

    def write(self, line: str) -> None:
        if self._queued - self._written > MOST_BYTES_PENDING:
            self._dropped += 1
            return
        self._queued += len(line) + 1
        self._lines.append(line)
        if not self._wake.is_set():
            self._wake.set()
        if self._dropped:
            dropped, self._dropped = self._dropped, 0
            log.warning("dropped %d lines because %s was not being read", dropped, self._name)

    def flush(self) -> None:
        end = time.monotonic() + _LONGEST_FLUSH
        while self._written < self._queued and time.monotonic() < end:
            time.sleep(0.002)

    def _keep_writing(self) -> None:
        while True:
            self._wake.wait()
            self._wake.clear()
            text = "".join(f"{self._lines.popleft()}\n" for _ in range(len(self._lines)))
            self._write_all(memoryview(text.encode(errors="replace")))
            self._written += len(text)
            time.sleep(_BATCH_SECONDS)

    def _write_all(self, data: memoryview) -> None:
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])
            except OSError:
                return  # A closed pipe or a full disk is no reason to stop serving.


class LogHandler(logging.Handler):
    """Any message may quote a caller, so each is made inert, and its further lines are marked.

    Lines for the user to copy are given apart, as `extra={"lines_to_copy": [...]}`. They follow
    without a mark, so none may begin with a caller's text.
    """

    def __init__(self, output: Output) -> None:
        super().__init__()
        self._output = output

    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno <= logging.INFO else f"{record.levelname.lower()}: "
        first, *rest = map(inert, record.getMessage().rstrip("\n").split("\n"))
        lines = [f"snakeline: {level}{first}", *(CONTINUED + line for line in rest)]
        lines += map(inert, getattr(record, "lines_to_copy", ()))
        if record.exc_info and record.exc_info[1] is not None:
            lines += inert_lines(traceback.format_exception(record.exc_info[1]))
        self._output.write("\n".join(lines))
