"""One spell of membership, from joining to losing the store: send steps, and read the log."""

import asyncio
import json
from collections import deque
from collections.abc import Callable
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any, Protocol

from snakeline.group.books import Step, as_text
from snakeline.group.connection import Away, Connection, Declined, Script
from snakeline.group.server import Server, explain

BEAT = 0.5
MISSED_BEATS = 3
MEMBERSHIP = 3.0  # As in the script.
# A confirmation that is older than this, as after a pause, may be of a lease that has expired.
LONGEST_ANSWER = MEMBERSHIP / 2

SILENT = "it has stopped answering"

LEDGER = Script(Path(__file__).with_name("ledger.lua"))

OnVerdict = Callable[[bool], None]
Batch = list[tuple[Step, OnVerdict | None]]


class Follower(Protocol):
    def on_books(self, whole: dict[str, Any]) -> None: ...

    def on_steps(self, member: str, steps: list[Step], stamp: int) -> None:
        """Only those that have taken effect."""

    def on_read(self) -> None:
        """After each of those, and its verdicts."""

    def beat(self) -> None: ...


class Session:
    def __init__(self, server: Server, me: str, ledger: Connection, follower: Follower) -> None:
        self.fence = 0  # Until it has joined.
        self.clock_lead = 0.0  # Of the store's clock over `monotonic`.
        self._server, self._me, self._ledger, self._follower = server, me, ledger, follower
        self._sent: deque[tuple[float, Batch]] = deque()
        self._answered_for = -inf  # When the latest batch that has been answered was sent.
        self._refusal: Away | None = None
        self._missed = 0
        self._best_trip = inf
        self._has_books = asyncio.Event()
        self._next_expiry: asyncio.TimerHandle | None = None

    @property
    def is_fresh(self) -> bool:
        """Whether it is sure to be a member still."""
        return monotonic() < self._answered_for + LONGEST_ANSWER

    @property
    def is_idle(self) -> bool:
        return not self._sent

    async def listen(self) -> None:
        channels = self._server.channels
        await self._ledger.subscribe(f"{channels}log", self._read)
        await self._ledger.subscribe(f"{channels}books:{self._me}", self._read_books)

    async def join(self, opening: list[Step]) -> None:
        """Raises Away."""
        self._answered_for = monotonic()
        self._run(opening)
        has_books = asyncio.create_task(self._has_books.wait())
        await asyncio.wait(
            (has_books, self._ledger.lost), timeout=MEMBERSHIP, return_when=asyncio.FIRST_COMPLETED
        )
        has_books.cancel()
        if not self.fence:
            lost = self._ledger.lost
            raise self._refusal or Away(lost.result() if lost.done() else SILENT)

    async def last(self, bulk: Connection) -> str:
        """Return why it has ended.

        Silence is counted in beats, so that waking from a pause does not put blame on the store.
        """
        lost = (self._ledger.lost, bulk.lost)
        while self._missed < MISSED_BEATS:
            self._missed += 1
            self._follower.beat()
            done, _ = await asyncio.wait(lost, timeout=BEAT, return_when=asyncio.FIRST_COMPLETED)
            if done:
                return done.pop().result()
        return SILENT

    def send(self, batch: Batch) -> None:
        self._sent.append((monotonic(), batch))
        self._run([step for step, _ in batch])

    async def finish(self) -> None:
        """Wait until the store has had all that was sent. Raises Away."""
        await self._ledger.call("PING")

    def _run(self, steps: list[Step]) -> None:
        text, server = as_text(steps).encode("utf-8", "surrogatepass"), self._server
        arguments = server.channels, self._me, self.fence, text
        self._ledger.run(self._note_reply, LEDGER, server.keys, *arguments)

    def _note_reply(self, reply: Any) -> None:
        if isinstance(reply, Declined):
            self._refusal = explain(reply)
            self._ledger.close(str(self._refusal))
        elif isinstance(reply, int) and 0 < reply < BEAT * 1e6:  # A lease is about to expire.
            if self._next_expiry is not None:
                self._next_expiry.cancel()
            loop = asyncio.get_running_loop()
            self._next_expiry = loop.call_later(reply / 1e6 + 0.002, self._follower.beat)

    def _read_books(self, text: bytes) -> None:
        whole = json.loads(text)
        self.fence = int(whole["now"])
        self._set_clock(self.fence, self._answered_for)
        self._follower.on_books(whole)
        self._follower.on_read()
        self._has_books.set()

    def _read(self, text: bytes) -> None:
        if not self.fence:
            return  # The books that are on their way will include it.
        stamp, member, denied, steps = json.loads(text)
        if denied:
            denied = set(denied)
            steps = [step for number, step in enumerate(steps) if number not in denied]
        self._follower.on_steps(member, steps, stamp)
        if member == self._me:
            self._answered_for, batch = self._sent.popleft()
            self._missed = 0
            self._set_clock(stamp, self._answered_for)
            self._give_verdicts(batch, denied if self.is_fresh else range(len(batch)))
        self._follower.on_read()

    def _give_verdicts(self, batch: Batch, denied: Any) -> None:
        for number, (_, on_verdict) in enumerate(batch):
            if on_verdict is not None and number not in denied:
                on_verdict(True)
        for number in sorted(denied, reverse=True):  # Each goes to the front of its queue.
            if (on_verdict := batch[number][1]) is not None:
                on_verdict(False)

    def _set_clock(self, stamp: int, sent: float) -> None:
        """The quickest round trip tells it best. The record wears off, as clocks drift."""
        now = monotonic()
        self._best_trip += 1e-5
        if now - sent <= self._best_trip:
            self._best_trip = now - sent
            self.clock_lead = stamp / 1e6 - (sent + now) / 2
