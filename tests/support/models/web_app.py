"""A web application with a page, a stream to listen to, and a model that a file holds up."""

import asyncio
import time
from contextlib import asynccontextmanager
from pathlib import Path

from starlette.applications import Starlette
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Route, WebSocketRoute


async def page(request):
    return PlainTextResponse("page")


async def generate(request):
    gate = Path(request.query_params["gate"])
    gate.with_name(f"{gate.name}.reached").touch()
    while not gate.exists():
        await asyncio.sleep(0.005)
    return PlainTextResponse("generated")


async def block(request):
    """It holds the event loop, as a model that is called from async code does."""
    Path(f"{request.query_params['gate']}.reached").touch()
    time.sleep(0.5)
    return PlainTextResponse("generated")


async def mcp(request):
    async def pings():
        while True:
            yield ": ping\r\n\r\n"
            await asyncio.sleep(15)

    if request.method == "POST":
        return PlainTextResponse("called")
    return StreamingResponse(pings(), media_type="text/event-stream")


async def headless(request):
    """It sends no head until it has an event, as a WSGI app does."""
    while (await request.receive())["type"] != "http.disconnect":
        pass
    return PlainTextResponse("")


async def socket(websocket):
    await websocket.accept()
    async for text in websocket.iter_text():
        await websocket.send_text(text)


@asynccontextmanager
async def lifespan(app):
    yield
    print("the app has shut down", flush=True)


app = Starlette(
    lifespan=lifespan,
    routes=[
        Route("/generate", generate, methods=["POST"]),
        Route("/block", block, methods=["POST"]),
        Route("/mcp", mcp, methods=["GET", "POST"]),
        Route("/headless", headless),
        WebSocketRoute("/ws", socket),
        Route("/{rest:path}", page, methods=["GET", "OPTIONS"]),
    ],
)
