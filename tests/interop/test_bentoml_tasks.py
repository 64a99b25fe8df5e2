"""`@bentoml.task` on real BentoML, with its own clients. The workers' records are the judge."""

import asyncio
import os
import signal
import stat
from collections import Counter

import pytest

from snakeline.jobs.queue import WINDOW
from tests.support.running import ANY_PORTS, client, command, until
from tests.support.tenants import key, tenant


class Service:
    def __init__(self, running, directory, route="/work"):
        self.running, self._directory, self._route = running, directory, route

    def submit(self, gate, **headers):
        answer = self.running.http.post(
            f"{self._route}/submit", json={"gate": gate}, headers=headers
        )
        return answer.raise_for_status().json()["task_id"]

    def ask(self, verb, id_, method="GET"):
        return self.running.http.request(method, f"{self._route}/{verb}", params={"task_id": id_})

    def outcome(self, id_):
        until(lambda: self.ask("status", id_).json()["status"] != "in_progress")
        return self.ask("status", id_).json()["status"], self.ask("get", id_).text

    def notes(self):
        runs = self._directory / "runs.txt"
        return [line.split() for line in runs.read_text().splitlines()] if runs.exists() else []

    def begun(self):
        return [gate for event, gate, _ in self.notes() if event == "began"]

    def pid_of(self, gate):
        return until(lambda: next((int(pid) for _, g, pid in self.notes() if g == gate), None))

    def open(self, *gates):
        for gate in gates:
            (self._directory / gate).touch()


@pytest.fixture
def bentoml(bentoml_env, monkeypatch):
    for name, value in bentoml_env.items():
        monkeypatch.setenv(name, value)
    import bentoml

    # In 1.4.40 `submit` ends by clearing this, which the client lacks, whatever the server.
    monkeypatch.setattr(bentoml.SyncHTTPClient, "_opened_files", [], raising=False)
    return bentoml


def ended(task):
    until(lambda: task.get_status().value != "in_progress")
    return task


def test_tasks_go_only_to_free_workers_and_are_found_through_any_connection(
    snakeline, services, bentoml_env, bentoml, background
):
    running = snakeline("serve", "tasks:Three", cwd=services, env=bentoml_env)
    service, gates = Service(running, services), [f"even{n}" for n in range(9)]
    with bentoml.SyncHTTPClient(running.url) as sdk:
        tasks = [sdk.work.submit(gate=gate) for gate in gates]
        for number, gate in enumerate(gates):
            service.pid_of(gates[min(number + 2, 8)])
            service.open(gate)
        assert [ended(task).get() for task in tasks] == gates
    assert list(Counter(map(service.pid_of, gates)).values()) == [3, 3, 3]
    for task, gate in zip(tasks, gates, strict=True):
        with client(running.url) as afresh:
            assert afresh.get("/work/get", params={"task_id": task.id}).text == gate
    assert running.story(tasks[-1].id)

    # Two long tasks keep their workers, so the third runs all the rest.
    long = [service.submit(gate) for gate in ("long1", "long2", "short")]
    free = service.pid_of("short")
    quick = [service.submit(f"quick{n}") for n in range(5)]
    call = background(running.http.post, "/plain", json={"gate": "quick-call"})
    until(lambda: running.pool()["waiting"] == 1)
    service.open("short")
    assert call.result().text == "quick-call"
    assert {service.outcome(each)[0] for each in quick} == {"completed"}
    assert {int(pid) for _, gate, pid in service.notes() if gate.startswith("quick")} == {free}
    assert service.begun()[12] == "quick-call"
    assert service.ask("get", long[0]).status_code == 400
    for pid in {pid for *_, pid in service.notes()}:
        events = [event for event, _, each in service.notes() if each == pid]
        assert set(events[::2]) == {"began"} and set(events[1::2]) == {"ended"}

    os.kill(service.pid_of("long1"), signal.SIGKILL)
    running.said(f"task {long[0]} of work has failed")
    service.open("long2")
    status, result = service.outcome(long[0])
    assert status == "failed" and "was lost" in result
    assert service.outcome(long[1]) == ("completed", "long2")
    assert service.begun().count("long1") == 1


