"""Workers that sleep, and may be sick: python -m benchmarks.sick_workers KIND PORT:SICKNESS...

The kind is `serial`, or the owner that an LLM server names in its list of models. A sickness is a
status, `error-event`, `hang` or `none`. No sickness shows on the health route.
"""

import asyncio
import json
import os
import re
import sys
from contextlib import suppress

SLOTS = {"serial": 1, "vllm": 32, "llamacpp": 4}
STREAM = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
ERROR = {"error": {"message": "the engine failed", "type": "InternalServerError", "code": 500}}


def whole(status, document):
    body = json.dumps(document).encode()
    head = b"HTTP/1.1 %d Said\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return head % (status, len(body)) + body


def event(document):
    data = b"data: %b\n\n" % json.dumps(document).encode()
    return b"%x\r\n%b\r\n" % (len(data), data)


LAST_EVENT = b"e\r\ndata: [DONE]\n\n\r\n0\r\n\r\n"


class Worker:
    def __init__(self, kind, sickness):
        self.sickness, self.turns = sickness, asyncio.Semaphore(slots := SLOTS[kind])
        self.pages = {b"/health": {}}
        if kind != "serial":
            self.pages |= {
                b"/v1/models": {"data": [{"id": "model", "owned_by": kind}]},
                b"/props": {"total_slots": slots},
                b"/server_info": {"vllm_config": {"scheduler_config": {"max_num_seqs": slots}}},
            }

    async def converse(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: *(\d+)", head)
                body = await reader.readexactly(int(length[1]) if length else 0)
                if body and self.sickness == "hang":
                    await reader.read()
                elif body:
                    await self.work(body, writer)
                else:
                    page = self.pages.get(head.split()[1].partition(b"?")[0])
                    writer.write(whole(404 if page is None else 200, page))
        writer.close()

    async def work(self, body, writer):
        asked, answer = json.loads(body), {"choices": [], "pid": os.getpid()}
        if b"poison" in body:
            writer.write(whole(500, ERROR))
        elif self.sickness.isdecimal():
            writer.write(whole(int(self.sickness), {"error": {"message": "not now"}}))
        elif self.sickness == "error-event":
            writer.write(STREAM + event(ERROR) + LAST_EVENT)
        else:
            is_stream = asked.get("stream")
            writer.write(STREAM if is_stream else b"")
            async with self.turns:
                await asyncio.sleep(asked["seconds"])
            writer.write(event(answer) + LAST_EVENT if is_stream else whole(200, answer))


async def serve(kind, *words):
    servers = [
        await asyncio.start_server(Worker(kind, sickness).converse, "127.0.0.1", int(port))
        for port, sickness in (word.split(":") for word in words)
    ]
    await asyncio.gather(*(server.serve_forever() for server in servers))


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
