"""Workers that do one call at a time, and say how many they have been given at once."""

import asyncio
import json
import re
import sys
import time
from contextlib import suppress

import uvloop


class Worker:
    def __init__(self, port):
        self.port, self.held, self.turn = port, 0, asyncio.Lock()

    async def converse(self, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: *(\d+)", head)
                body = await reader.readexactly(int(length[1]) if length else 0)
                answer = json.dumps(await self.work(json.loads(body)) if body else {}).encode()
                writer.write(
                    b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(answer), answer)
                )
        writer.close()

    async def work(self, asked):
        held = self.held = self.held + 1
        async with self.turn:
            started = time.time()
            await asyncio.sleep(asked["seconds"])
        self.held -= 1
        return {"worker": self.port, "started": started, "ended": time.time(), "held": held}


async def serve(ports):
    servers = [await asyncio.start_server(Worker(p).converse, "127.0.0.1", p) for p in ports]
    await asyncio.gather(*(server.serve_forever() for server in servers))


uvloop.run(serve(map(int, sys.argv[1:])))
