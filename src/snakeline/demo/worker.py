"""A sample model server: it runs one call at a time, and accepts connections meanwhile.

Run as: python -m snakeline.demo.worker NUMBER --port PORT, or --fd FD to share a listening socket
"""

import asyncio
import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route


def build_app(number: int) -> Starlette:
    model_thread = ThreadPoolExecutor(1)

    def model(seconds: float) -> float:
        started = time.time()
        time.sleep(seconds)
        return started

    async def predict(request: Request) -> Response:
        seconds = (await request.json())["seconds"]
        started = await asyncio.get_running_loop().run_in_executor(model_thread, model, seconds)
        return JSONResponse({"worker": number, "started": started})

    async def ready(_: Request) -> Response:
        return PlainTextResponse("ok")

    return Starlette(routes=[Route("/predict", predict, methods=["POST"]), Route("/readyz", ready)])


def main(number: str, how: str, where: str) -> None:
    if how == "--fd":
        sock = socket.socket(fileno=int(where))
    else:
        sock = socket.create_server(("127.0.0.1", int(where)))
    config = uvicorn.Config(build_app(int(number)), log_level="warning", lifespan="off", ws="none")
    config.load()
    os.write(1, b"started\n")
    uvicorn.Server(config).run([sock])


if __name__ == "__main__":
    main(*sys.argv[1:])
