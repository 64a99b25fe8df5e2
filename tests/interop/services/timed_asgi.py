import asyncio

from anyio import from_thread
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from timed_work import NAME, block, pauses


async def _blocks(request):
    return JSONResponse({"parameters": block((await request.json())["parameters"])})


async def _awaits(request):
    for seconds in pauses((await request.json())["parameters"]):
        await asyncio.sleep(seconds)
    return JSONResponse({"parameters": {"server": NAME}})


def _on_a_thread(request):
    call = from_thread.run(request.json)["parameters"]
    return JSONResponse({"parameters": block(call)})


def _app(handler):
    return Starlette(routes=[Route("/predict", handler, methods=["POST"])])


blocking = _app(_blocks)
awaiting = _app(_awaits)
threaded = _app(_on_a_thread)
