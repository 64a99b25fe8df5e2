"""What a caller submits, what a server answers, and what a worker that pulls posts."""

import json
import sys
from types import SimpleNamespace

from hypothesis import example, given
from hypothesis import strategies as st

from snakeline.jobs.answers import Answer
from snakeline.jobs.api import for_workers
from snakeline.jobs.api.call import Refusal
from snakeline.jobs.api.submission import read_submission
from snakeline.jobs.encoding import checked, in_utf8
from snakeline.jobs.job import Report, Status
from snakeline.json_text import small
from snakeline.pacing import joined, unpaced
from snakeline.settings.schema import PoolSettings
from snakeline.wire.message import Response
from snakeline.wire.spool import Room
from tests.support.fuzzing import any_bytes, cut, cuts, fuzz, json_values, strict_json

SETTINGS, ROOM = PoolSettings(), Room(2**30, 2**30, None)
WORDS = (b"NaN", b"1e999", b"9" * 400, b"\\ud800", b'"', b"[", b"\n", b"\r", b"\0", b"\xef\xbb\xbf")
LINES, EVENTS = b"application/x-ndjson", b"text/event-stream"
RAISED = {"title": "ValueError", "detail": "no", "request_id": "1"}


def dumped(value):
    return json.dumps(value).encode()


values = json_values()
documents = st.builds(
    lambda value, encoding: json.dumps(value).encode(encoding),
    values,
    st.sampled_from(["utf-8", "utf-8", "utf-8-sig", "utf-16"]),
) | values.map(lambda value: json.dumps(value, ensure_ascii=False).encode(errors="ignore"))
policies = st.dictionaries(
    st.sampled_from(["ttl", "executionTimeout", "lowPriority", "tll"]), st.integers(0, 9) | values
)
webhooks = st.sampled_from(["https://hooks.test/a", "http://hooks.test:81", "http://a@hooks.test"])
submissions = st.fixed_dictionaries(
    {"input": values},
    optional={"policy": policies | values, "webhook": webhooks | values, "s3Config": values},
).map(dumped)
results = st.dictionaries(st.sampled_from(["output", "error", "status"]), values).map(dumped)
items = st.lists(values | st.just(RAISED), max_size=4)
lines = items.map(lambda each: b"".join(dumped(item) + b"\n" for item in each))
fields = st.sampled_from([b"data: 1", b"data", b"data: [DONE]", b"event: error", b": hi", b""])
tokens = st.text(st.characters(codec="utf-8", exclude_characters="\r{"), max_size=5)
endings = st.sampled_from([b"\n", b"\r\n", b"\r"])
events = st.lists(st.tuples(fields, endings).map(b"".join), max_size=10).map(b"".join)


def loaded(text, constant=lambda _: None):
    """As the json module reads it, but with each fraction as it was written."""
    text = text.decode(json.detect_encoding(text))
    return json.loads(text, parse_constant=constant, parse_float=lambda digits: (digits,))


def submit(body):
    try:
        return unpaced(read_submission(body, b"key", "pool", SETTINGS, ["hooks.test"]))
    except Refusal as refusal:
        assert refusal.problem.status == 400 and len(refusal.problem.detail.encode()) < 5000
        return None


def post(body):
    call = SimpleNamespace(
        exceeds=lambda limit: len(body) > limit, take_body=lambda: joined([body])
    )
    try:
        return unpaced(for_workers._read(call, SimpleNamespace(settings=SETTINGS), None))
    except Refusal as refusal:
        assert refusal.problem.code == "bad_job"
        return None


def answered(kind, pieces, status=200):
    response = Response(status)
    response.add_header(b"Content-Type", kind)
    answer = Answer(response, ROOM)
    streamed = [item for piece in pieces for item in unpaced(answer.feed(piece, False))]
    return streamed + unpaced(answer.feed(b"", True)), unpaced(answer.outcome())


@fuzz
@given(any_bytes(documents, WORDS))
@example(b'["\\ud800", 1e999]')
def test_json_is_kept_as_the_json_module_reads_it(text):
    try:
        expected = repr(loaded(text))
    except ValueError:
        expected = None
    try:
        kept = unpaced(checked(unpaced(in_utf8(text))))
    except ValueError:
        assert expected is None
    else:
        assert repr(loaded(kept, AssertionError)) == expected and len(kept) <= 2 * len(text)


