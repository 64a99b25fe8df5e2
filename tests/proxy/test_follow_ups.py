"""A request that names state on one worker goes there. A worker without it answers 404."""

import gzip
import json
import os
import signal
from pathlib import Path

import pytest

from snakeline.dispatch import holders
from snakeline.dispatch.live_worker import LiveWorker, Slots
from snakeline.inference.kept_state import route_at
from tests.support.keeping import events_in, respond
from tests.support.running import until

ONE_SLOT = ("--slots", 1, "--affinity", "off")


def named(workers, name):
    return next(each for each in workers if each.name == name)


@pytest.mark.parametrize("owner", ["vllm", "unheard of"])
def test_all_follow_ups_of_responses_reach_their_worker(proxy, keepers, owner):
    workers = keepers(3, owner=owner)
    running = proxy(workers, *ONE_SLOT, "--alias", "gpt=m")
    made = [respond(running, stream=number % 2 == 1) for number in range(12)]
    assert len({home for _, home in made}) == 3
    for id_, home in reversed(made):
        later, worker = respond(running, True, previous_response_id=id_, model="gpt")
        assert worker == home == respond(running, previous_response_id=later)[1]
        for method, end in (
            ("GET", ""),
            ("GET", "/input_items"),
            ("POST", "/cancel"),
            ("DELETE", ""),
        ):
            assert (
                running.http.request(method, f"/v1/responses/{id_}{end}").json()["worker"] == home
            )
    assert sum(len(each.calls) for each in workers) == 12 * 7  # Nobody had to be asked.

    id_, home = made[0]
    large = {"input": "x" * 200_000, "previous_response_id": id_}
    packed = {"content": gzip.compress(json.dumps(large).encode())}
    for body in ({"json": large}, packed | {"headers": {"Content-Encoding": "gzip"}}) * 2:
        assert running.http.post("/v1/responses", **body).json()["worker"] == home
    for odd in (None, 0, {}, "", "resp_\r\n\ud83d /../x", "resp_" + "x" * 100_000):
        answer = running.http.post(
            "/v1/responses", content=json.dumps({"previous_response_id": odd})
        )
        assert answer.status_code == (404 if isinstance(odd, str) and odd else 200)
        assert "Snakeline-Error" not in answer.headers


def test_sessions_stay_on_their_worker_across_a_restart(proxy, keepers):
    workers = keepers(3, owner="sglang")
    running = proxy(workers, *ONE_SLOT)
    asked = [{}, {"session_id": 'café "1"'}, {}, {}]
    opened = [running.http.post("/open_session", json=each) for each in asked]
    homes = {each.json(): each.headers["Snakeline-Worker"] for each in opened}
    assert len(set(homes.values())) == len(workers)
    response, home = respond(running)
    for id_ in homes:
        answer = running.http.post("/generate", json={"session_params": {"id": id_}})
        assert answer.json()["worker"] == homes[id_]
    saved = Path(os.environ["XDG_STATE_HOME"], "snakeline/sessions.json")
    until(lambda: saved.exists() and len(json.loads(saved.read_text())) == len(homes))
    running.close()

    running = proxy(workers, *ONE_SLOT)
    for id_ in reversed(homes):
        assert running.http.post("/close_session", json={"session_id": id_}).is_success
    assert [respond(running, previous_response_id=response)[1] for _ in range(3)] == [home] * 3
    assert sum(call.method == "GET" for each in workers for call in each.calls) <= len(workers)


def test_sessions_are_followed_only_on_sglang(proxy, keepers):
    running = proxy(keepers(2, owner="unheard of"), *ONE_SLOT)
    body = {"session_params": {"id": running.http.post("/open_session", json={}).json()}}
    assert {running.http.post("/generate", json=body).status_code for _ in range(4)} == {200, 404}


def test_a_running_stream_of_llama_cpp_is_reached_without_a_slot(proxy, keepers, gates):
    workers = keepers(3, owner="llamacpp")
    running = proxy(workers, *ONE_SLOT)
    for number in range(4):  # Each turn of the conversation is on another worker.
        target, headers = f"/v1/chat/completions?end={number}", {"X-Conversation-Id": "c::m 1"}
        with running.http.stream("POST", target, json={"stream": True}, headers=headers) as answer:
            lines = answer.iter_lines()
            (first,) = events_in(next(line for line in lines if line.startswith("data:")))
            follow_ups = [
                running.http.post("/v1/chat/completions/control", json={"id": first["id"]}),
                running.http.get("/v1/stream", params={"conv_id": "c::m 1", "from": 0}),
                running.http.delete("/v1/stream/c%3A%3Am%201"),
            ]
            assert {each.json()["worker"] for each in follow_ups} == {first["worker"]}
            gates.open(str(number))
            assert "data: [DONE]" in lines


def test_a_follow_up_waits_for_its_drained_worker_in_its_order(proxy, keepers, gates, background):
    workers = keepers(2)
    running = proxy(workers, *ONE_SLOT)
    id_, home = respond(running)
    running.admin.post("/drain", json={"worker": home}).raise_for_status()
    calls = [background(respond, running, query="gate=go", previous_response_id=id_)]
    until(lambda: named(workers, home).running)
    for number, priority in enumerate(("low", "high"), 1):
        headers = {"Snakeline-Priority": priority}
        calls.append(
            background(respond, running, False, priority, headers, previous_response_id=id_)
        )
        running.until_pool(waiting=number)
    body, brief = {"previous_response_id": id_}, {"Snakeline-Timeout": "20ms"}
    assert running.http.post("/v1/responses", json=body, headers=brief).status_code == 504
    assert running.http.get(f"/v1/responses/{id_}").json()["worker"] == home
    gates.open("go")
    assert {each.result()[1] for each in calls} == {home}
    assert [call.target.partition("?")[2] for call in named(workers, home).posts[-2:]] == [
        "high",
        "low",
    ]


