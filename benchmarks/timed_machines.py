"""The simulator's workers in real time, each on a port: python -m ... KIND:SPEED:PORT...

A call's body says how many seconds of work it is. They cost next to no CPU.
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

from tests.support.machines import KINDS

_numbers = itertools.count()


class Server:
    def __init__(self, kind, speed):
        self._machine = KINDS[kind]()
        self._machine.speed = speed
        self._waiting = {}
        self._timer = None

    async def converse(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                if length := re.search(rb"(?i)content-length: *([1-9]\d*)", head):
                    await self._work(json.loads(await reader.readexactly(int(length[1]))))
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")
        writer.close()

    async def _work(self, call):
        self._catch_up()
        done = self._waiting[number := next(_numbers)] = asyncio.Event()
        self._machine.accept(number, call["seconds"], time.monotonic())
        self._catch_up()
        await done.wait()

    def _catch_up(self):
        machine = self._machine
        while machine.next_due <= time.monotonic():
            for number in machine.finish(machine.next_due):
                self._waiting.pop(number).set()
        if self._timer is not None:
            self._timer.cancel()
        if machine.next_due != inf:
            delay = machine.next_due - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(delay, self._catch_up)


async def main():
    for kind, speed, port in (each.split(":") for each in sys.argv[1:]):
        converse = Server(kind, float(speed)).converse
        await asyncio.start_server(converse, "127.0.0.1", int(port), backlog=1024)
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main())
