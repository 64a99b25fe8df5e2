"""The messages of one gRPC call, on their way to a worker."""

from collections.abc import Callable
from typing import Final

from snakeline.settings.schema import ServerSettings
from snakeline.wire import grpc, problem
from snakeline.wire.spool import Room, Spool

MOST_WAITING: Final = 32
MOST_BYTES_WAITING: Final = 2**20
# What is kept beyond the first message, so that a call that a worker turned away can be resent.
MOST_KEPT: Final = 64 * 1024


class Messages:
    """Each message is whole, keeps its prefix, and is not parsed here."""

    def __init__(self) -> None:
        self.waiting: list[Spool] = []
        self.ended = False  # No more will be put.
        self.closed = False
        self.unwelcome = False  # snakeline is draining, so a stream should end when it can.
        self.can_rewind = True
        self.on_taken: Callable[[], None] | None = None
        self._kept: list[Spool] = []
        self._kept_bytes = 0

    @property
    def finished(self) -> bool:
        return self.ended and not self.waiting

    @property
    def is_full(self) -> bool:
        waiting = self.waiting
        return len(waiting) >= MOST_WAITING or sum(m.size for m in waiting) >= MOST_BYTES_WAITING

    def put(self, message: Spool) -> None:
        if self.closed:
            message.clear()
        else:
            self.waiting.append(message)

    def pop(self) -> Spool | None:
        """Remove the next message. Whoever takes it must clear it."""
        if not self.waiting:
            return None
        message = self.waiting.pop(0)
        if self.on_taken is not None:
            self.on_taken()
        return message

    def lend(self) -> Spool | None:
        """The next message, which stays valid until this is called again."""
        if not self.can_rewind:
            self._drop_kept()
        message = self.pop()
        if message is not None:
            if self._kept:
                self._kept_bytes += message.size + 1024  # Tiny ones cost memory too.
                self.can_rewind = self.can_rewind and self._kept_bytes <= MOST_KEPT
            self._kept.append(message)
        return message

    def rewind(self) -> bool:
        """Put back all that was lent, if it is still kept."""
        if self.can_rewind:
            self.waiting[:0] = self._kept
            self._kept, self._kept_bytes = [], 0
        return self.can_rewind

    def close(self) -> None:
        self.closed = True
        self.on_taken = None
        self._drop_kept()
        while self.waiting:
            self.waiting.pop().clear()

    def _drop_kept(self) -> None:
        while self._kept:
            self._kept.pop().clear()


class Deframer:
    """Cuts a caller's bytes into messages, no faster than they are taken."""

    def __init__(self, messages: Messages, settings: ServerSettings, room: Room) -> None:
        self.problem: problem.Problem | None = None
        self._messages = messages
        self._settings = settings
        self._room = room
        self._piece = b""
        self._cut = 0  # How much of that piece is used.
        self._uncut = Spool(room)  # What came after that piece.
        self._input_ended = False
        self._prefix = b""
        self._message: Spool | None = None
        self._due = 0

    @property
    def mid_message(self) -> bool:
        return self._message is not None or bool(self._prefix)

    @property
    def is_behind(self) -> bool:
        return bool(self._piece)

    def feed(self, data: bytes, end: bool) -> None:
        self._input_ended = end
        if self.problem or self._messages.closed:
            return
        if not self._piece:
            self._piece = data
        elif not self._uncut.append(data):
            self.problem = problem.no_room(self._room)
        self.cut()

    def cut(self) -> None:
        while self._piece and not self.problem:
            if self._message is not None:
                self._extend(self._message)
            elif self._messages.is_full:
                return
            else:
                self._begin()
            while not self._piece and self._uncut.size:
                self._piece = self._uncut.pop()
        if self._input_ended and not self.problem:
            if self.mid_message:
                self.problem = problem.malformed("it ends in the middle of a gRPC message")
            else:
                self._messages.ended = True

    def close(self) -> None:
        self._piece, self._cut = b"", 0
        self._uncut.clear()
        if self._message is not None:
            self._message.clear()

    def _begin(self) -> None:
        self._prefix += self._take(grpc.PREFIX_SIZE - len(self._prefix))
        if len(self._prefix) < grpc.PREFIX_SIZE:
            return
        self._due = grpc.length_in(self._prefix)
        if self._prefix[0] > 1:
            self.problem = problem.malformed("its body is not framed as gRPC messages")
        elif self._due > self._settings.body_limit:
            self.problem = problem.body_too_large(self._settings, "a message")
        else:
            self._message = Spool(self._room)
            self._extend(self._message)

    def _extend(self, message: Spool) -> None:
        part = self._take(self._due)
        self._due -= len(part)
        if not message.append(self._prefix + part):
            self.problem = problem.no_room(self._room)
        elif not self._due:
            self._message = None
            self._messages.put(message)
        self._prefix = b""

    def _take(self, most: int) -> bytes:
        part = self._piece[self._cut : self._cut + most]
        self._cut += len(part)
        if self._cut == len(self._piece):
            self._piece, self._cut = b"", 0
        return part