@fuzz
@given(any_bytes(results | documents, WORDS))
@example(b'{"a":1,}')
@example(b' { "a" : NaN , "a":3.10 } ')
@example(b"{} {}")
def test_an_objects_members_are_found_as_the_json_module_finds_them(text):
    try:
        expected = loaded(text, str)
    except ValueError:
        expected = None
    try:
        members = small.members(unpaced(in_utf8(text)))
    except ValueError:
        assert not isinstance(expected, dict)
    else:
        assert {name: loaded(bytes(value), str) for name, value in members.items()} == expected


@fuzz
@given(any_bytes(submissions, WORDS))
def test_a_submission_is_refused_or_kept_faithfully(body):
    if job := submit(body):
        given = loaded(body, str)
        assert loaded(job.input, str) == given["input"]
        assert job.webhook == (given.get("webhook") or None) and "@" not in (job.webhook or "")[:9]
        assert job.ttl >= 0.001 and job.timeout >= 0.001


@fuzz
@given(st.dictionaries(st.text(max_size=3), values, max_size=4))
def test_the_same_input_has_the_same_digest_however_it_is_written(input_):
    other = json.dumps({"input": dict(reversed(input_.items()))}, indent=1).encode("utf-16")
    assert submit(dumped({"input": input_})).digest == submit(other).digest
    assert submit(dumped({"input": [input_]})).digest != submit(other).digest


@fuzz
@given(any_bytes(results, WORDS))
def test_a_posted_result_is_refused_or_reported_faithfully(body):
    try:
        expected = loaded(body)
    except ValueError:
        expected = None
    posted = post(body)
    assert (posted is not None) == isinstance(expected, dict)
    if posted is not None:
        output, error = posted.get("output"), posted.get("error")
        report = Report("1", Status.FAILED, 0, 0, 0, 1, "w", output, error)
        told = loaded(b"".join(report.as_json()), AssertionError)
        assert all(told.get(name) == expected.get(name) for name in ("output", "error"))


def test_no_depth_of_nesting_escapes_as_an_error():
    limit = sys.getrecursionlimit()
    for depth in (*range(195, 260, 4), *range(limit - 150, limit)):
        nested = b"[" * depth + b"]" * depth
        job, posted = submit(b'{"input":%b}' % nested), post(b'{"output":%b}' % nested)
        assert job is None or job.input == nested
        assert posted in (None, {"output": nested})
        assert answered(b"", [b'{"error":%b}' % nested], 500)[1].status is Status.FAILED
        assert len(answered(LINES, [b'{"request_id":%b}' % nested])[0]) == 1


@fuzz
@given(items, cuts)
@example([RAISED, 1], range(600))
@example([1, RAISED, RAISED], [])
def test_json_lines_give_their_items_and_fail_only_by_the_last(sent, places):
    streamed, outcome = answered(LINES, cut(b"\n".join(map(dumped, sent)), places))
    if sent[-1:] == [RAISED]:
        assert (outcome.status, outcome.error) == (Status.FAILED, b'"no"')
        sent = sent[:-1]
    else:
        assert strict_json(outcome.output) == sent
    assert list(map(strict_json, streamed)) == sent


@fuzz
@given(st.lists(tokens | st.dictionaries(st.text(max_size=3), values), max_size=4), endings, cuts)
@example([" ", " 3.10", "true", "", "[1]", "[DONE]", " {}", "a\nb"], b"\r", [])
def test_events_give_their_items_with_any_line_ending(sent, ending, places):
    texts = (item if isinstance(item, str) else json.dumps(item, indent=0) for item in sent)
    texts = [*(text.encode().replace(b"\n", b"\ndata: ") for text in texts), b"[DONE]"]
    body = b"".join(b": hi\ndata: %b\n\n" % text for text in texts).replace(b"\n", ending)
    streamed, outcome = answered(EVENTS, cut(body, places))
    assert list(map(strict_json, streamed)) == strict_json(outcome.output) == sent


@fuzz
@given(
    st.sampled_from([LINES, EVENTS, b"application/json", b"text/plain", b"image/png", b""]),
    any_bytes(lines | events | results, WORDS),
    cuts,
    st.sampled_from([200, 200, 200, 500]),
)
def test_any_answer_gives_the_same_bounded_json_however_it_is_cut(kind, body, places, status):
    streamed, outcome = answered(kind, cut(body, places), status)
    assert (streamed, outcome) == answered(kind, [body], status)
    result = outcome.output if outcome.status is Status.COMPLETED else outcome.error
    assert len(result) <= 9 * len(body) + 200
    for text in (*streamed, result):
        strict_json(text)
