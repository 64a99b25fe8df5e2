"""`snakeline serve`, on real BentoML."""

import re
from collections import Counter

import psutil
import pytest

from tests.support.running import ANY_PORTS, command, until


@pytest.fixture
def serve(snakeline, services, bentoml_env):
    return lambda name, *flags: snakeline(
        "serve", f"kinds:{name}", *flags, cwd=services, env=bentoml_env
    )


def test_index_hooks_threads_uploads_streams_and_metrics(serve, services):
    running = serve("Hooks")
    http = running.http
    running.said("2 workers with 3 slots each, from threads=3 in Hooks")
    reports = [http.post("/who", json={}).json() for _ in range(6)]
    assert Counter(report.pop("index") for report in reports) == {1: 3, 2: 3}
    assert reports[0] == {"gpus": None, "greeting": "hello", "caller": "127.0.0.1"}
    assert http.post("/size", files={"file": ("a.bin", bytes(3_000_000))}).json() == 3_000_000
    with http.stream("POST", "/words", json={}) as answer:
        lines = answer.iter_lines()
        assert next(lines) == "first"
        (services / "go").touch()
        assert list(lines) == ["second"]

    counted = r'bentoml_service_request_total\{endpoint="/who",http_response_code="200".*\} (\S+)'
    until(lambda: re.findall(counted, http.get("/metrics").text) == ["6.0"])  # Of both workers.
    assert "/who" in http.get("/docs.json").json()["paths"]

    running.process.terminate()
    assert running.wait() == 0
    first, *rest = (services / "notes.txt").read_text().splitlines()
    assert first == "deployment"
    assert sorted(rest) == ["shutdown 1", "shutdown 2", "startup 1", "startup 2"]


def test_flags_override_the_file_and_a_pinned_gpu_is_the_first(serve):
    running = serve("Hooks", "-n", 3, "--slots", 1, "--gpus", "5,6,7")
    reports = [running.http.post("/who", json={}).json() for _ in range(3)]
    assert sorted((each["gpus"], each["index"]) for each in reports) == [(n, 1) for n in "567"]
    assert {worker["slots"] for worker in running.workers().values()} == {1}


def test_threads_does_not_throttle_an_async_api(serve, background):
    running = serve("Async")
    calls = [background(running.http.post, "/meet", json={}) for _ in range(6)]
    assert sorted(call.result().json() for call in calls) == list(range(6))


def test_calls_beyond_max_concurrency_wait_instead_of_getting_429(serve, background):
    running = serve("Capped")
    calls = [background(running.http.post, "/model/nap", json={}) for _ in range(40)]
    assert {call.result().text for call in calls} == {"rested"}
    assert running.http.get("/model/readyz").status_code == 200
    assert sum(worker["requests"] for worker in running.workers().values()) == 40


def test_a_dependency_gets_its_own_workers_and_queue(serve, services):
    running = serve("Outer", "--api-key", "k")
    pairs = [running.http.post("/pids", json={}, headers={"X-API-Key": "k"}) for _ in range(6)]
    inner = {worker["pid"]: 3 for worker in running.workers("default.Inner").values()}
    assert len(inner) == 2 and Counter(pair.json()[1] for pair in pairs) == inner
    assert (services / "notes.txt").read_text() == "inner deployment\n"
    assert running.command("scale", 1).stdout == "pool default is scaling to 1\n"
    for name in running.workers("default.Inner"):
        running.command("drain", name)
    assert running.http.get("/readyz", headers={"X-API-Key": "k"}).status_code == 200
    running.process.terminate()
    assert running.wait() == 0
    assert not any(map(psutil.pid_exists, inner))


def test_a_service_behind_a_module_that_does_not_mention_bentoml_serves_bentomls_own_client(
    snakeline, services, bentoml_env, monkeypatch
):
    (services / "front.py").write_text("from kinds import Hooks\n")
    running = snakeline("serve", "front:Hooks", cwd=services, env=bentoml_env)
    assert {running.http.post("/who", json={}).json()["index"] for _ in range(2)} == {1, 2}

    for name, value in bentoml_env.items():
        monkeypatch.setenv(name, value)
    import bentoml

    with bentoml.SyncHTTPClient(running.url) as client:
        assert {client.who()["index"] for _ in range(2)} == {1, 2}


def test_a_plain_function_is_served_from_a_module_that_mentions_bentoml(
    snakeline, services, bentoml_env
):
    (services / "ported.py").write_text("# Once a bentoml service.\ndouble = lambda x: 2 * x\n")
    running = snakeline("serve", "ported:double", cwd=services, env=bentoml_env)
    assert running.http.post("/predict", json={"x": 2}).json() == 4


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("kinds:Plain", "Plain has nothing to serve"),
        ("kinds:Absent", "has no attribute 'Absent'"),
        ("absent:Model", "No module named 'absent'"),
        ("kinds:Unloadable", "the weights are missing"),
        ("broken:Model", 'broken.py", line 1'),
    ],
)
def test_what_cannot_be_served_is_refused_at_start_up(services, bentoml_env, target, words):
    (services / "broken.py").write_text("import a_module_that_is_not_installed\n")
    result = command("serve", *ANY_PORTS, target, cwd=services, env=bentoml_env)
    assert result.returncode == 1 and words in result.stderr
