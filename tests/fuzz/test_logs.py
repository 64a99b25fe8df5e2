"""The logs that `analyze` reads."""

import contextlib
import gzip
import io
import json
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from snakeline.cli.analyze import analyze
from snakeline.lab import text
from snakeline.lab.analysis.reading import read_logs
from snakeline.lab.analysis.tabular import Hints
from snakeline.settings.errors import SetupError
from tests.support.fuzzing import any_bytes, fuzz, json_values, mutated, strict_json

NOON = 1_798_200_000
REAL = [path.read_bytes() for path in sorted((Path(__file__).parents[1] / "lab/logs").iterdir())]
WORDS = (
    *(b"\n", b"\r", b'"', b",", b"{", b"\0", b"\x1b[", b"\x1b[31m", b"\xff", b"<script>"),
    *(b"9" * 9, b"-", b"e99", b"\\ud800", b" [repeated 9x across cluster]"),
)
ODD_CELLS = [
    *("", "0", "-1", "1", "1e-320", "1e308", "-1e308", "99999999999", "-99999999999", "99999999"),
    *("nan", "inf", "1,5", "1,000", "٣", "1_0", "5ms", "0:00:01", "9" * 400 + ":00:00", "12:00"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "01/02/2026 10:00", str(NOON)),
    *("2026-12-25 12:00:00", "2026-12-25T12:00:00.5Z", "Dec 25 12:00 +9999", "1:" + "9" * 40),
]


def stamp(moment):
    return datetime.fromtimestamp(moment, UTC).isoformat("T", "milliseconds")[:23]


def bentoml(worker, end, ms):
    return (
        f"{stamp(end)[:19]}+0000 [INFO] [entry_service:M:{worker}] 10.0.0.1:1 (scheme=http,"
        f"method=POST,path=/p,type=,length=) (status=200,type=,length=1) {ms:.3f}ms"
    )


def ray(worker, end, ms):
    moment = stamp(end).replace("T", " ").replace(".", ",")
    return f"INFO {moment} M {worker} id -- CALL __call__ OK {ms:.1f}ms"


def own(worker, end, ms):
    return f"{stamp(end)}Z - POST /p 200 1B pool=M worker={worker} queue=0ms work={ms:.1f}ms id=1"


def own_json(worker, end, ms):
    return json.dumps(
        {"time": stamp(end), "method": "POST", "path": "/p", "status": 200, "pool": "M", "id": "1"}
        | {"worker": worker, "queue_ms": 0, "work_ms": ms, "waited_for": None}
    )


def json_line(worker, end, ms):
    return json.dumps({"worker": worker, "end": stamp(end), "duration_ms": ms})


def row(worker, end, ms):
    return f"{worker},{end:.3f},{ms}"


def written(write, requests):
    head = "worker,end,duration_ms\n" if write is row else ""
    return (head + "".join(write(*each) + "\n" for each in requests)).encode()


def table(header, rows):
    return (header + "\n" + "".join('"{}","{}","{}"\n'.format(*each) for each in rows)).encode()


writers = st.sampled_from([bentoml, ray, own, own_json, json_line, row])
moments = st.integers(0, 5000).map(lambda ms: NOON + ms / 1000) | st.integers(NOON, 2 * NOON)
lengths = st.integers(0, 3000) | st.integers(0, 10**10)
requests = st.lists(st.tuples(st.integers(1, 3), moments, lengths), min_size=1, max_size=12)
logs = st.builds(written, writers, requests) | st.sampled_from(REAL)
cells = st.sampled_from(ODD_CELLS) | st.floats().map(str)
tables = st.builds(
    table,
    st.sampled_from(["worker,start,duration", "worker,start,end", "worker,end_ms,duration_ns"]),
    st.lists(st.tuples(st.sampled_from("ab"), cells, cells), min_size=1, max_size=4),
)


@st.composite
def odd_records(draw):
    """JSON lines in which some members hold anything at all."""
    lines = written(draw(st.sampled_from([own_json, json_line])), draw(requests))
    lines = draw(st.sampled_from([lines, *(log for log in REAL if log.startswith(b"{"))]))
    records = [json.loads(line) for line in lines.splitlines()]
    for record in records[:3]:
        record[draw(st.sampled_from(list(record)))] = draw(json_values() | cells)
    return "\n".join(map(json.dumps, records)).encode()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("logs") / "server.log"


def printed(path, **options):
    output = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with contextlib.redirect_stdout(output):
        analyze(None, [str(path)], **options)
    output.seek(0)
    return output.read()


def assert_reported_or_refused(path, log):
    path.write_bytes(log)
    page = path.with_suffix(".html")
    try:
        report = strict_json(printed(path, as_json=True, html=page))
    except SetupError as error:
        assert str(error).isprintable() and str(path) in str(error)
        return
    lines, services = report["lines"], report["services"].values()
    assert min(lines["skipped_for"].values()) >= 0
    assert lines["used"] == sum(each["requests"] for each in services)
    assert b"<script" not in page.read_bytes() and page.stat().st_size < 2**20
    assert "\x1b" not in printed(path)


@fuzz
@given(writers, requests)
def test_every_request_is_counted_for_its_worker(path, write, sent):
    path.write_bytes(written(write, sent))
    (service,) = strict_json(printed(path, as_json=True))["services"].values()
    counts = {name: worker["requests"] for name, worker in service["workers"].items()}
    assert counts == Counter(str(worker) for worker, _, _ in sent)


@fuzz
@given(any_bytes(logs, WORDS) | mutated(logs.map(lambda log: gzip.compress(log, mtime=0))))
def test_a_damaged_log_is_reported_on_or_refused(path, log):
    assert_reported_or_refused(path, log)


@fuzz
@given(tables | odd_records())
@example(log=b"worker,start,duration\na,1e308,1\nb,1.5,2")
@example(log=b"worker,start,end\na,-1e308,1e308")
@example(log=b"worker,start,duration\na,0:00:01,1\nb,Dec 25 12:00 +9999,2")
@example(log=b"worker,start,duration\na,1:%b,0" % (b"9" * 40))
@example(log=b"worker,start,duration\na,1.7179869184000012e+16,0.0")
@example(log=b"worker,start,duration\na,0,%b:00:00" % (b"9" * 400))
def test_odd_values_are_reported_on_or_refused(path, log):
    assert_reported_or_refused(path, log)


@fuzz
@given(mutated(logs, WORDS), st.sampled_from([5, 7, 64, 1000]))
def test_a_log_is_read_alike_in_pieces_of_any_size(path, log, size):
    def reading():
        try:
            return read_logs([str(path)], Hints(), lambda size: None)
        except SetupError as error:
            return str(error)

    path.write_bytes(log)
    with patch.object(text, "PIECE", size):
        in_pieces = reading()
    assert in_pieces == reading()
