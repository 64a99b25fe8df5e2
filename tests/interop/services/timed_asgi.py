import asyncio

from anyio import from_thread
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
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


async def _pass_on(request, call_next):
    return await call_next(request)


def _app(handler, *middleware):
    return Starlette(routes=[Route("/predict", handler, methods=["POST"])], middleware=middleware)


blocking = _app(_blocks)
# The middleware yields to the loop, so the answers of calls that ran in turn may leave together.
wrapped = _app(_blocks, Middleware(BaseHTTPMiddleware, dispatch=_pass_on))
awaiting = _app(_awaits)
threaded = _app(_on_a_thread)