def test_a_worker_that_is_down_or_gone_is_not_waited_for(snakeline, keepers, background, tmp_path):
    workers, file = keepers(2), tmp_path / "snakeline.toml"

    def list_only(listed):
        file.write_text(f"[pools.p]\nslots = 1\nproxy = {json.dumps([w.url for w in listed])}\n")

    list_only(workers)
    running = snakeline("up", file)
    id_, home = respond(running)
    body, calls = {"previous_response_id": id_}, []
    for number in range(2):
        calls.append(background(running.http.post, "/v1/responses?gate=never", json=body))
        running.until_pool(running=1, waiting=number)
    until(lambda: named(workers, home).running)
    named(workers, home).close()
    assert [each.result().status_code for each in calls] == [502, 503]
    for answer in (calls[1].result(), running.http.get(f"/v1/responses/{id_}")):
        assert answer.json()["code"] == "state_out_of_reach" and home in answer.json()["detail"]

    list_only([each for each in workers if each.name != home])
    running.process.send_signal(signal.SIGHUP)
    until(lambda: home not in running.workers())
    answer = running.http.post("/v1/responses", json=body)
    assert (answer.status_code, answer.json()["code"]) == (404, "state_lost")
    next(each for each in workers if each.name != home).kept.add(id_)  # As if they shared a store.
    assert running.http.post("/v1/responses", json=body).status_code == 200


@pytest.mark.parametrize("pools", [1, 2])
def test_state_is_followed_among_models(snakeline, keepers, tmp_path, pools):
    workers, file = [*keepers(2, model="a"), *keepers(2, model="b")], tmp_path / "snakeline.toml"
    urls = [each.url for each in workers]
    tables = [urls] if pools == 1 else [urls[:2], urls[2:]]
    file.write_text(
        "".join(
            f'[pools.p{n}]\nroute = "/"\nproxy = {json.dumps(each)}\n'
            for n, each in enumerate(tables)
        )
    )
    running = snakeline("up", file)
    until(
        lambda: (
            {w["state"] for pool in running.status()["pools"] for w in pool["workers"]} == {"ready"}
        )
    )
    for model, other in ("ab", "ba", "ba"):
        id_, home = respond(running, model=model)
        assert running.http.get(f"/v1/responses/{id_}").json()["worker"] == home
        assert respond(running, model=model, previous_response_id=id_)[1] == home
        mixed = running.http.post(
            "/v1/responses", json={"model": other, "previous_response_id": id_}
        )
        assert mixed.status_code == 404
        assert named(workers, mixed.headers["Snakeline-Worker"]).models == [other]
    assert running.http.get("/v1/responses/resp_never").status_code == 404


def test_a_search_keeps_to_its_model_and_shows_no_other_pool_a_key(
    snakeline, keepers, worker, tmp_path
):
    (a,), (b,), file = keepers(model="a"), keepers(model="b"), tmp_path / "snakeline.toml"
    pools = {"a": (a, "/"), "b": (b, "/b"), "app": (worker, "/")}
    file.write_text(
        "".join(
            f'[pools.{name}]\nroute = "{route}"\nproxy = ["{each.url}"]\n'
            for name, (each, route) in pools.items()
        )
    )
    running = snakeline("up", file)
    for name, (each, _) in pools.items():
        until(lambda: running.workers(name)[each.name]["state"] == "ready")  # noqa: B023
    b.kept.add("resp_old")
    keys = {"Authorization": "Bearer of-a", "Cookie": "of=a"}
    body = {"model": "a", "previous_response_id": "resp_old"}
    assert running.http.post("/v1/responses", json=body, headers=keys).status_code == 404
    assert not b.calls
    assert running.http.get("/v1/responses/resp_none", headers=keys).status_code == 404
    assert [(each.header("Authorization"), each.header("Cookie")) for each in b.calls] == [
        (None, None)
    ]
    assert {each.header("Authorization") for each in a.calls} == {"Bearer of-a"}
    assert running.http.get("/v1/responses/resp_old").json()["worker"] == b.name
    assert not worker.calls


def test_a_page_for_any_path_is_no_stored_response(proxy, keepers, worker):
    page = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 0\r\n\r\n"
    worker.script = lambda call: call.sock.sendall(page)
    running = proxy([worker, *keepers()])
    answer = running.http.get("/v1/responses/resp_none")
    assert answer.status_code == 404 and len(worker.calls) == 1


def test_the_ids_used_longest_ago_are_forgotten(monkeypatch):
    monkeypatch.setattr(holders, "MOST_IDS", 2)
    known, worker = holders.Holders("pool"), LiveWorker("w", None, Slots(1, ""))
    known.note("session", "rare", worker)
    for id_ in "abac":
        known.note("response", id_, worker)
    assert [known.find("response", id_) for id_ in "abc"] == ["w", None, "w"]
    assert known.find("session", "rare") == "w"


@pytest.mark.parametrize("rest", ["render", "../chat/completions", "%2e%2e%2fcompletions/cancel"])
def test_no_other_route_passes_for_one_that_takes_no_slot(rest):
    assert route_at(b"POST", f"/v1/responses/{rest}".encode()) is None
