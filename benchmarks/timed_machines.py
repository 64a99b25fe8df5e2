"""The simulator's workers in real time, each on a port: python -m ... LATE KIND:SPEED:PORT...

A kind is a name or a number of threads. The last LATE workers begin to listen JOIN_AFTER seconds
after the first call. A call's body says how many seconds of work it is, and its answer is the
worker's own record of it. They cost next to no CPU.
"""

import asyncio
import itertools
import json
import re
import sys
import time
from contextlib import suppress
from math import inf

import uvloop

from tests.support.machines import KINDS, Threads

JOIN_AFTER = 0.5
_numbers = itertools.count()


class Server:
    def __init__(self, kind, speed, port):
        self._machine = Threads(int(kind)) if kind.isdigit() else KINDS[kind]()
        self._machine.speed = float(speed)
        self._port = int(port)
        self._waiting = {}
        self._lengths = {}
        self._timer = None
        self.called = asyncio.Event()

    async def listen(self):
        await asyncio.start_server(self.converse, "127.0.0.1", self._port, backlog=1024)

    async def converse(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                record = {}
                if length := re.search(rb"(?i)content-length: *([1-9]\d*)", head):
                    record = await self._work(json.loads(await reader.readexactly(int(length[1]))))
                body = json.dumps(record).encode()
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        writer.close()

    async def _work(self, call):
        self.called.set()
        self._catch_up()
        record = {
            "worker": self._port,
            "width": self._machine.width,
            "received": time.time(),
            "held": len(self._waiting) + 1,
            "longest_ahead": max(self._lengths.values(), default=0),
        }
        done = self._waiting[number := next(_numbers)] = asyncio.Event()
        self._lengths[number] = call["seconds"]
        self._machine.accept(number, call["seconds"], time.monotonic())
        self._catch_up()
        await done.wait()
        return record | {"ended": time.time()}

    def _catch_up(self):
        machine = self._machine
        while machine.next_due <= time.monotonic():
            for number in machine.finish(machine.next_due):
                self._waiting.pop(number).set()
                del self._lengths[number]
        if self._timer is not None:
            self._timer.cancel()
        if machine.next_due != inf:
            delay = machine.next_due - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(delay, self._catch_up)


async def main():
    servers = [Server(*each.split(":")) for each in sys.argv[2:]]
    early = len(servers) - int(sys.argv[1])
    for server in servers[:early]:
        await server.listen()
    await servers[0].called.wait()
    await asyncio.sleep(JOIN_AFTER)
    for server in servers[early:]:
        await server.listen()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main())
