"""Looking up an id, among made-up records."""

import time
from types import SimpleNamespace

from snakeline.admin.stories.document import stories
from snakeline.admin.stories.finding import find
from snakeline.core.build import FullScheduler
from snakeline.core.control import Policy
from snakeline.core.need import Need
from snakeline.core.reasons import Choice, Result, Wait
from snakeline.core.record import JOB, LOAD, Attempt, Record, WaitStep


def ran(id_, at, method=b"POST", path=b"/", model=None):
    """It waits for one second, and runs for one."""
    record = Record(id_, method, path, at)
    record.need, record.arrived, record.ended = Need(model=model), at, at + 2
    wait = WaitStep(Wait.MODEL, at, 0, None)
    wait.ended = at + 1
    attempt = Attempt("w", at + 1, at + 2)
    attempt.result, attempt.choice = Result.OK, Choice.FREE
    record.steps = wait, attempt
    return record


def explain(id_, **records_by_pool):
    scheduler = FullScheduler(Policy(1000, 300, 600, 1))
    scheduler.recorder.archive.resize(1)
    pools = [
        SimpleNamespace(name=name, scheduler=scheduler, tally=SimpleNamespace(archive=records))
        for name, records in records_by_pool.items()
    ]
    view = SimpleNamespace(unrouted=SimpleNamespace(archive=[]), dispatchers=lambda: pools)
    return stories(id_, find(view, id_.encode(), None, 1e6), 1e6)


def test_an_id_that_thousands_share_is_told_quickly_with_its_own_loads_and_calls():
    times = range(0, 50_000, 10)
    outer = [ran(b"same", at, model="m") for at in times]
    loads = [ran(b"load-%d" % at, at, LOAD, "m") for at in times]
    inner = [ran(b"same", at + 1.5) for at in times]
    began = time.process_time()
    found = explain("same", outer=outer + loads, inner=inner)
    assert time.process_time() - began < 2  # Comparing each with each takes ten times that.
    newest = found["stories"][0]
    assert [each["id"] for each in newest["loads"]] == ["load-49990"]
    assert [each["pool"] for each in newest["calls"]] == ["inner"]
    assert found["left_out"] == 4980


def test_a_job_whose_attempts_fail_alike_says_so_once():
    attempts = [ran(b"job", at, JOB, "/run") for at in (0, 10, 20)]
    for attempt, remark in zip(attempts, ["it broke", "it broke", ""], strict=True):
        attempt.remark = remark
    assert explain("job", default=attempts)["stories"][0]["remark"] == "it broke"
