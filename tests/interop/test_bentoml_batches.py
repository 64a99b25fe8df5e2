"""A real BentoML service's threads and batch sizes are its capacity, for each of its routes."""

import signal

import pytest

from tests.support.running import until


class Service:
    def __init__(self, running, directory, background):
        self.running, self._directory, self._background = running, directory, background
        self.open("open")

    def call(self, route, *gates):
        return self._background(self.running.http.post, route, json={"gates": gates or ["open"]})

    def hold(self, route, gate):
        """Make a call, and return once it is running."""
        call = self.call(route, gate)
        self.began(gate)
        return call

    def began(self, gate):
        until((self._directory / f"{gate}.began").exists)

    def open(self, *gates):
        for gate in gates:
            (self._directory / gate).touch()


@pytest.fixture
def serve(snakeline, services, bentoml_env, background):
    def start(name, *flags):
        running = snakeline("serve", f"batches:{name}", *flags, cwd=services, env=bentoml_env)
        running.said("snakeline: ready on")
        return Service(running, services, background)

    return start


def sizes(calls):
    return sorted(call.result().json()[0] for call in calls)


def test_short_calls_do_not_wait_behind_a_long_one_on_any_route(serve):
    service = serve("Pair")
    service.running.said("2 workers with 1 slot each, from threads=1 and max_batch_size=4 in Pair")
    for route in ("plain", "batch"):
        long = service.hold(f"/{route}", route)
        short = [service.call(each) for each in ("/plain", "/batch") * 4]
        assert {call.result().status_code for call in short} == {200}
        service.open(route)
        assert sizes([long]) == [1]


def test_what_waits_runs_in_full_batches_from_the_first_call_on(serve):
    service = serve("Lone")
    service.hold("/plain", "first")
    calls = [service.call("/batch") for _ in range(9)]
    service.running.until_pool(running=1, waiting=9)
    service.open("first")
    assert sizes(calls) == [1] + [4] * 8

    service.hold("/batch", "second")
    calls = [service.call("/batch"), service.call("/batch")]
    bad = service.call("/batch", {"not": "a string"})
    service.running.until_pool(running=1, waiting=3)
    service.open("second")
    assert (sizes(calls), bad.result().status_code) == ([2, 2], 400)

    assert service.call("/batch", *["open"] * 6).result().json() == [4] * 4 + [2] * 2


def test_calls_that_each_fill_a_batch_do_not_all_go_to_one_worker(serve):
    service = serve("Pair")
    service.hold("/plain", "a"), service.hold("/plain", "b")
    calls = [service.call("/batch", *["full"] * 4) for _ in range(4)]
    service.running.until_pool(waiting=4)
    service.open("a", "b")
    service.running.until_pool(waiting=0)
    service.open("full")
    workers = sorted(call.result().headers["Snakeline-Worker"] for call in calls)
    assert workers == ["worker-0"] * 2 + ["worker-1"] * 2


def test_each_route_of_a_mixed_service_has_its_own_room(serve):
    service = serve("Mixed")
    running = service.running
    service.hold("/model/batch", "a")
    service.hold("/model/v1/embed", "b")
    # Each route runs one batch at a time, though a thread is free.
    batched = [service.call(route) for route in ("/model/batch", "/model/v1/embed") * 3]
    running.until_pool(running=2, waiting=6)
    service.hold("/model/plain", "c")
    plain = service.call("/model/plain")
    running.until_pool(running=3, waiting=7)
    assert sizes([service.call("/model/awaited")]) == [1]
    service.open("a", "b")
    assert (sizes(batched), sizes([plain])) == ([3] * 6, [1])
    service.open("c")


def test_a_batch_stays_within_max_concurrency(serve):
    service = serve("Capped")
    service.hold("/plain", "first")
    calls = [service.call("/batch") for _ in range(3)]
    service.running.until_pool(waiting=3)
    calls += [service.call("/batch") for _ in range(3)]
    service.running.until_pool(waiting=6)
    service.open("first")
    assert sizes(calls) == [3] * 6


def test_under_slots_each_call_takes_one(serve):
    service = serve("Lone", "--slots", 3)
    service.hold("/batch", "first")
    calls = [service.call("/batch") for _ in range(3)]
    service.running.until_pool(running=3, waiting=1)
    service.open("first")
    assert {call.result().status_code for call in calls} == {200}


def test_a_dependency_gets_its_calls_in_batches(serve):
    service = serve("Front", "--slots", 8)
    service.hold("/through", "first")
    calls = [service.call("/through") for _ in range(4)]
    service.running.until_pool("default.Lone", running=1, waiting=4)
    service.open("first")
    assert sizes(calls) == [4] * 4


def test_jobs_run_in_batches(with_jobs, services, bentoml_env, background):
    flags = ("--jobs", "--job-route", "/batch")
    jobs = with_jobs("serve", "batches:Lone", *flags, cwd=services, env=bentoml_env)
    service = Service(jobs.running, services, background)
    service.hold("/plain", "first")
    submitted = [jobs.run({"gates": ["open"]}) for _ in range(4)]
    service.open("first")
    assert [jobs.until(job, "COMPLETED")["output"] for job in submitted] == [[4]] * 4


def test_each_call_of_a_batch_that_times_out_gets_its_504_and_the_slot_is_kept(serve):
    service = serve("Hasty")
    service.hold("/plain", "first")
    calls = [service.call("/batch", "late") for _ in range(3)]
    service.running.until_pool(waiting=3)
    service.open("first")
    assert {call.result().status_code for call in calls} == {504}
    following = service.call("/plain")
    service.running.until_pool(waiting=1)
    service.open("late")
    assert following.result().headers["Snakeline-Worker"] == "worker-0"


def test_calls_that_wait_through_a_reload_are_served_by_another_kind_of_service(
    snakeline, services, bentoml_env, background
):
    file = services / "snakeline.toml"
    file.write_text('[pools.default]\nserve = "batches:Mixed"\n')
    running = snakeline("up", file, cwd=services, env=bentoml_env)
    service = Service(running, services, background)
    first = service.hold("/model/batch", "first")
    waiting = service.call("/model/batch")
    running.until_pool(waiting=1)
    file.write_text('[pools.default]\nserve = "batches:Lone"\n')
    running.process.send_signal(signal.SIGHUP)
    assert waiting.result().headers["Snakeline-Worker"] == "worker-0-r2"
    service.open("first")
    assert sizes([first]) == [1]


def test_a_browsers_preflight_reaches_the_service(serve):
    asks = {"Origin": "http://localhost", "Access-Control-Request-Method": "GET"}
    answer = serve("Lone").running.http.options("/batch", headers=asks)
    assert answer.headers["Access-Control-Allow-Origin"] == "*"
