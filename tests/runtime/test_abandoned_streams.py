"""A generator whose reader has gone keeps its slot until it has finished its step."""

from tests.support import models
from tests.support.running import until

MODEL = """
from tests.support.models.gates import pass_gate

def endless(gate: str = ""):
    yield "first"
    while gate:
        pass_gate(gate)
        yield "more"
"""


def test_the_next_call_waits_in_the_queue(with_jobs, tmp_path, gate, background):
    (tmp_path / "model.py").write_text(MODEL)
    jobs = with_jobs("serve", "model:endless", "--jobs", cwd=tmp_path, env=models.ENV)
    running = jobs.running

    def see_that_the_next_call_waits_for(step):
        following = background(running.http.post, "/predict", json={})
        running.until_pool(running=1, waiting=1)
        step.open()
        assert following.result().json() == "first"

    step = gate()
    with running.http.stream("POST", "/predict", json={"gate": step.name}):
        step.reached()
    until(lambda: "caller_left" in str(running.stdout))
    see_that_the_next_call_waits_for(step)

    step = gate()
    job = jobs.run({"gate": step.name})
    until(lambda: jobs.chunks(job))
    step.reached()
    jobs.post(f"cancel/{job}").raise_for_status()
    see_that_the_next_call_waits_for(step)
