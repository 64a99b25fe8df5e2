"""A real BentoML worker that answers its own 504, and computes on."""

from tests.support.running import until


def test_the_slot_is_kept_until_the_work_has_ended(with_jobs, services, bentoml_env, background):
    flags = ("--slots", 1, "--jobs", "--job-route", "/as_a_job")
    jobs = with_jobs("serve", "slow:Slow", *flags, cwd=services, env=bentoml_env)
    running = jobs.running
    (services / "open").touch()

    def call(route, gate):
        return running.http.post(route, json={"gate": [gate] if route == "/batch" else gate})

    def time_out(route, gate, pool="default"):
        """On a busy machine, a call may time out before its work has begun."""
        began = (services / f"{gate}.began").exists
        while not began():
            answer = call(route, gate)
            until(lambda: began() or not running.pool(pool)["running"])
        return answer

    def see_that_the_next_call_waits(gate, route="/blocking", pool="default"):
        assert running.pool(pool)["running"] == 1
        following = background(call, route, "open")
        running.until_pool(pool, running=1, waiting=1)
        (services / gate).touch()
        following.result()
        until(lambda: call(route, "open").text == "open")

    for route in ("/blocking", "/in_a_thread", "/stream", "/batch"):
        answer = time_out(route, route[1:])
        assert (answer.status_code, answer.headers["Content-Type"]) == (504, "application/json")
        assert answer.json() == {"error": "Not able to process the request in 0.5 seconds"}
        see_that_the_next_call_waits(route[1:])

    with running.http.stream("POST", "/endless", json={"gate": "step"}):
        until((services / "step.began").exists)
    until(lambda: "caller_left" in str(running.stdout))
    see_that_the_next_call_waits("step")

    answer = time_out("/through", "inner", "default.Inner")
    assert answer.status_code in (500, 504)  # Either service's timeout may be first.
    running.said(r"\[Inner-0\].*status=504")
    see_that_the_next_call_waits("inner", "/through", "default.Inner")

    job = jobs.run({"gate": "job"})
    assert "504" in jobs.until(job, "FAILED")["error"]
    see_that_the_next_call_waits("job")

    assert running.http.post("/cancellable", json={}).status_code == 504
    running.until_pool("default", running=0)
    assert not [line for line in running.stderr if "ASGI" in line]
    assert running.workers("default")["worker-0"]["restarts"] == 0
