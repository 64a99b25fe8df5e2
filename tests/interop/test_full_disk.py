"""The job store on a small file system of its own, in a mount namespace."""

from contextlib import suppress
from pathlib import Path

from tests.support.batches import Batches
from tests.support.jobs import Jobs
from tests.support.running import until


def test_a_full_disk_refuses_new_jobs_and_keeps_the_old(snakeline, tmp_path):
    mount = f'mount -t tmpfs -o size=80m none {tmp_path} && exec "$@"'
    wrapper = ("unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh")
    running = snakeline("proxy", "--pull", "--job-store", tmp_path / "jobs.db", wrapper=wrapper)
    jobs, ids = Jobs(running), []
    while (answer := jobs.post("run", json={"input": "x" * 2**20})).is_success:
        ids.append(answer.json()["id"])
    assert (answer.status_code, "is full" in answer.json()["error"]) == (503, True)
    assert Batches(running).try_upload(bytes(2**22)).json()["error"]["code"] == "no_room"
    worker = jobs.worker("a")
    worker.done(worker.take()["id"], "there is room for results")
    assert jobs.status(ids[0])["status"] == "COMPLETED"

    # Something else fills the rest, while a job is running.
    worker.take()
    filler = Path(f"/proc/{running.process.pid}/root{tmp_path}/filler")
    with suppress(OSError):
        filler.write_bytes(bytes(80 * 2**20))
    result = "y" * 15 * 2**20
    assert worker.post(ids[1], json={"output": result}).status_code == 503
    assert "disk is full" in running.pool()["jobs"]["trouble"]
    assert {jobs.status(job)["status"] for job in ids[2:]} == {"IN_QUEUE"}
    filler.unlink()
    assert jobs.until(ids[1])["output"] == result
    until(lambda: running.pool()["jobs"]["trouble"] is None)
