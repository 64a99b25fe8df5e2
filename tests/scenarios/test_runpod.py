"""The report: with several workers active, every job ran on one and the rest queued."""

import re
from collections import Counter

import pytest

from snakeline.workers.launch import free_port
from tests.support import runpod_sdk as sdk
from tests.support.running import until


@pytest.mark.parametrize("version", sdk.VERSIONS)
def test_workers_started_from_one_directory_share_the_jobs(with_jobs, tmp_path, version):
    address = f"127.0.0.1:{free_port()}"
    command = ("--listen", address, "--pull", "-n", 3, "--", sdk.PYTHON, "handler.py")
    with sdk.loaded_client(
        f"http://{address}", sdk.EXAMPLE / "client.py", version, tmp_path
    ) as run:
        jobs = with_jobs("run", *command, cwd=sdk.EXAMPLE, env=sdk.env_of(version, tmp_path))
        printed = run()
    assert printed.splitlines() == [f"worker-{index}: 3 jobs" for index in range(3)]
    assert jobs.counts()["retried"] == 0


def test_a_blocking_handler_that_claims_twenty_hoards_nothing(with_jobs, tmp_path):
    command = ("--pull", "-n", 3, "--", sdk.PYTHON, sdk.HANDLERS, "blocking", 20)
    jobs = with_jobs("run", *command, cwd=tmp_path, env=sdk.env_of("current", tmp_path))
    ids = [jobs.run({"seconds": 1}) for _ in range(9)]
    assert list(Counter(jobs.until(job)["output"] for job in ids).values()) == [3, 3, 3]


@pytest.mark.forks  # Two idle workers of this SDK spin for as long as the status command takes.
def test_workers_that_share_a_directory_are_diagnosed(with_jobs, tmp_path):
    jobs = with_jobs("proxy", "--pull", "--health-interval", "1s")
    # The first is long, so that the other workers start while it runs.
    ids = [jobs.run({"seconds": seconds}) for seconds in (600, *[0] * 8)]
    with sdk.started_by_hand(jobs.running, "1.7.12", tmp_path) as start:
        start("first")
        until((tmp_path / ".runpod_jobs.pkl").exists, 60)
        start("second")
        start("third")
        for name in ("second", "third"):
            jobs.running.said(f"{name} is left out")
        shown = jobs.running.command("status").stdout
    # They are named in the order in which they joined.
    assert re.search("(second, third|third, second): it reports other workers' jobs as its", shown)
    assert "Upgrade to 1.10.1 or later, or start each worker in a directory of its own" in shown
    assert [jobs.status(job)["status"] for job in ids] == ["IN_PROGRESS", *["IN_QUEUE"] * 8]