def test_each_kind_of_task_with_keys_and_limits(snakeline, services, bentoml_env, bentoml):
    keys = ("--tenant-key", "a=key-a", "--tenant-key", "b=key-b", "--tenant-key", "c:low=key-c")
    limits = ("--queue-limit", 5, "--queue-timeout", "50ms")
    running = snakeline("serve", "tasks:Kinds", *keys, *limits, cwd=services, env=bentoml_env)
    service, http = Service(running, services, "/model/work"), running.http
    http.headers["X-API-Key"] = "key-a"

    first = service.submit("first")
    service.pid_of("first")
    low, *_, dropped = [
        service.submit(f"quick-{gate}", **{"X-API-Key": f"key-{gate[0]}"})
        for gate in ("c1", "a1", "a2", "b1", "a3")
    ]
    refusal = http.post("/model/work/submit", json={"gate": "quick"})
    assert refusal.status_code == 429 and "--queue-limit" in refusal.text
    assert service.ask("cancel", dropped, "PUT").status_code == 200
    assert service.ask("cancel", first, "PUT").status_code == 400
    assert service.ask("retry", first, "POST").status_code == 400
    assert service.ask("status", "absent").status_code == 404
    assert http.post("/model/work/submit", json={}, headers={"X-Banned": "1"}).status_code == 403
    assert http.post("/model/work", json={"gate": "quick"}).status_code == 503  # Tasks wait on.
    service.open("first")
    assert service.outcome(low) == ("completed", "quick-c1")
    assert service.outcome(dropped)[0] == "canceled"
    assert service.begun() == ["first", "quick-a1", "quick-b1", "quick-a2", "quick-c1"]
    # Its one task counts, and neither its submission nor the questions about it do.
    assert until(lambda: running.admin.get("/usage").json()["tenants"]["b"]["requests"]) == 1
    for order in ({"secret": "guess", "id": low, "api": "work", "batch": ""}, [], {"secret": 1}):
        assert http.post("/.snakeline/task", json=order).status_code == 404

    with bentoml.SyncHTTPClient(running.url, token="key-c", server_ready_timeout=0) as sdk:
        who = ended(sdk.who.submit(gate="quick"))
        assert who.get() == ["c", "low", "ada", who.id]
        again = service.ask("retry", who.id, "POST").json()["task_id"]
        assert service.outcome(again) == ("completed", f'["a", null, "ada", "{again}"]')

        (upload := services / "quiet.txt").write_text("hello" * 500_000)
        assert service.outcome(sdk.shout.submit(file=upload).id)[1] == "HELLO" * 500_000

        failed = ended(sdk.fails_once.submit())
        assert failed.get_status().value == "failed"
        assert ended(failed.retry()).get() == "mended"

        service.submit("second")
        service.pid_of("second")
        items = [sdk.batch.submit(items=[n]) for n in range(5)]
        service.open("second")
        assert [ended(each).get() for each in items] == [[4]] * 4 + [[1]]

    async def with_the_async_client():
        async with bentoml.AsyncHTTPClient(
            running.url, token="key-b", server_ready_timeout=0
        ) as sdk:
            task = await sdk.work.submit(gate="quick-async")
            await asyncio.to_thread(service.outcome, task.id)
            return await task.get()

    assert asyncio.run(with_the_async_client()) == "quick-async"


def test_an_overdue_task_fails_and_those_that_wait_outlast_their_worker(
    snakeline, services, bentoml_env, background
):
    running = snakeline("serve", "tasks:One", "--work-timeout", "1s", cwd=services, env=bentoml_env)
    service = Service(running, services)
    overdue, _ = map(service.submit, ("overdue", "quick"))
    running.said(f"task {overdue} of work has failed")
    service.open("overdue")  # Its result comes too late.
    assert service.pid_of("quick") != service.pid_of("overdue")
    status, result = service.outcome(overdue)
    assert status == "failed" and "--work-timeout" in result
    assert service.begun() == ["overdue", "quick"]

    # The old version's failure is not held against the new one that hands it out.
    restart = background(running.command, "restart")
    running.said("draining and stopping worker-0")
    until(lambda: "worker-0" not in running.workers())
    while not restart.done():
        assert "--work-timeout" in service.ask("get", overdue).text
    assert restart.result().returncode == 0, restart.result().stderr


