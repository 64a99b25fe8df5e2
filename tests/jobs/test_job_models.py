"""Jobs name a model, and find a warm worker, as requests do."""

import sys

import pytest

from tests.support.jobs import Jobs
from tests.support.repository import RepositoryStandIn
from tests.support.running import ANY_PORTS, command, until

# The real command, with shorter waits and with tickets for fewer jobs.
HASTY = (
    sys.executable,
    "-c",
    "from snakeline.core.placement import wishes; wishes.FIRST_BACKOFF = 0.1\n"
    "from snakeline.jobs import queue; queue.WINDOW, queue.REVIEW_INTERVAL = 4, 0.02\n"
    "from snakeline.cli import main; main()",
)
COMPLETIONS = "--jobs", "--job-route", "/v1/completions"

SCALERS = """
import snakeline

class Scalers:
    def list_models(self):
        return ["by/2", "by/3"]

    def load_model(self, name):
        return int(name[3:])

    def __call__(self, number: int, model: str = "") -> list:
        return [number * snakeline.context.model, model]
"""


@pytest.fixture
def servers(gates):
    made = [RepositoryStandIn(gates, {f"m{number}" for number in range(20)}) for _ in range(2)]
    yield made
    for each in made:
        each.close()


def submit(jobs, given, headers):
    return jobs.post("run", headers, json={"input": given}).raise_for_status().json()["id"]


def test_a_python_class_gets_the_model_that_a_job_names(with_jobs, tmp_path):
    (tmp_path / "app.py").write_text(SCALERS)
    flags = "--jobs", "--models-per-worker", 1, "--alias", "thrice=by/3"
    jobs = with_jobs("serve", "app:Scalers", *flags, cwd=tmp_path)
    ids = [
        submit(jobs, {"number": 5}, {"Snakeline-Model": "by/2"}),
        submit(jobs, {"number": 5, "model": "by/2"}, {"mm-model-id": "thrice"}),
        jobs.run({"number": 5, "model": "thrice"}),
    ]
    outputs = [jobs.until(each).get("output") for each in ids]
    assert outputs == [[10, ""], [15, "by/2"], [15, "thrice"]]
    assert "422" in jobs.until(jobs.run({"number": 5}))["error"]


def test_jobs_before_a_repository(with_jobs, servers, gates):
    worker = servers[0]
    sizes = "--model-memory", "1GiB", "--model-size", "512MiB", "--model-size", "m19=2GiB"
    flags = *COMPLETIONS, *sizes, "--loads-per-worker", 2, "--slots", 1, "--alias", "best=m0"
    jobs = with_jobs("proxy", *flags, worker.url, program=HASTY)
    running = jobs.running
    running.until_state(worker.name, "ready")

    def run(model):
        return jobs.run({"model": model})

    def check(job, model):
        ended = jobs.until(job)
        assert (ended.get("output", {}).get("model"), ended["attempts"]) == (model, 1), ended

    # What can never run fails in a request's words, and a bad name is not accepted.
    worker.broken = {"m18"}
    for model in ("nothing", "m19", "m18"):
        ended = jobs.until(run(model))
        refusal = running.http.post("/v1/completions", json={"model": model}).json()["detail"]
        assert ended["error"].split("; next try")[0] == refusal.split("; next try")[0]
        assert (ended["status"], ended["attempts"]) == ("FAILED", 0)
    assert worker.loads.count("m18") >= 3
    refused = jobs.post("run", json={"input": {"model": "a/../b"}})
    assert refused.headers["Snakeline-Error"] == "unknown_model"

    # A load that fails once, and a model that the worker has lost, cost no attempt.
    worker.broken, worker.gated = {"m1"}, {"m1"}
    job = run("m1")
    until(lambda: "m1" in worker.loads)
    worker.gated, worker.broken = set(), OnlyOnce("m1")
    gates.open("load:m1")
    check(job, "m1")
    del worker.states["m1"]
    check(job := run("m1"), "m1")
    assert worker.loads.count("m1") == 3
    assert running.story(job)["model"] == "m1"
    until(lambda: [each for each in running.stdout if job in each and "model=m1" in each])

    # The jobs of a model that is slow to load keep no others out, and follow their alias.
    worker.gated = {"m0"}
    stuck = [run("best") for _ in range(10)]
    until(lambda: "m0" in worker.loads)
    check(run("m2"), "m2")
    running.command("models", "alias", "best", "m2")
    for job in stuck:
        check(job, "m2")
    gates.open("load:m0", "unload:m0")

    # A backlog loads each model once, and a request's load does not wait behind them all.
    worker.gated, names = {"m3", "m4"}, [f"m{number}" for number in range(3, 13)]
    before = len(worker.loads)
    backlog = [(run(name), name) for _ in range(6) for name in names]
    assert running.admin.get("/models").json()["pools"][0]["waiting_loads"] <= 2
    gates.open(*(f"{verb}:{name}" for verb in ("load", "unload") for name in names))
    for job, name in backlog:
        check(job, name)
    assert sorted(worker.loads[before:]) == sorted(names)


