"""An HTTP/2 caller that sends exactly the frames it is given."""

import socket

import hpack
from hyperframe import frame as frames

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def message(content):
    return b"\0" + len(content).to_bytes(4) + content


class RawHttp2:
    def __init__(self, port, settings=None):
        self.sock = socket.create_connection(("127.0.0.1", port), timeout=30)
        self._file = self.sock.makefile("rb")
        self._encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        self.sock.sendall(PREFACE + frames.SettingsFrame(0, settings or {}).serialize())

    def close(self):
        self._file.close()
        self.sock.close()

    def head(self, stream, path, *headers, grpc=True, end=False, method="POST"):
        fields = [(":method", method), (":scheme", "http"), (":path", path), (":authority", "t")]
        fields += [("content-type", "application/grpc")] * grpc
        block = self._encoder.encode([*fields, *headers], huffman=False)
        first, *rest = [block[start : start + 16384] for start in range(0, len(block), 16384)]
        parts = [frames.HeadersFrame(stream, first, flags=["END_STREAM"] * end)]
        parts += [frames.ContinuationFrame(stream, each) for each in rest]
        parts[-1].flags.add("END_HEADERS")
        return b"".join(part.serialize() for part in parts)

    def data(self, stream, data, end=True):
        return frames.DataFrame(stream, data, flags=["END_STREAM"] * end).serialize()

    def send(self, *parts):
        self.sock.sendall(b"".join(parts))

    def next_frame(self):
        head = self._file.read(9)
        if not head:
            return None
        frame, length = frames.Frame.parse_frame_header(memoryview(head))
        frame.parse_body(memoryview(self._file.read(length)))
        if isinstance(frame, frames.HeadersFrame):
            frame.fields = dict(self._decoder.decode(frame.data))
        return frame

    def until(self, kind, stream=0):
        while not (isinstance(frame := self.next_frame(), kind) and frame.stream_id == stream):
            assert frame is not None, f"closed before a {kind.__name__}"
        return frame

    def outcome(self, stream):
        """All the stream's headers and trailers."""
        fields = {}
        while True:
            frame = self.next_frame()
            assert frame is not None and not isinstance(frame, frames.GoAwayFrame), frame
            if frame.stream_id == stream:
                fields |= getattr(frame, "fields", {})
                if "END_STREAM" in frame.flags:
                    return fields
