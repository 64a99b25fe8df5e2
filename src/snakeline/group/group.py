"""This dispatcher's membership of its group: join, go on alone when the store is away, return."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from time import monotonic
from typing import Any, Protocol

from snakeline.group.books import Books, Reader, Step, Topic, saying
from snakeline.group.connection import Away, Connection, Declined
from snakeline.group.server import TIME_TO_CONNECT, Misfit, Server, explain
from snakeline.group.session import MEMBERSHIP, SILENT, Batch, OnVerdict, Session
from snakeline.wire.outlet import flush_all

log = logging.getLogger("snakeline")

PAUSE_BETWEEN_TRIES = 0.2
STRANGER = "?"  # Stands for whoever may be out there, until the store has first been reached.
# A note. Of its writers, the one with the lowest value leads, and then the first to have joined.
LEADS = "leads"


class Mode(Enum):
    JOINING = auto()
    """Tickets wait for the outcome."""
    JOINED = auto()
    ALONE = auto()


class Part(Reader, Protocol):
    """One pool's side of the group."""

    def opening(self) -> list[Step]:
        """Take all that is running."""

    def on_loss(self) -> None:
        """The books are about to go stale."""

    def on_change(self) -> None:
        """Of the mode, or of who is unheard."""

    def on_return(self) -> None:
        """This dispatcher or another is back, so some of what was done has not been heard of."""

    def on_silence(self) -> None:
        """What has been asked so far will get no answer."""

    def on_read(self, member: str) -> None:
        """Of all that this member has just said."""

    def on_beat(self) -> None: ...

    def gather(self) -> None:
        """Say what has changed."""


