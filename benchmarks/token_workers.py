"""Workers that pass for vLLM, and stream the same chat on any route.

A query of `burst=N` sends N tokens at a time, each hundredth of a second.
A chat without one is answered whole, at once.
"""

import asyncio
import json
import re

import uvloop

from benchmarks.bulk_workers import serve

TOKENS = 200
_CHUNK = {"id": "chatcmpl-" + "0" * 32, "object": "chat.completion.chunk", "created": 1_800_000_000}
_CHOICE = {"index": 0, "delta": {"content": " word"}, "logprobs": None, "finish_reason": None}
_USAGE = {"prompt_tokens": 250, "total_tokens": 250 + TOKENS, "completion_tokens": TOKENS}
_DOCUMENTS = {b"/health": {}, b"/v1/models": {"data": [{"id": "m", "owned_by": "vllm"}]}}
_MESSAGE = {
    "index": 0,
    "message": {"role": "assistant", "content": "Yes."},
    "finish_reason": "stop",
}
_DOCUMENTS[b"/v1/chat/completions"] = _CHUNK | {
    "object": "chat.completion",
    "model": "m",
    "choices": [_MESSAGE],
    "usage": {"prompt_tokens": 25_000, "total_tokens": 25_002, "completion_tokens": 2},
}
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_JSON = b"Content-Type: application/json\r\n"

streams = {}  # With the tokens that each has left, how many go at once, and its ending.


def _event(**members):
    return b"data: %b\n\n" % json.dumps(_CHUNK | members, separators=(",", ":")).encode()


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


TOKEN = _chunk(_event(model="m", choices=[_CHOICE]))
_COUNTS = _chunk(_event(model="m", choices=[], usage=_USAGE))
_END = _chunk(b"data: [DONE]\n\n") + _chunk(b"")


class Conversation(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.unread = transport, b""

    def connection_lost(self, error):
        streams.pop(self.transport, None)

    def data_received(self, data):
        self.unread += data
        head, found, body = self.unread.partition(b"\r\n\r\n")
        length = re.search(rb"(?i)content-length: *(\d+)", head)
        if found and len(body) >= (int(length[1]) if length else 0):
            self.unread = b""
            self.answer(head, body)

    def answer(self, head, body):
        if burst := re.search(rb"burst=(\d+)", head):
            self.transport.write(_HEAD)
            streams[self.transport] = TOKENS, int(burst[1]), _COUNTS * (b"include_usage" in body)
        else:
            document = _DOCUMENTS.get(head.split()[1])
            status, text = 404 if document is None else 200, json.dumps(document).encode()
            head = b"HTTP/1.1 %d X\r\n%bContent-Length: %d\r\n\r\n" % (status, _JSON, len(text))
            self.transport.write(head + text)


def send_tokens():
    for transport, (left, burst, counts) in list(streams.items()):
        data, streams[transport] = TOKEN * min(left, burst), (left - burst, burst, counts)
        if left <= burst:
            data += counts + _END
            del streams[transport]
        if not transport.is_closing():
            transport.write(data)


if __name__ == "__main__":
    uvloop.run(serve(Conversation, send_tokens))
