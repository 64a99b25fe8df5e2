"""Where the model's code runs: apart from the threads that read requests and answer probes."""

import os
import select
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from snakeline.client.waiting import run_now
from snakeline.runtime.model.server import Exchange

Work = Callable[[], Coroutine[Any, Any, None]]


class Threads:
    """For blocking methods. The first is the thread that made the model, as libraries expect.

    The dispatcher sends no more than there are threads, so work waits here only for a call that
    was abandoned under `--on-disconnect cancel`.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._work: SimpleQueue[Work | None] = SimpleQueue()

    def submit(self, work: Work | None, exchange: Exchange | None = None) -> None:
        """None ends the thread that takes it."""
        self._work.put(work)

    def run(self) -> None:
        for _ in range(self._count - 1):
            threading.Thread(target=self._take_work, name="snakeline-model", daemon=True).start()
        self._take_work()

    def stop(self) -> None:
        for _ in range(self._count):
            self.submit(None)

    def _take_work(self) -> None:
        while work := self._work.get():
            run_now(work())
            del work  # Its arguments may be large.


class LoneThread(Threads):
    """Between calls it can wait on a connection too, and so read the next call itself."""

    def __init__(self) -> None:
        super().__init__(1)
        self._bell, self._rope = os.pipe()
        os.set_blocking(self._rope, False)
        self._is_listening = False

    def submit(self, work: Work | None, exchange: Exchange | None = None) -> None:
        self._work.put(work)
        if self._is_listening:
            with suppress(BlockingIOError):
                os.write(self._rope, b".")

    def wait_for(self, descriptor: int) -> bool:
        """Return True once that can be read, or False once other work is due."""
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        poll.register(self._bell, select.POLLIN)
        self._is_listening = True
        try:
            while self._work.empty():
                if self._bell not in dict(poll.poll()):
                    return True
                os.read(self._bell, 4096)
            return False
        finally:
            self._is_listening = False
