"""Write lines without ever making a request wait for a terminal, pipe or disk."""

import os
import select
import threading
import time
from typing import Final

from snakeline.log import log

MOST_BYTES_PENDING: Final = 16 * 2**20
_BATCH_SECONDS = 0.01
_LONGEST_FLUSH = 2.0


class Output:
    """If the reader falls too far behind, lines are dropped and their number is reported."""

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor = descriptor
        self._name = name
        self._lines: list[bytes] = []
        # Each of these has one writer, so they need no lock.
        self._queued = 0
        self._written = 0
        self._dropped = 0
        self._wake = threading.Event()
        self._is_woken = False  # This is quicker to read than the event.
        threading.Thread(target=self._keep_writing, daemon=True).start()

    def write(self, line: str) -> None:
        self.write_bytes(line.encode(errors="replace"))

    def write_bytes(self, line: bytes) -> None:
        if self._queued - self._written > MOST_BYTES_PENDING:
            self._dropped += 1
            return
        self._queued += len(line) + 1
        self._lines.append(line)
        if not self._is_woken:
            self._is_woken = True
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
            self._is_woken = False
            lines = self._lines[:]
            del self._lines[: len(lines)]
            lines.append(b"")
            text = b"\n".join(lines)
            self._write_all(memoryview(text))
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
