"""An ASGI app under strip_route."""

import json
from contextlib import closing

import pytest
from starlette.testclient import TestClient
from websockets.sync.client import connect

from snakeline.runtime.root_path import under_route
from tests.support.running import Running

APPS = """
import httpx, snakeline
from fastapi import FastAPI, Request, WebSocket
from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

async def here(request: Request):
    return JSONResponse([request.url.path, request.url_for("items").path])

def make(inner_root="", **options):
    app, inner = FastAPI(**options), FastAPI(root_path=inner_root)
    app.get("/items/", name="items")(here)
    inner.get("/here")(here)
    app.mount("/inner", inner)

    @app.get("/ask")
    def ask():
        return httpx.get(f"{snakeline.connect(pool='star').url}/inner/here").json()

    @app.websocket("/ws")
    async def socket(socket: WebSocket):
        await socket.accept()
        await socket.send_json(socket.url.path)

    return app

fast, own, own_inside = make(), make(root_path="/outer"), make(inner_root="/inner")
routes = [Route("/items/", here, name="items"), Mount("/inner", routes=[Route("/here", here)])]
star = GZipMiddleware(Starlette(routes=routes))

async def bare(scope, receive, send):
    if scope["type"] == "http":
        await JSONResponse([scope["root_path"], scope["path"]])(scope, receive, send)
"""
POOL = '[pools.{0}]\nserve = "apps:{0}"\nroute = "/{0}"\nstrip_route = true\n'
FORGED = {"X-Forwarded-Prefix": "/forged", "Snakeline-Route": "/forged"}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    directory = tmp_path_factory.mktemp("apps")
    (directory / "apps.py").write_text(APPS)
    pools = [
        *map(POOL.format, ("fast", "star")),
        '[pools.whole]\nserve = "apps:fast"\nroute = "/"\n',
    ]
    (directory / "snakeline.toml").write_text("".join(pools))
    with closing(Running("up", cwd=directory)) as running:
        running.connect()
        running.said("snakeline: ready on")
        yield running


@pytest.mark.parametrize("route", ["/fast", "/star", ""])
@pytest.mark.parametrize("headers", [{}, FORGED], ids=["plain", "forged"])
def test_redirects_links_and_mounts_stay_under_the_route(running, route, headers):
    moved = running.http.get(f"{route}/items?a=1", headers=headers)
    assert moved.headers["Location"] == f"{running.url}{route}/items/?a=1"
    mounted = running.http.get(f"{route}/inner/here", headers=headers)
    assert mounted.json() == [f"{route}/inner/here", f"{route}/items/"]


def test_the_docs_page_and_websockets(running):
    assert "'/fast/openapi.json'" in running.http.get("/fast/docs").text
    assert running.http.get("/fast/openapi.json").json()["servers"] == [{"url": "/fast"}]
    with connect(f"ws://127.0.0.1:{running.port}/fast/ws") as socket:
        assert json.loads(socket.recv()) == "/fast/ws"


def test_a_call_by_name_is_under_the_pools_name(running):
    assert running.http.get("/ask").json() == ["/star/inner/here", "/star/items/"]


@pytest.mark.filterwarnings("ignore:The `root_path` parameter")
@pytest.mark.parametrize(
    ("name", "path", "seen"),
    [
        ("own", "/inner/here", ["/outer/inner/here", "/outer/items/"]),
        ("own", "/outer/items/", ["/outer/items/", "/outer/items/"]),
        ("own_inside", "/inner/here", ["/inner/here", "/items/"]),
        ("bare", "/any", ["", "/any"]),
    ],
)
def test_apps_that_go_their_own_way_still_find_their_routes(name, path, seen):
    exec(APPS, apps := {})
    client = TestClient(under_route(apps[name]), headers={"Snakeline-Route": "/route"})
    assert client.get(path).json() == seen
