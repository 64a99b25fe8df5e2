"""Models that call the pool `inner`, each in another way."""

import asyncio
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import snakeline
from tests.support.models.gates import pass_gate

inner = snakeline.connect(pool="inner")


def who(_=None):
    return [snakeline.context.tenant, snakeline.context.priority]


class Outer:
    def __init__(self):
        self.executor = ThreadPoolExecutor(1)
        self.errands = None

    @snakeline.api
    def plain(self, gate: str = ""):
        pass_gate(gate)
        return inner()

    @snakeline.api
    def as_another(self):
        return inner.options(tenant="house", priority="high")()

    @snakeline.api
    async def awaited(self):
        return await asyncio.create_task(inner.acall())

    @snakeline.api
    def streamed(self):
        yield inner()
        yield inner()

    @snakeline.api
    def mapped(self):
        return list(inner.map(range(2)))

    @snakeline.api
    def on_an_executor(self):
        return self.executor.submit(inner).result()

    @snakeline.api
    def on_a_thread(self):
        """The first request starts a thread that then runs errands for all."""
        if self.errands is None:
            self.errands = queue.SimpleQueue()
            threading.Thread(target=self._run_errands, daemon=True).start()
        self.errands.put(answers := queue.SimpleQueue())
        return answers.get()

    def _run_errands(self):
        while True:
            self.errands.get().put(inner())

    @snakeline.api(batch=4)
    def batched(self, item: list[int]):
        return [[own, inner()] for own in snakeline.context.tenants]


async def app(scope, receive, send):
    if scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": "/".join(await inner.acall()).encode()})
    elif scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "text": "/".join(await inner.acall())})
        await send({"type": "websocket.close"})