class Group:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.me = secrets.token_hex(4)
        self.books = Books(self.me)
        self.parts: dict[str, Part] = {}
        self.mode = Mode.JOINING
        self.trouble = ""
        self.outages = 0
        self.lost_at = 0.0
        self.clock_lead = 0.0  # Of the store's clock over `monotonic`.
        self.unheard = {STRANGER}  # They may be going on alone, so their portions are kept clear.
        # For jobs, which must not hold up the ledger. It must never subscribe to a channel, as the
        # store hangs up on a subscriber that has 32 MB to read.
        self.bulk: Connection | None = None
        self.listeners: dict[str, Callable[[bytes], None]] = {}  # Of its channels.
        self.watchers: list[Callable[[], None]] = []  # Of members, leaders and the mode.
        self._session: Session | None = None
        self._ledger: Connection | None = None
        self._outbox: Batch = []
        self._is_gathering = False
        self._notes: dict[Topic, Any] = {}
        self._unsaid: dict[Topic, Any] = {}  # Facts that the log has yet to show.
        self._waits_until = 0.0  # For the unheard.
        self._task: asyncio.Task[None] | None = None

    @property
    def fence(self) -> int:
        return self._session.fence if self._session else 0

    @property
    def is_whole(self) -> bool:
        """Whether the books are sure to be right, and to show every dispatcher that is alive."""
        return self.mode is Mode.JOINED and not self.unheard

    def leader(self, pool: str) -> str | None:
        ranks, fences = self.books.noted(pool, LEADS), self.books.members
        return min(ranks, key=lambda member: (ranks[member], fences[member]), default=None)

    def leads(self, pool: str) -> bool:
        is_sure = self.is_whole and self._session is not None and self._session.is_fresh
        return is_sure and self.leader(pool) == self.me

    async def start(self) -> None:
        """Raises SetupError if the store is there, but will not do."""
        try:
            await self._join()
        except Misfit as misfit:
            raise self.server.refusal(misfit) from None
        except Away as away:
            self._go_on_alone(str(away))
        self._task = asyncio.create_task(self._stay())

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])
        if self._session is not None and self.mode is Mode.JOINED:
            self.say(["leave", self.books.longest.of_all()])
            self._send()
            with suppress(Away, TimeoutError):
                await asyncio.wait_for(self._session.finish(), 1)
        self._hang_up()

    # Saying. All that is said in one turn of the loop is sent together.

    def say(self, step: Step, on_verdict: OnVerdict | None = None) -> None:
        if self.mode is not Mode.ALONE:
            self._outbox.append((step, on_verdict))
        self.gather_soon()

    def ask(self, step: Step, on_verdict: OnVerdict) -> None:
        """A request waits for it, so it goes at once if there is nothing to send it with."""
        session, is_all = self._session, not (self._is_gathering or self._outbox)
        if is_all and session and session.is_idle and self.mode is Mode.JOINED:
            session.send([(step, on_verdict)])
        else:
            self.say(step, on_verdict)

    def note(self, topic: Topic, value: Any) -> None:
        if self._notes.get(topic) != value:
            self._notes[topic] = value
            if value is None:
                del self._notes[topic]
            self.say(saying("note", topic, value))

    def withdraw_notes(self, pool: str) -> None:
        for topic in [each for each in self._notes if each[0] == pool]:
            self.note(topic, None)

    def declare(self, topic: Topic, value: Any) -> None:
        if self._unsaid.get(topic, self.books.facts.get(topic)) != value:
            self._unsaid[topic] = value
            self._say_fact(topic)

    def gather_soon(self) -> None:
        if not self._is_gathering:
            self._is_gathering = True
            asyncio.get_running_loop().call_soon(self._send)

    def _say_fact(self, topic: Topic) -> None:
        value = self._unsaid[topic]
        self.say(saying("fact", topic, value), partial(self._said, topic, value))

    def _said(self, topic: Topic, value: Any, _: bool) -> None:
        if self._unsaid.get(topic, ...) == value:
            del self._unsaid[topic]

    def _send(self) -> None:
        self._is_gathering = False
        flush_all()  # A caller's answer need not wait while its slot is given back.
        for part in list(self.parts.values()):
            part.gather()
        if self._outbox and self._session is not None and self.mode is Mode.JOINED:
            batch, self._outbox = self._outbox, []
            self._session.send(batch)

    # From the session

    def on_books(self, whole: dict[str, Any]) -> None:
        self._set_clock()
        self.books.replace(whole, self._unsaid)
        self.unheard.discard(STRANGER)
        self._waits_until = monotonic() + MEMBERSHIP
        for part in self.parts.values():
            part.on_return()
        self._enter(Mode.JOINED)
        for topic in self._unsaid:
            self._say_fact(topic)

    def on_steps(self, member: str, steps: list[Step], stamp: int) -> None:
        books = self.books
        for step in steps:
            books.apply(member, step, stamp)
            if step[0] not in ("take", "give"):
                self._note_step(member, step)
        if member in books.heard:
            books.heard[member] = stamp / 1e6

    def on_read(self, member: str) -> None:
        for part in list(self.parts.values()):
            part.on_read(member)

    def beat(self) -> None:
        if self.mode is not Mode.JOINED:
            return
        self._set_clock()
        if self.unheard and monotonic() > self._waits_until:
            self._hear(*self.unheard)
        for part in self.parts.values():
            part.on_beat()
        self.say(["beat", str(max(self.books.members.values())), self.books.longest.of_all()])

    def _note_step(self, member: str, step: Step) -> None:
        kind = step[0]
        if kind == "join" and step[1]:
            for part in self.parts.values():
                part.on_return()
        # A beat that was sent before this one joined may be the last of a member that is now alone.
        is_answer = kind in ("join", "leave") or (kind == "beat" and int(step[1]) >= self.fence)
        if is_answer and member in self.unheard:
            self._hear(member)
        if kind == "join":
            self.beat()
        elif kind == "beat" and monotonic() < self._waits_until:  # This one has only just joined.
            self.books.longest.adopt(step[2], monotonic() + self.clock_lead)
        if kind in ("join", "gone") or (kind == "note" and step[2] == LEADS):
            self._tell_watchers()

    def _hear(self, *members: str) -> None:
        self.unheard.difference_update(members)
        for part in self.parts.values():
            part.on_change()
        self._tell_watchers()

    def _set_clock(self) -> None:
        """Only if it is well off, as the turns that have been announced go by it."""
        assert self._session is not None
        if abs(self._session.clock_lead - self.clock_lead) > 0.001:
            self.clock_lead = self._session.clock_lead
            for part in self.parts.values():
                part.on_change()

    # Joining and losing

    async def _stay(self) -> None:
        while True:
            if self._session is not None and self.bulk is not None:
                cause = await self._session.last(self.bulk)
                is_lost_again = monotonic() < self.lost_at + PAUSE_BETWEEN_TRIES
                self._lose()
                # One quick try comes first, unless it is likely to fail.
                if cause == SILENT or is_lost_again:
                    self._go_on_alone(cause)
            if self.mode is Mode.ALONE:
                await asyncio.sleep(PAUSE_BETWEEN_TRIES)
            try:
                await self._join()
            except Away as away:
                self._go_on_alone(str(away))

    async def _join(self) -> None:
        try:
            session = await self._connect()
            self._outbox = []
            opening = [step for part in self.parts.values() for step in part.opening()]
            opening += [saying("note", topic, value) for topic, value in self._notes.items()]
            now = monotonic()
            opening += self.books.restoring(now + self.clock_lead, now - self.lost_at)
            self._enter(Mode.JOINING)
            for part in list(self.parts.values()):
                part.on_silence()
            await session.join([["join", self._task is not None], *opening])
        except BaseException:
            self._hang_up()
            raise
        if self.trouble:
            log.info("the store is back, and the count is shared again")
        self.trouble = ""

    async def _connect(self) -> Session:
        ledger = self._ledger = await self.server.connect()
        self.bulk = await self.server.connect()
        session = self._session = Session(self.server, self.me, ledger, self)
        try:
            async with asyncio.timeout(TIME_TO_CONNECT):
                await session.listen()
                for kind in ("jobs-2", "mail"):
                    channel = f"{self.server.channels}{kind}:{self.me}"
                    await ledger.subscribe(channel, partial(self._pass_on, kind))
        except TimeoutError:
            raise Away(SILENT) from None
        except Declined as declined:
            raise explain(declined) from None
        return session

    def _pass_on(self, channel: str, text: bytes) -> None:
        if listener := self.listeners.get(channel):
            listener(text)

    def _lose(self) -> None:
        self._hang_up()
        self.lost_at = monotonic()
        for part in self.parts.values():
            part.on_loss()
        self.unheard |= self.books.members.keys() - {self.me}
        self._enter(Mode.JOINING)

    def _go_on_alone(self, cause: str) -> None:
        trouble = f"the store at {self.server.url} is away: {cause}"
        if not self.trouble:
            self.outages += 1
            log.warning("%s; requests go on within this dispatcher's share of the slots", trouble)
        self.trouble, self._outbox = trouble, []
        self._enter(Mode.ALONE)

    def _enter(self, mode: Mode) -> None:
        self.mode = mode
        for part in list(self.parts.values()):
            part.on_change()
        self._tell_watchers()

    def _hang_up(self) -> None:
        connections = self._ledger, self.bulk
        self._session = self._ledger = self.bulk = None
        for connection in filter(None, connections):
            connection.close("the store is away")

    def _tell_watchers(self) -> None:
        for watcher in self.watchers:
            asyncio.get_running_loop().call_soon(watcher)
