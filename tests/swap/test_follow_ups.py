"""Stored responses and pings, where servers take turns on a card."""

import sys

from tests.support.file_gate import FileGate
from tests.support.keeping import respond
from tests.support.rack import ONE_CARD, SUPPORT, table


def keeping(name, *options):
    program = [sys.executable, "-S", str(SUPPORT / "keeping_server.py")]
    return table(name, 20, run=[*program, "{port}", name, "20", *options])


def test_state_outlasts_a_sleep_but_not_a_stop(up, rack):
    running = up(ONE_CARD, keeping("a", "kind=vllm", "--enable-sleep-mode"), keeping("b"))
    (of_a, a), (of_b, b) = respond(running, model="a"), respond(running, model="b")
    assert running.http.get(f"/v1/responses/{of_a}").json()["worker"] == a
    assert running.http.get(f"/v1/responses/{of_b}").json()["worker"] == b
    assert rack.history() == ["start a", "sleep a", "start b"]

    assert respond(running, model="a", previous_response_id=of_a)[1] == a
    after_b = {"model": "b", "previous_response_id": of_b}
    for answer in (
        running.http.post("/v1/responses", json=after_b),
        running.http.get(f"/v1/responses/{of_b}"),
        running.http.get("/v1/responses/resp_never"),
    ):
        assert (answer.status_code, answer.json()["code"]) == (404, "state_lost")
    assert rack.starts == ["a", "b"]


def test_a_stream_is_pinged_while_its_server_starts(up, rack):
    loading = FileGate(rack.directory / "loading")
    tables = table("a", 20, f"hold={loading.name}"), table("b", 20)
    running = up(ONE_CARD, 'stream_ping = "20ms"\n', *tables)
    body = {"model": "a", "stream": True}
    with running.http.stream("POST", "/v1/chat/completions", json=body) as answer:
        assert next(answer.iter_lines()) == ": ping"
    loading.open()


def test_another_server_is_started_for_a_route_like_that_of_llama_cpp(up, rack):
    running = up(ONE_CARD, table("tts", 20, route="/tts", strip_route=True))
    assert "Snakeline-Worker" in running.http.get("/tts/v1/stream/alice").headers
    assert rack.starts == ["tts"]
