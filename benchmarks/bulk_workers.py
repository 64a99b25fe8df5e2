"""Workers that only move bytes: /echo returns as much as it got, /events/N streams."""

import asyncio
import re
import sys

import uvloop

TICK = 0.01
EVENT = b'data: {"token": "word", "index": 0}\n\n'
CHUNK = b"%x\r\n%b\r\n" % (len(EVENT), EVENT)
_ZEROS = memoryview(bytes(10_000_000))

streams = {}  # With the number of events that each has left.


class Conversation(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.head, self.size, self.due = transport, b"", 0, None

    def connection_lost(self, error):
        streams.pop(self.transport, None)

    def data_received(self, data):
        if self.due is None:
            self.head, found, data = (self.head + data).partition(b"\r\n\r\n")
            if not found:
                return
            length = re.search(rb"(?i)content-length: *(\d+)", self.head)
            self.size = self.due = int(length[1]) if length else 0
        self.due -= len(data)
        if self.due <= 0:
            self.answer()
            self.head, self.due = b"", None

    def answer(self):
        if events := re.search(rb" /events/(\d+)", self.head):
            kind = b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked"
            self.transport.write(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n" % kind)
            streams[self.transport] = int(events[1])
        else:
            head = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % self.size
            self.transport.writelines([head, _ZEROS[: self.size]])


def send_events():
    for transport, left in list(streams.items()):
        streams[transport] = left - 1
        if left == 1:
            del streams[transport]
        if not transport.is_closing():
            transport.write(CHUNK if left > 1 else CHUNK + b"0\r\n\r\n")


async def serve(protocol, on_tick):
    """Listen on the ports that the command names."""
    loop = asyncio.get_running_loop()
    for port in sys.argv[1:]:
        await loop.create_server(protocol, "127.0.0.1", int(port), backlog=4096)
    while True:
        due = loop.time() + TICK
        on_tick()
        await asyncio.sleep(max(due - loop.time(), 0.001))


if __name__ == "__main__":
    uvloop.run(serve(Conversation, send_events))
