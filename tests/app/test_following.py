"""A request's tenant and priority follow its calls to other pools."""

from contextlib import closing

import pytest
from websockets.sync.client import connect

import snakeline
from tests.support.models import ENV
from tests.support.running import Running

MODELS = "tests.support.models.following"
FILE = f"""
tenant_key = ["a:high=key-a", "b:low=key-b"]
[pools.outer]
serve = "{MODELS}:Outer"
route = "/"
[pools.web]
serve = "{MODELS}:app"
route = "/web"
[pools.inner]
serve = "{MODELS}:who"
"""
A, B = ["a", "normal"], ["b", "low"]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    file = tmp_path_factory.mktemp("following") / "f.toml"
    file.write_text(FILE)
    with closing(Running("up", file, env=ENV)) as running:
        running.connect()
        running.said("snakeline: ready on")
        yield running


@pytest.fixture
def a(running):
    return snakeline.connect(running.url, api_key="key-a")


@pytest.fixture
def b(running):
    return snakeline.connect(running.url, api_key="key-b")


@pytest.mark.parametrize("method", ["plain", "awaited", "on_an_executor"])
def test_they_follow_a_call(a, b, method):
    assert b[method]() == B
    assert a[method]() == A
    assert a.options(priority="high")[method]() == ["a", "high"]
    assert b.options(tenant="a", priority="high")[method]() == B


def test_they_follow_from_a_stream_and_through_map(b):
    assert list(b.streamed()) == b.mapped() == [B, B]


def test_a_workers_own_options_decide(b):
    assert b.as_another() == ["house", "high"]


def test_a_thread_has_them_only_while_the_request_that_started_it_runs(a, b):
    assert b.on_a_thread() == B
    assert a.on_a_thread() == [None, "normal"]


def test_they_follow_from_an_asgi_app_and_its_websockets(running):
    key = {"X-API-Key": "key-b"}
    assert running.http.get("/web", headers=key).text == "b/low"
    with connect(f"ws://127.0.0.1:{running.port}/web", additional_headers=key) as websocket:
        assert websocket.recv() == "b/low"


def test_a_batch_is_a_tenants_only_if_all_its_items_are(running, a, b, gate, background):
    def in_one_batch(*callers):
        held = gate()
        background(a.plain, held.name)
        held.reached()
        calls = [background(caller.batched, 0) for caller in callers]
        running.until_pool("outer", waiting=len(calls))
        held.open()
        return [call.result() for call in calls]

    assert in_one_batch(b, b) == [["b", B], ["b", B]]
    assert in_one_batch(b, a) == [["b", [None, "normal"]], ["a", [None, "normal"]]]
