"""Workers that take 20 ms for each call, however many they have."""

import asyncio

import uvloop

from benchmarks import bulk_workers

SECONDS = 0.02
_ANSWER = (
    b"HTTP/1.1 200 OK\r\ndate: Thu, 01 Jan 2026 00:00:00 GMT\r\nserver: uvicorn\r\n"
    b'content-length: 11\r\ncontent-type: application/json\r\n\r\n{"ok":true}'
)


class Conversation(bulk_workers.Conversation):
    def answer(self):
        asyncio.get_running_loop().call_later(SECONDS, self._send)

    def _send(self):
        if not self.transport.is_closing():
            self.transport.write(_ANSWER)


if __name__ == "__main__":
    uvloop.run(bulk_workers.serve(Conversation, lambda: None))
