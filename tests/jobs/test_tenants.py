"""Jobs and idempotency keys belong to their tenant, and the operator sees all."""

from tests.support.jobs import Jobs
from tests.support.running import command, until

KEYS = ("--tenant-key", "a=ka", "--tenant-key", "b:low=kb", "--tenant-key", "key-1=k1")
OPERATORS = ("--api-key", "root", "--api-key", "spare")


def test_a_tenant_has_only_its_own_jobs(before, worker, gates):
    running = before(worker, "/work?events=go", *KEYS, *OPERATORS).running
    a, b, operator = (Jobs(running, key=key) for key in ("ka", "kb", "root"))
    begun, waiting, operators, own = a.run(), a.run(), operator.run(), b.run()
    until(lambda: worker.running)

    never = b.post("status/never").json()["error"]
    for route in ("status", "stream", "cancel", "retry"):
        for job in (begun, waiting, operators):
            answer = b.post(f"{route}/{job}")
            assert (answer.status_code, answer.json()["error"]) == (404, never)
    assert Jobs(running, key="k1").get(f"status/{operators}").status_code == 404
    counts = [(each.counts()["inQueue"], each.counts()["inProgress"]) for each in (a, b, operator)]
    assert counts == [(1, 1), (1, 0), (3, 1)]
    assert b.post("purge-queue").json()["removed"] == 1
    statuses = [operator.status(job)["status"] for job in (begun, waiting, operators, own)]
    assert statuses == ["IN_PROGRESS", "IN_QUEUE", "IN_QUEUE", "CANCELLED"]
    assert until(lambda: a.chunks(begun)) == ["first"]
    assert operator.post("purge-queue").json()["removed"] == 2

    ids = [each.run_once("order-1", 1) for each in (a, b, operator)]
    assert len(set(ids)) == 3
    assert [each.run_once("order-1", 1) for each in (a, b, Jobs(running, key="spare"))] == ids
    assert a.run_once("order-2", 1) != b.run_once("order-2", 2) != 422
    assert a.run_once("order-2", 2) == 422

    gates.open("go")
    last = b.post("runsync", json={"input": 1}, headers={"Snakeline-Tenant": "a"}).json()["id"]
    (call,) = (each for each in worker.calls if each.header("X-Request-Id") == last)
    told = [call.header(f"Snakeline-{name}") for name in ("Tenant", "Priority")]
    assert told == ["b", "low"]
    until(lambda: [each.counts()["completed"] for each in (a, b, operator)] == [3, 3, 7])


def test_a_retry_counts_towards_max_waiting(snakeline, job_store, tmp_path):
    (file := tmp_path / "snakeline.toml").write_text(
        f'{job_store[0][2:].replace("-", "_")} = "{job_store[1]}"\n'
        '[pools.default]\npull = true\n[tenants.a]\nkeys = ["ka"]\nmax_waiting = 1\n'
    )
    jobs = Jobs(snakeline("up", file), key="ka")
    jobs.until(timed_out := jobs.run(policy={"ttl": 1}))
    waiting = jobs.run()
    refusal = jobs.post(f"retry/{timed_out}")
    assert (refusal.status_code, refusal.json()["code"]) == (429, "too_many_waiting")
    jobs.post(f"cancel/{waiting}")
    assert jobs.post(f"retry/{timed_out}").json()["status"] == "IN_QUEUE"


def test_owners_move_with_their_jobs(snakeline, valkey, tmp_path):
    old = snakeline("proxy", "--pull", "--job-store", tmp_path / "jobs.db", *KEYS)
    a = Jobs(old, key="ka")
    worker, done, waiting = a.worker("w"), a.run(), a.run_once("order", 1)
    worker.take()
    worker.done(done)
    counts = a.counts()
    old.close()
    command("move-jobs", tmp_path / "jobs.db", "--state", valkey.url).check_returncode()
    new = snakeline("proxy", "--pull", "--state", valkey.url, *KEYS)
    a, b = Jobs(new, key="ka"), Jobs(new, key="kb")
    assert (a.counts(), a.run_once("order", 1)) == (counts, waiting)
    assert b.get(f"status/{done}").status_code == 404
    assert [each.post("purge-queue").json()["removed"] for each in (b, a)] == [0, 1]
