"""Find the ends of replies in a worker's stream, without holding any of them back whole."""

from collections.abc import Iterator

from snakeline.inference.open_inference import StreamReply, read_stream_reply
from snakeline.wire import grpc

ENOUGH_TO_READ = 16 * 1024  # A reply's name, id and parameters come before its tensors.


class ReplyFinder:
    def __init__(self) -> None:
        self._start = bytearray()
        self._reply: StreamReply | None = None  # The one that is passing through.
        self._due = 0

    @property
    def between_replies(self) -> bool:
        return self._reply is None

    def feed(self, data: bytes, from_triton: bool) -> Iterator[tuple[bytes, StreamReply, bool]]:
        """Yield pieces, each with the reply that it is part of and whether it ends that reply."""
        position = 0
        while position < len(data):
            if self._reply is not None:
                piece = data[position : position + self._due]
                position += len(piece)
            else:
                while position < len(data) and (missing := self._missing()):
                    self._start += data[position : position + missing]
                    position += missing
                if self._missing():
                    return
                piece, self._start = bytes(self._start), bytearray()
                self._due = grpc.PREFIX_SIZE + grpc.length_in(piece)
                whole, content = self._due == len(piece), piece[grpc.PREFIX_SIZE :]
                self._reply = (
                    StreamReply() if piece[0] else read_stream_reply(content, whole, from_triton)
                )
            reply = self._reply
            self._due -= len(piece)
            if not self._due:
                self._reply = None
            yield piece, reply, not self._due

    def _missing(self) -> int:
        prefix = bytes(self._start[: grpc.PREFIX_SIZE])
        length = grpc.length_in(prefix) if len(prefix) == grpc.PREFIX_SIZE else 0
        return grpc.PREFIX_SIZE + min(length, ENOUGH_TO_READ) - len(self._start)
