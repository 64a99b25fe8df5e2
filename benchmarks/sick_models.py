"""What snakeline itself starts in the benchmark of sicknesses."""

import asyncio
import os
import time


class Model:
    """After one bad input every call raises, as after a failed assertion on a GPU."""

    is_broken = False

    def __call__(self, seconds: float, is_bad: bool = False) -> dict:
        self.is_broken |= is_bad
        if self.is_broken:
            raise RuntimeError("device-side assert triggered")
        time.sleep(seconds)
        return {"pid": os.getpid()}


async def app(scope, receive, send):
    await receive()
    await asyncio.sleep(0.02)
    status = 200 if scope["path"] in ("/health", "/predict") else 404
    await send({"type": "http.response.start", "status": status})
    await send({"type": "http.response.body", "body": b'{"pid": %d}' % os.getpid()})
