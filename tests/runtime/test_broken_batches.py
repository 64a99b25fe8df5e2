"""An item that kills or hangs its worker fails alone, as a request or as a job."""

import pytest

from tests.support.jobs import Jobs
from tests.support.running import until

MODEL = """
import os, pathlib, time
import snakeline

@snakeline.api(batch=8)
def work(word: list[str]) -> list[str]:
    while "wait" in word and not pathlib.Path("go").exists():
        time.sleep(0.005)
    with open("runs", "a") as runs:
        print(*sorted(word), file=runs)
    if "kill" in word:
        os._exit(1)
    if "hang" in word:
        time.sleep(600)
    return [each.upper() for each in word]
"""


@pytest.fixture
def start(snakeline, tmp_path):
    (tmp_path / "model.py").write_text(MODEL)
    return lambda *flags: snakeline("serve", "model:work", *flags, cwd=tmp_path)


def runs_in(tmp_path):
    return sorted((tmp_path / "runs").read_text().splitlines())


@pytest.mark.parametrize(("bad", "status"), [("kill", 502), ("hang", 504)])
def test_requests(start, background, tmp_path, bad, status):
    running = start(*("--work-timeout", "2s") * (bad == "hang"))
    # A worker that is held back by a drain has no call that could time out meanwhile.
    running.admin.post("/drain", json={"worker": "worker-0"}).raise_for_status()
    calls = [background(running.http.post, "/predict", json={"word": w}) for w in ("a", bad, "b")]
    running.until_pool(waiting=3)
    running.admin.post("/resume", json={"worker": "worker-0"})
    first, failed, last = (each.result() for each in calls)
    assert (first.json(), failed.status_code, last.json()) == ("A", status, "B")
    assert runs_in(tmp_path) == ["a", f"a b {bad}", "b", bad]
    story = running.story(first.headers["X-Request-Id"])
    assert [each["result"] for each in story["attempts"]] == ["broke", "ok"]


@pytest.mark.parametrize(("bad", "status"), [("kill", "FAILED"), ("hang", "TIMED_OUT")])
def test_jobs(start, tmp_path, bad, status):
    jobs = Jobs(start("--jobs", "--job-attempts", 1, *("--job-timeout", "2s") * (bad == "hang")))
    jobs.run({"word": "wait"}, policy={"executionTimeout": 60_000})
    until(lambda: jobs.counts()["inProgress"])
    ids = [jobs.run({"word": word}) for word in ("a", bad, "b")]
    (tmp_path / "go").touch()
    first, failed, last = map(jobs.until, ids)
    assert (first["output"], failed["status"], last["output"]) == ("A", status, "B")
    assert {each["attempts"] for each in (first, failed, last)} == {1}
    assert runs_in(tmp_path) == ["a", f"a b {bad}", "b", bad, "wait"]
