"""LLM servers that someone other than placement has put to sleep, or paused."""

import pytest

from tests.support.llm_standin import COMMAND, ROOT
from tests.support.rack import chat
from tests.support.running import client, until

OFTEN = "--health-interval", "30ms"
NEVER = "--health-interval", "10m"


def states(running):
    return [each["state"] for each in running.workers().values()]


@pytest.mark.parametrize(
    ("kind", "flag", "state"),
    [
        ("vllm", "is_asleep", "asleep"),
        ("vllm", "is_paused", "paused"),
        ("sglang", "is_paused", "paused"),
    ],
)
def test_it_gets_no_request_until_it_is_back(proxy, llm, kind, flag, state):
    away, other = llm(kind), llm(kind)
    running = proxy([away, other], *OFTEN, "--affinity", "off")
    setattr(away, flag, True)
    running.until_state(away.name, state)
    assert "and waits to be" in running.workers()[away.name]["trouble"]
    assert {chat(running, "base").json()["worker"] for _ in range(4)} == {other.name}
    setattr(away, flag, False)
    running.until_state(away.name, "ready")
    assert away.name in {chat(running, "base").json()["worker"] for _ in range(2)}
    assert running.pool()["warnings"] == []


def test_one_that_is_found_asleep_is_never_in_service(snakeline, llm):
    worker = llm()
    worker.is_asleep = True
    running = snakeline("proxy", *NEVER, worker.url)
    assert until(lambda: set(states(running)) - {"starting"}) == {"asleep"}


def test_a_sick_sglang_is_not_taken_for_paused(proxy, llm):
    worker = llm("sglang")
    running = proxy(worker, *OFTEN)
    worker.failures["/health"] = 503, {}
    running.until_state(worker.name, "down")
    worker.failures["/ready"], probes = (503, {}), worker.count("/health")
    until(lambda: worker.count("/health") > probes + 2)
    assert states(running) == ["down"]


@pytest.mark.parametrize(
    ("kind", "away", "back"),
    [
        ("vllm", "/sleep?level=1", "/wake_up"),
        ("vllm", "/pause", "/resume"),
        ("sglang", "/release_memory_occupation", "/resume_memory_occupation"),
        ("sglang", "/pause_generation", "/continue_generation"),
    ],
)
def test_calls_through_the_front_reach_all_and_hold_at_once(
    proxy, llm, background, kind, away, back
):
    running = proxy([llm(kind), llm(kind)], *NEVER)
    running.http.post(away, json={}).raise_for_status()
    assert "ready" not in states(running)
    waiting = background(chat, running, "base")
    running.until_pool(waiting=1)
    running.http.post(back, json={}).raise_for_status()
    assert states(running) == ["ready"] * 2 and waiting.result().status_code == 200


def test_it_is_blocked_while_it_falls_asleep_and_until_all_of_it_wakes(
    proxy, llm, gates, background
):
    worker = llm()
    running = proxy(worker, *OFTEN)
    sleeping = background(running.http.post, "/sleep?gate=asleep")
    until(lambda: worker.count("/sleep"))
    asked = worker.count("/is_sleeping")
    until(lambda: worker.count("/is_sleeping") > asked + 1)
    assert states(running) == ["asleep"]
    gates.open("asleep")
    assert sleeping.result().status_code == 200
    running.http.post("/wake_up?tags=weights").raise_for_status()
    assert states(running) == ["asleep"]
    assert running.http.get("/is_sleeping").json() == {"is_sleeping": True}


def test_sglang_is_not_made_to_compute_without_its_memory(proxy, llm):
    worker = llm("sglang")
    running = proxy(worker, *OFTEN)
    running.http.post("/release_memory_occupation", json={}).raise_for_status()
    running.http.post("/resume_memory_occupation", json={"tags": ["weights"]}).raise_for_status()
    asked = worker.count("/ready")
    until(lambda: worker.count("/ready") > asked + 1)
    probes = worker.count("/health")
    until(lambda: worker.count("/ready") > asked + 4)
    assert states(running) == ["asleep"] and worker.count("/health") == probes
    running.http.post("/resume_memory_occupation", json={"tags": ["kv_cache"]}).raise_for_status()
    assert states(running) == ["ready"]


def test_a_worker_that_refuses_to_sleep_serves_on(proxy, llm):
    refusing, other = llm(), llm()
    refusing.failures["/sleep"] = 500, {"error": "no sleep mode"}
    running = proxy([refusing, other], *NEVER)
    assert f"{refusing.name} (status 500 no sleep mode)" in running.http.post("/sleep").text
    assert states(running) == ["ready", "asleep"]


def test_it_is_not_restarted_for_what_hangs_on_it(snakeline, background):
    running = snakeline("run", *OFTEN, "--work-timeout", "1s", "--", *COMMAND, cwd=ROOT)
    (before,) = running.workers().values()
    with client(before["address"]) as directly:
        hanging = background(running.http.post, "/v1/completions?gate=never")
        running.until_pool(running=1)
        until(lambda: running.http.post("/sleep").is_success)
        assert hanging.result().status_code == 504
        directly.post("/wake_up").raise_for_status()
    running.until_state("worker-0", "ready")
    assert running.workers()["worker-0"]["pid"] == before["pid"]


def test_the_rest_of_a_group_hears_at_once(group, llm):
    first, second = group(2, [llm("sglang")], *NEVER)
    first.http.post("/release_memory_occupation", json={}).raise_for_status()
    until(lambda: states(second) == ["asleep"])
    second.said("has emptied its caches")
    second.http.post("/resume_memory_occupation", json={}).raise_for_status()
    until(lambda: states(first) == ["ready"])
