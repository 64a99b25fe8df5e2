"""A page and its parts do not wait for the model, but a GET that runs the model does."""

import time

import pytest

from tests.support import models
from tests.support.raw import post
from tests.support.running import until
from tests.support.standin import _send

PAGE = (
    *("/", "/?__theme=dark", "/theme.css?v=9f2c", "/manifest.json", "/favicon.ico", "/config"),
    *("/api/tags", "/fonts/a.woff2", "/img/logo.svg", *(f"/assets/i-{n}Bx.js" for n in range(20))),
)


def get(target, headers=""):
    return f"GET {target} HTTP/1.1\r\nHost: test\r\n{headers}\r\n".encode()


def fill(running, raw):
    raw(running, post("/work?gate=never"))
    running.until_pool(running=1)


def test_a_page_loads_from_a_real_app_that_generates_or_has_blocked(snakeline, raw, gate):
    running = snakeline("serve", "tests.support.models.web_app:app", "--slots", 1, env=models.ENV)
    blocking, generating = gate(), gate()
    blocked = raw(running, post(f"/block?gate={blocking.name}"))
    blocking.reached()
    assert running.http.get("/").text == "page" and blocked.answer().status == 200
    raw(running, post(f"/generate?gate={generating.name}"))
    generating.reached()
    callers = [raw(running, get(target)) for target in PAGE]
    assert [caller.answer().body for caller in callers] == [b"page"] * len(PAGE)
    assert running.http.options("/generate").status_code == 200
    assert running.http.get("/chat/42", headers={"Accept": "text/html"}).text == "page"
    assert (running.pool()["running"], running.pool()["waiting"]) == (1, 0)


def test_a_get_with_an_input_waits(proxy, worker, raw):
    running = proxy(worker, "--slots", 1)
    fill(running, raw)
    for target in ("/?prompt=cat", "/render.png?seed=1", "/work"):
        raw(running, get(target))
    raw(running, get("/", "Snakeline-Cost: 5\r\n"))
    running.until_pool(running=1, waiting=4)


def test_one_guess_passes_at_a_time_and_a_slow_route_then_takes_slots(proxy, worker, raw, gates):
    running = proxy(worker, "--slots", 1)
    fill(running, raw)
    until(lambda: worker.running)
    worker.script = lambda call: worker._pass("go") and (_send(call, 200, b"") or True)
    first = raw(running, get("/render/cat.png"))
    until(lambda: worker.running == 2)
    raw(running, get("/render/dog.png"))
    running.until_pool(waiting=1)
    time.sleep(0.3)  # The model's work.
    gates.open("go")
    assert first.answer().status == 200
    raw(running, get("/render/eel.png"))
    running.until_pool(waiting=2)
    assert running.http.get("/style.css").status_code == 200
    assert running.pool()["waiting"] == 2 and len(worker.calls) == 3


@pytest.mark.parametrize(("ids", "passing"), [("1 2 3 4", 1), ("ann bob eve joe", 2)])
def test_ids_in_the_top_folder_make_no_more_room(proxy, worker, raw, ids, passing):
    running = proxy(worker, "--slots", 1)
    fill(running, raw)
    until(lambda: worker.running)
    worker.script = lambda call: (
        worker._pass("never") if call.target.endswith(".png") else _send(call, 200, b"") or True
    )
    for each in ids.split():
        raw(running, get(f"/{each}/image.png"))
    running.until_pool(waiting=4 - passing)
    assert running.http.get("/style.css").status_code == 200


def test_slow_routes_of_one_type_have_new_ones_wait(proxy, worker, raw):
    running = proxy(worker, "--slots", 1)
    worker.script = lambda call: time.sleep(0.11) or _send(call, 200, b"") or True
    for name in ("ann", "bob", "eve"):
        running.http.get(f"/{name}/image.png").raise_for_status()
    worker.script = None
    fill(running, raw)
    raw(running, get("/joe/image.png"))
    running.until_pool(waiting=1)
    assert running.http.get("/style.css").status_code == 200


def test_a_page_that_is_the_work_passes_none_of_its_own(proxy, worker, raw):
    running = proxy(worker, "--slots", 1)
    worker.script = lambda call: worker._pass("never")
    for _ in range(3):
        raw(running, get("/"))
    running.until_pool(running=1, waiting=2)


@pytest.mark.parametrize("start", ["GET /", "OPTIONS /work"])
def test_bypass_none_has_them_wait(proxy, worker, raw, start):
    running = proxy(worker, "--slots", 1, "--bypass", "none")
    fill(running, raw)
    raw(running, f"{start} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
    running.until_pool(waiting=1)
