"""Two ways to wait, so that the blocking and the async client are one piece of code.

It is written as coroutines. With `BLOCKING` they never suspend, and `run_now` needs no event loop.
"""

import select
import socket
import time
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Hashable, Iterator
from contextlib import asynccontextmanager
from math import inf
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


class Blocking:
    async def until_ready(self, sock: socket.socket, writing: bool, until: float) -> None:
        poll = select.poll()
        poll.register(sock, select.POLLOUT if writing else select.POLLIN)
        while not poll.poll(min(max(until - time.monotonic(), 0), 3600) * 1000):
            if time.monotonic() >= until:
                raise TimeoutError

    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def has_a_line(self, name: Hashable) -> bool:
        return False  # Threads are few, so each can look for itself.

    @asynccontextmanager
    async def first_in_line(self, name: Hashable, until: float) -> AsyncIterator[None]:
        yield

    async def look_up(self, host: str, port: int) -> list[Any]:
        return socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)


class OnTheLoop:
    """Sockets belong to no loop between calls, so that any loop can use them next."""

    def __init__(self) -> None:
        self._lines: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()  # Of locks.

    def has_a_line(self, name: Hashable) -> bool:
        if not self._lines:
            return False
        import asyncio

        return (asyncio.get_running_loop(), name) in self._lines

    @asynccontextmanager
    async def first_in_line(self, name: Hashable, until: float) -> AsyncIterator[None]:
        """Tasks of one loop go through in order of arrival, and cost nothing while they wait."""
        import asyncio

        line = self._lines.setdefault((asyncio.get_running_loop(), name), asyncio.Lock())
        async with asyncio.timeout(None if until == inf else until - time.monotonic()), line:
            yield

    async def until_ready(self, sock: socket.socket, writing: bool, until: float) -> None:
        import asyncio

        loop, descriptor = asyncio.get_running_loop(), sock.fileno()
        ready = loop.create_future()
        watch = loop.add_writer if writing else loop.add_reader
        watch(descriptor, lambda: None if ready.done() else ready.set_result(None))
        try:
            if until == inf:
                await ready
            else:
                async with asyncio.timeout(until - time.monotonic()):
                    await ready
        finally:
            (loop.remove_writer if writing else loop.remove_reader)(descriptor)

    async def pause(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)

    async def look_up(self, host: str, port: int) -> list[Any]:
        import asyncio

        try:
            return socket.getaddrinfo(host, port, 0, socket.SOCK_STREAM, 0, socket.AI_NUMERICHOST)
        except socket.gaierror:
            return await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)


Waiter = Blocking | OnTheLoop
BLOCKING, ON_THE_LOOP = Blocking(), OnTheLoop()


def run_now(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    raise RuntimeError("a blocking call tried to suspend")


def iterate_now(items: AsyncGenerator[T, None]) -> Iterator[T]:
    try:
        while True:
            yield run_now(items.asend(None))
    except StopAsyncIteration:
        return
    finally:
        run_now(items.aclose())
