"""Take the JSON out of a Python model's answer to a Python caller, as `client.values` frames it."""

from math import inf

from snakeline.client.values import FRAME_HEAD

_VALUE_HEAD = 16


class ValueJson:
    """It gives a line for each value, and passes over the binary parts."""

    def __init__(self, is_a_stream: bool) -> None:
        self._frame_head = FRAME_HEAD if is_a_stream else 0
        self._head = b""
        self._json_left = 0
        self._parts_left: float = 0

    def feed(self, data: bytes) -> bytes:
        found, at = [], 0
        while at < len(data):
            if self._json_left:
                piece = data[at : at + self._json_left]
                self._json_left -= len(piece)
                found.append(piece if self._json_left else piece.rstrip() + b"\n")
                at += len(piece)
            elif self._parts_left > 0:
                skipped = int(min(self._parts_left, len(data) - at))
                self._parts_left -= skipped
                at += skipped
            else:
                at += self._read_head(data, at)
        return b"".join(found)

    def _read_head(self, data: bytes, at: int) -> int:
        size = self._frame_head + _VALUE_HEAD
        piece = data[at : at + size - len(self._head)]
        self._head += piece
        if len(self._head) == size:
            head, self._head = self._head, b""
            whole = int.from_bytes(head[1:FRAME_HEAD]) if self._frame_head else inf
            self._json_left = int.from_bytes(head[-8:])
            self._parts_left = whole - _VALUE_HEAD - self._json_left
        return len(piece)
