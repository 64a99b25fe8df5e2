"""Listeners and pages on a server that is swapped."""

import json

from tests.support.rack import ONE_CARD
from tests.support.raw import post
from tests.support.running import STAND_IN, until


def test_a_listener_frees_its_slot_and_keeps_its_server(up, raw):
    run = json.dumps([*(str(each) for each in STAND_IN if each != "--"), "{port}"])
    table = '[models.{0}]\nrun = {1}\nmemory = "20GiB"\nslots = 1\nroute = "/{0}"\n'
    running = up(ONE_CARD, table.format("a", run), table.format("b", run))
    assert running.http.get("/a/health", headers={"User-Agent": "kube-probe/1"}).status_code == 503
    assert running.workers("a")["a-0"]["state"] == "stopped"
    listener = raw(running, b"GET /a/heartbeat/1?events=never HTTP/1.1\r\nHost: t\r\n\r\n")
    listener.read_until(b"data: first")
    assert running.http.post("/a/work").status_code == 200
    other = raw(running, post("/b/work"))
    running.until_pool("b", waiting=1)
    assert running.http.get("/a/style.css").status_code == 200
    assert running.workers("a")["a-0"]["websockets"] == 1
    listener.close()
    assert other.answer().status == 200
    until(lambda: running.workers("a")["a-0"]["state"] == "stopped")


def test_a_model_that_is_loaded_answers_no_preflight_for_another(up):
    run = json.dumps([*(str(each) for each in STAND_IN if each != "--"), "{port}"])
    table = '[models.{0}]\nrun = {1}\nmemory = "20GiB"\n'
    running = up('api_key = ["k"]\n' + ONE_CARD, table.format("a", run), table.format("b", run))
    assert running.http.post("/work?model=a", headers={"X-API-Key": "k"}).status_code == 200
    asks = {"Origin": "https://page.test", "Access-Control-Request-Method": "POST"}
    for query, allowed in [("?model=a", None), ("?model=b", "*"), ("", "*")]:
        answer = running.http.options(f"/work{query}", headers=asks)
        assert answer.headers.get("Access-Control-Allow-Origin") == allowed
