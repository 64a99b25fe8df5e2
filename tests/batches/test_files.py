"""Keeping files: whose they are, how long they last, and what room they take."""

from tests.support.batches import Batches, line, lines, only_sqlite
from tests.support.jobs import answering
from tests.support.running import client, until
from tests.support.standin import pattern

KEYS = ("--tenant-key", "a=ka", "--tenant-key", "b=kb", "--api-key", "root")


def ids_in(page):
    return [each["id"] for each in page["data"]]


def test_files_and_batches_are_their_tenants(serving, worker):
    a = serving(*KEYS, key="ka")
    b, operator = (Batches(a.running, key=key) for key in ("kb", "root"))
    batch, others = a.run(lines(1)), b.upload("")
    assert worker.calls[0].header("Snakeline-Tenant") == "a"
    file, output = batch["input_file_id"], batch["output_file_id"]
    calls = [("GET", f"batches/{batch['id']}"), ("POST", f"batches/{batch['id']}/cancel")]
    calls += [("GET", f"files/{output}/content"), ("GET", f"files/{file}")]
    calls += [("DELETE", f"files/{file}")]
    assert (
        {b.call(*each).status_code for each in calls} == {b.try_create(file).status_code} == {404}
    )
    assert (ids_in(b.get("files")), ids_in(b.get("batches"))) == ([others], [])
    assert ids_in(operator.get("files")) == [others, output, file]
    assert operator.get("batches")["data"] == [batch]
    assert Batches(a.running).try_upload("").status_code == 401


def test_lists_come_in_pages(serving):
    batches = serving()
    made = [batches.run(lines(1)) for _ in range(3)]
    ids, inputs = ([each[name] for each in made] for name in ("id", "input_file_id"))
    first = batches.get("batches", limit=2)
    last = batches.get("batches", limit=2, after=first["last_id"])
    assert (ids_in(first) + ids_in(last), first["has_more"], last["has_more"]) == (
        ids[::-1],
        True,
        False,
    )
    first = batches.get("files", limit=2, order="asc", purpose="batch")
    assert batches.call("DELETE", f"files/{inputs[1]}").json()["deleted"]
    last = batches.get("files", limit=1, order="asc", purpose="batch", after=inputs[1])
    assert (ids_in(first) + ids_in(last), first["has_more"], last["has_more"]) == (
        inputs,
        True,
        False,
    )
    assert len(ids_in(batches.get("files"))) == 5


def test_a_tenants_room_is_bounded_and_comes_back(serving):
    a = serving(*KEYS, "--batch-storage", "1MiB", key="ka")
    large, soon = line("a", {"text": "x" * 600_000}), {"anchor": "created_at", "seconds": 1}
    file = a.upload(large)
    for refusal in (a.try_upload(large), a.try_create(file)):
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (413, "storage_full")
    Batches(a.running, key="kb").upload(large)
    a.call("DELETE", f"files/{file}")
    assert a.try_upload(large, purpose="wrong").status_code == 400

    expiry = {f"expires_after[{name}]": value for name, value in soon.items()}
    file = a.upload(line("a", {"text": "x" * 300_000}), **expiry)
    batch = a.until(a.try_create(file, output_expires_after=soon).json()["id"])
    assert batch["status"] == "completed"
    until(lambda: a.try_upload("x" * 950_000).is_success, every=0.1)
    for each in (file, batch["output_file_id"]):
        assert a.call("GET", f"files/{each}/content").status_code == 404


def test_results_that_pass_the_bound_stop_their_batch(serving, worker):
    batches = serving("--batch-storage", "1MiB", slots=1)
    worker.script = answering(b"text/plain", b"x" * 300_000)
    batch = batches.run(lines(50))
    assert (batch["status"], batch["errors"]["data"][0]["code"]) == ("cancelled", "storage_full")
    assert 4 <= list(batches.endings(batch).values()).count(200) < 10


@only_sqlite
def test_a_large_file_is_neither_held_in_memory_nor_read_ahead_of_its_caller(serving, raw):
    batches, content = serving(), pattern(24 * 2**20)
    running = batches.running
    head = b"POST /v1/files HTTP/1.1\r\nHost: t\r\nContent-Length: 9000000\r\n\r\n"
    uploader = raw(running, head + bytes(8_000_000))
    until(lambda: running.metric("held_bytes", kind="request", place="disk") > 7_000_000)
    uploader.close()

    file = batches.upload(content)
    with running.http.stream("GET", f"/v1/files/{file}/content") as stalled:
        assert batches.content(file) == content  # By now it could have been sent twice.
        assert running.metric("held_bytes", kind="response", place="memory") < 2**20
        assert stalled.read() == content


@only_sqlite
def test_files_go_both_ways_over_http2(serving):
    batches, content = serving(), pattern(3 * 2**20)
    with client(batches.running.url, http1=False, http2=True) as http:
        batches.running.http, former = http, batches.running.http
        assert batches.content(batches.upload(content)) == content
    former.close()


def test_a_full_valkey_refuses_a_file_and_keeps_the_others(snakeline, valkey):
    valkey.ask("CONFIG", "SET", "maxmemory", "8mb")
    batches = Batches(snakeline("proxy", "--pull", "--state", valkey.url))
    kept = batches.upload("kept")
    assert batches.try_upload(bytes(8 * 2**20)).json()["error"]["code"] == "no_room"
    assert ids_in(batches.get("files")) == [kept]
