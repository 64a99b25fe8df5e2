"""An app that counts its calls with prometheus_client, as its own docs say to."""

import os

from prometheus_client import REGISTRY, CollectorRegistry, Counter, Histogram, make_asgi_app
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

CALLS = Counter("calls", "Calls.", ["worker"])
SIZES = Histogram("size_bytes", "Sizes, with a \\ and\na second line.")
registry = REGISTRY
if os.getenv("SUMS_ALL_PROCESSES"):
    MultiProcessCollector(registry := CollectorRegistry())


async def work(request):
    CALLS.labels('a "b",worker="c"} \\ \n é').inc()
    SIZES.observe(1, {"trace_id": "abc"})
    return JSONResponse("done")


app = Starlette(
    routes=[Route("/work", work, methods=["POST"]), Mount("/metrics", make_asgi_app(registry))],
    middleware=[
        Middleware(
            CORSMiddleware,
            allow_origin_regex=r"http://localhost:\d+",
            allow_methods=["*"],
            allow_headers=["*"],
        )
    ],
)