def test_tasks_outlast_a_reload_and_are_drained_at_shutdown(snakeline, services, bentoml_env):
    (file := services / "snakeline.toml").write_text('[pools.default]\nserve = "tasks:Front"\n')
    running = snakeline("up", file, cwd=services, env=bentoml_env)
    service = Service(running, services)
    inner = [running.http.post("/hand_on", json={"gate": g}).text for g in ("inner", "quick-inner")]
    assert service.ask("status", inner[0]).status_code == 404  # It is not this service's.
    done, held, waiting = map(service.submit, ("quick-done", "held", "quick-waiting"))
    old = {service.pid_of("held"), service.pid_of("inner")}

    file.write_text(file.read_text() + 'env = {VERSION = "2"}\n')
    running.process.send_signal(signal.SIGHUP)
    assert not old & {service.pid_of("quick-waiting"), service.pid_of("quick-inner")}
    service.open("held")
    running.said("worker-0 has finished its work")
    assert [service.outcome(each)[0] for each in (done, held, waiting)] == ["completed"] * 3
    assert running.workers("default.One")["One-0"]["state"] == "ready"  # It is let finish.
    service.open("inner")

    for gate in ("last", "quick-after"):
        service.submit(gate)
    running.process.terminate()
    running.said("draining")
    service.open("last")
    assert running.wait() == 0
    assert set(Counter(gate for _, gate, _ in service.notes()).values()) == {2}
    assert "quick-after" in service.begun()


def test_a_store_of_the_users_outlasts_snakeline_and_tasks_scale_the_pool(
    snakeline, services, bentoml_env
):
    env = bentoml_env | {"BENTOML_RESULT_STORE": "kept.db"}
    service = Service(snakeline("serve", "tasks:One", cwd=services, env=env), services)
    done, cut, *waiting = map(service.submit, ("quick-done", "cut", "wide1", "wide2"))
    pid = service.pid_of("cut")
    service.running.process.kill()
    os.kill(pid, signal.SIGKILL)
    service.running.wait()
    assert {stat.S_IMODE(each.stat().st_mode) for each in services.glob("kept.db*")} == {0o600}

    flags = ("--min-workers", 0, "--max-workers", 2)
    service.running = snakeline("serve", "tasks:One", *flags, cwd=services, env=env)
    assert service.pid_of("wide1") != service.pid_of("wide2")
    service.open("wide1", "wide2")
    outcomes = [service.outcome(each)[0] for each in (done, cut, *waiting)]
    assert outcomes == ["completed", "failed", "completed", "completed"]
    assert service.begun().count("cut") == 1


def test_waiting_tasks_count_as_work_beside_any_number_of_jobs(with_jobs, services, bentoml_env):
    jobs = with_jobs("serve", "tasks:One", "--jobs", cwd=services, env=bentoml_env)
    service = Service(jobs.running, services)
    *_, last = map(service.submit, ("held", "quick1", "quick2", "quick3"))
    service.pid_of("held")
    assert jobs.running.metric("work") == 4 and jobs.running.metric("longest_wait_seconds") > 0
    for _ in range(WINDOW + 10):  # Only a window of them have tickets.
        jobs.run()
    assert jobs.running.metric("work") == 4 + WINDOW + 10
    jobs.post("purge-queue").raise_for_status()
    service.ask("cancel", last, "PUT").raise_for_status()
    assert jobs.running.metric("work") == 3
    service.open("held")


def test_a_file_that_is_no_store_is_refused_and_left_alone(services, bentoml_env):
    before = (services / "settings.json").stat()
    env = bentoml_env | {"BENTOML_RESULT_STORE": "settings.json"}
    result = command("serve", *ANY_PORTS, "tasks:One", cwd=services, env=env)
    assert result.returncode == 1 and "not a SQLite file; set BENTOML_RESULT_STORE" in result.stderr
    assert (services / "settings.json").stat().st_ctime_ns == before.st_ctime_ns


def test_a_tenants_limits_hold_for_its_tasks(snakeline, services, bentoml_env):
    text = tenant("a", max_running=1, max_waiting=1) + tenant("b")
    (file := services / "limits.toml").write_text(f'{text}[pools.p]\nserve = "tasks:Three"\n')
    service = Service(snakeline("up", file, env=bentoml_env), services)
    ids = [service.submit(f"limited{n}", **key(name)) for n, name in enumerate("aab")]
    service.pid_of("limited2")
    refused = service.running.http.post("/work/submit", json={"gate": "x"}, headers=key("a"))
    assert refused.status_code == 429 and "limited1" not in service.begun()
    service.open("limited0", "limited1", "limited2")
    service.running.http.headers.update(key("a"))
    assert service.outcome(ids[1])[0] == "completed"
