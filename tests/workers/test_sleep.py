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
        until(lambda: directly.get("/load").json()["server_load"])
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


def test_vllms_weights_are_reloaded_on_all_during_a_deep_sleep(proxy, llm):
    workers = [llm() for _ in range(3)]
    running = proxy(workers, *NEVER)
    for target in ("/sleep?level=2", "/wake_up?tags=weights", "/collective_rpc", "/wake_up"):
        running.http.post(target, json={"method": "reload_weights"}).raise_for_status()
    assert [each.count("/collective_rpc") for each in workers] == [1] * 3
    assert states(running) == ["ready"] * 3


@pytest.mark.parametrize("away", ["/sleep", "/pause"])
def test_what_runs_no_model_is_answered_while_all_are_away(proxy, llm, away):
    workers = [llm(), llm()]
    running = proxy(workers, *NEVER)
    running.http.post(away).raise_for_status()
    for path in ("/health", "/metrics", "/version", "/load", "/get_world_size"):
        assert running.http.get(path).status_code == 200
    for path in ("/tokenize", "/init_weight_transfer_engine"):
        assert running.http.post(path, json={"model": "base"}).status_code == 200
        assert sum(each.count(path) for each in workers) == 1


def test_a_sleeping_model_counts_tokens_while_another_serves(proxy, llm):
    sleeper = llm(model="sleepy")
    running = proxy([sleeper, llm()], *OFTEN)
    sleeper.is_asleep = True
    running.until_state(sleeper.name, "asleep")
    assert running.http.post("/tokenize", json={"model": "sleepy"}).json() == {"tokens": []}


def test_sglang_without_its_memory_is_managed_but_spared_a_callers_probe(proxy, llm):
    running = proxy(llm("sglang"), *NEVER)
    running.http.post("/release_memory_occupation", json={}).raise_for_status()
    assert running.http.post("/init_weights_update_group", json={}).status_code == 200
    assert running.http.get("/health").headers["Snakeline-Error"] == "no_worker"
