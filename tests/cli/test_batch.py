"""`snakeline batch`, on a pool that takes jobs and on one that does not."""

import json
import signal
from collections import Counter

import pytest

from snakeline.cli.batch import as_jobs
from tests.docs.pages import COMMAND_LINE
from tests.support.running import SNAKELINE, command, start, until
from tests.support.standin import _send

pytestmark = pytest.mark.forks
MODEL = "def shout(text: str):\n    assert text != 'bad'\n    return text.upper()\n"


@pytest.fixture(params=["jobs", "requests"])
def flags(request, job_store):
    return ("--jobs", *job_store) if request.param == "jobs" else ()


@pytest.fixture
def files(tmp_path):
    return tmp_path / "in.jsonl", tmp_path / "out.jsonl"


def words(running, files, *more):
    return ["batch", str(files[0]), "-o", str(files[1]), "--url", running.url, *more]


def results(files):
    return [json.loads(line) for line in files[1].read_bytes().splitlines()]


def bodies(files):
    return [each["response"]["body"] for each in results(files)]


def echo(worker, gates):
    """A line that names a gate waits for it."""

    def script(call):
        if gate := json.loads(call.body).get("gate"):
            gates[gate].wait(60)
        _send(call, 200, call.body)
        return True

    worker.script = script


def test_a_python_models_lines_come_back_in_order(snakeline, files, flags, tmp_path):
    (tmp_path / "app.py").write_text(MODEL)
    running = snakeline("serve", "app:shout", "-n", 2, *flags, cwd=tmp_path)
    texts = [f"é{n}\u2028" for n in range(100)]
    lines = [json.dumps({"text": text}, ensure_ascii=False) for text in texts]
    lines[5] = json.dumps({"custom_id": "mine", "body": {"text": texts[5]}})
    lines[7] = '{"text": "bad"}'
    files[0].write_text("\r\n\r\n".join(lines), encoding="utf-16", newline="")
    ran = command(*words(running, files))
    assert (
        ran.returncode == 1
        and "1 line failed" in ran.stderr
        and "Line 15: status 500" in ran.stderr
    )
    assert [each["custom_id"] for each in results(files)][4:7] == ["line-9", "mine", "line-13"]

    lines[7] = json.dumps({"text": texts[7]})
    files[0].write_text("\n\n".join(lines), encoding="utf-8-sig")
    ran = command(*words(running, files, "--json"))
    assert json.loads(ran.stdout) == {"lines": 100, "failed": 0, "done_earlier": 99}
    assert bodies(files) == [text.upper() for text in texts]
    assert sum(each["requests"] for each in running.workers().values()) == 101
    assert sorted(path.name for path in tmp_path.glob("*out*")) == ["out.jsonl"]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_it_goes_on_where_it_stopped(proxy, worker, gates, files, flags, how):
    echo(worker, gates)
    running = proxy(worker, "--slots", 2, *flags)
    lines = [{"n": n} for n in range(30)]
    lines[20]["gate"] = "go"
    files[0].write_text("".join(f"{json.dumps(each)}\n" for each in lines))
    first = start(SNAKELINE, words(running, files), None, None)
    note = files[1].with_name("out.jsonl.batch")
    until(lambda: len(worker.calls) == 30)
    until(lambda: note.exists() if flags else files[1].read_bytes().count(b"\n") == 29)
    assert "another snakeline batch" in command(*words(running, files)).stderr
    first.send_signal(how)
    with first.stdout, first.stderr:
        assert first.wait(60) != 0
    with files[1].open("ab") as output:
        output.write(b'{"id":"batch_req_0","cus')
    gates.open("go")
    assert command(*words(running, files)).returncode == 0
    assert bodies(files) == lines
    repeated = Counter(json.loads(call.body)["n"] for call in worker.calls) - Counter(range(30))
    assert list(repeated) == ([] if flags else [20])


def test_a_file_of_many_batches_and_urls_leaves_nothing_stored(
    proxy, worker, gates, files, job_store, monkeypatch
):
    monkeypatch.setattr(as_jobs, "MOST_LINES", 4)
    echo(worker, gates)
    running = proxy(worker, "--jobs", *job_store, "--tenant-key", "a=key")
    lines = [f'{{"url": "/{n % 2}", "body": {{"n": {n}.10}}}}\n' for n in range(11)]
    files[0].write_text("".join(lines))
    assert "give --api-key" in command(*words(running, files)).stderr
    COMMAND_LINE.main(words(running, files, "--api-key", "key"), standalone_mode=False)
    assert [each["n"] for each in bodies(files)] == [n + 0.1 for n in range(11)]
    assert b'{"n": 10.10}' in files[1].read_bytes()
    assert Counter(call.target for call in worker.calls) == {"/0": 6, "/1": 5}
    listed = [
        running.http.get(f"/v1/{x}", headers={"X-API-Key": "key"}) for x in ("files", "batches")
    ]
    assert [len(each.json()["data"]) for each in listed] == [0, 4]


def test_a_line_that_the_server_refuses_has_its_own_number(proxy, worker, files, job_store):
    running = proxy(worker, "--jobs", *job_store)
    files[0].write_text('{"a": 1}\n\n\n{"stream": true}\n')
    ran = command(*words(running, files, "--pool", "default"))
    assert f"{files[0]}, line 4: a line's answer cannot be streamed" in ran.stderr
    assert "no such pool" in command(*words(running, files, "--pool", "other")).stderr
    assert not worker.calls


@pytest.mark.parametrize(
    ("given", "earlier", "complaint"),
    [
        (b'{"a": 1}\n\n{"a": \n', b"", "line 3: it is not one whole JSON value"),
        (b'{"a": 1}\n{"a": "\xff"}\n', b"", "line 2: it is not text"),
        (b'{"custom_id": "x", "body": 1}\n' * 2, b"", "line 2: its custom_id is that of line 1"),
        (b'{"custom_id": "x", "text": 1}\n', b"", "line 1: it has a custom_id"),
        (b'{"url": "http://elsewhere/", "body": 1}\n', b"", "line 1: its url must be a path"),
        (b"\n", b"", "has no lines"),
        (b"1\n", b"my notes", "line 1, is no result of"),
        (
            b"1\n",
            b'{"id":"x","custom_id":"line-1","response":%b}\n'
            % b'{"status_code":200,"request_id":"","body":1}',
            "is no result of",
        ),
        (b"1\n", b"", "cannot reach"),
    ],
)
def test_a_bad_file_is_refused_and_nothing_is_lost(files, tmp_path, given, earlier, complaint):
    files[0].write_bytes(given)
    files[1].write_bytes(earlier)
    ran = command("batch", files[0], "-o", files[1], "--url", f"unix:{tmp_path}/none")
    assert (ran.returncode, files[1].read_bytes()) == (1, earlier) and complaint in ran.stderr