class OnlyOnce:
    def __init__(self, name):
        self._left = [name]

    def __contains__(self, name):
        return name in self._left and bool(self._left.pop())


def test_a_model_that_finds_no_room_gives_way_to_one_that_fits(proxy, servers, tmp_path):
    """The route names the model here, unless a header does."""
    flags = "--jobs", "--job-route", "/v2/models/m1/infer", "--job-store", tmp_path / "jobs.db"
    sizes = "--model-memory", "1GiB", "--model-size", "m9=1GiB", "--pin", "m0"
    jobs = Jobs(proxy(servers[0], *flags, *sizes, "--swap-after", "50ms", program=HASTY))
    until(lambda: servers[0].states.get("m0") == "READY")
    large = [submit(jobs, {}, {"Snakeline-Model": "m9"}) for _ in range(6)]
    ids = jobs.run({"model": "m3"}), submit(jobs, {}, {"Snakeline-Model": "m2"})
    assert [jobs.until(each)["output"]["model"] for each in ids] == ["m1", "m2"]
    assert jobs.counts()["inQueue"] == len(large)
    jobs.running.command("models", "unpin", "m0")
    assert {jobs.until(each)["output"]["model"] for each in large} == {"m9"}


def test_a_group_runs_the_jobs_that_were_moved_from_a_file(
    snakeline, group, valkey, servers, tmp_path
):
    flags = *COMPLETIONS, "--models-per-worker", 2, "--slots", 1
    names, path = ["m1", "m2", "m3"] * 3, tmp_path / "jobs.db"
    alone = snakeline("proxy", *flags, "--job-store", path, f"unix:{tmp_path}/nobody")
    ids = [
        submit(Jobs(alone), {"model": "m0"}, {"Snakeline-Model": name, "Snakeline-Key": "k"})
        for name in names
    ]
    alone.close()
    command("move-jobs", path, "--state", valkey.url).check_returncode()
    assert valkey.ask("HGET", f"snakeline:{{default}}:jobs:job:{ids[0]}", "affinity")

    first, second = map(Jobs, group(2, servers, *flags))
    ids += [each.run({"model": "m4"}) for each in (first, second)]
    assert [second.until(each)["output"]["model"] for each in ids] == [*names, "m4", "m4"]


def test_a_key_or_a_prompt_keeps_jobs_on_one_worker(with_jobs, stand_ins):
    workers = stand_ins(3)
    flags = "--jobs", "--job-route", "/work", "--affinity", "prefix", "--slots", 1
    jobs = with_jobs("proxy", *flags, *(each.url for each in workers))
    for worker in workers:
        jobs.running.until_state(worker.name, "ready")

    def used(given, headers):
        return {jobs.until(submit(jobs, given, headers))["workerId"] for _ in range(3)}

    assert len(used({}, {})) == 3
    assert len(used({}, {"Snakeline-Key": "k"})) == len(used({"prompt": "ab" * 2000}, {})) == 1


def test_workers_that_pull_cannot_be_given_models():
    refused = command("proxy", *ANY_PORTS, "--pull", "--models-per-worker", 1)
    assert refused.returncode == 1 and "no repository API" in refused.stderr
