"""What an answer says about its worker, which decides containment and all that is learned."""

from types import SimpleNamespace

import pytest

from snakeline.client import values
from snakeline.client.protocol import VALUE_STREAM
from snakeline.core.reasons import FREE, Result
from snakeline.core.state import Lease, Ticket, Worker
from snakeline.proxy.verdicts import judge, note_data
from snakeline.runtime.model.answers import problem
from snakeline.wire.grpc import Status
from snakeline.wire.message import Response

_CALL = SimpleNamespace(path=b"/predict", request=SimpleNamespace(headers={}))
RAISED = problem(_CALL, 500, "model_error", "it raised").text


@pytest.mark.parametrize(
    ("status", "grpc_status", "verdict", "shed"),
    [
        (200, None, Result.OK, False),
        (422, None, Result.INCONCLUSIVE, False),
        (429, None, Result.INCONCLUSIVE, True),
        (500, None, Result.FAILED, False),
        (501, None, Result.INCONCLUSIVE, False),
        (200, Status.OK, Result.OK, False),
        (200, Status.INVALID_ARGUMENT, Result.INCONCLUSIVE, False),
        (200, Status.RESOURCE_EXHAUSTED, Result.INCONCLUSIVE, True),
        (200, Status.INTERNAL, Result.FAILED, False),
    ],
)
def test_an_answer_is_judged_by_both_statuses(status, grpc_status, verdict, shed):
    response = Response(status)
    response.grpc_status = grpc_status
    lease = Lease(Ticket(), Worker("w", {}), FREE, 0.0)
    assert (judge(response, lease), lease.was_shed) == (verdict, shed)


EVENTS, LINES = b"text/event-stream; charset=utf-8", b"application/x-ndjson"
TOKEN = b'data: {"choices": [{"delta": {"content": "an \\"error\\": failed"}}]}\n\n'


@pytest.mark.parametrize(
    ("kind", "body", "symptom"),
    [
        (EVENTS, b'data: {"error": {"code": 503}}\n\ndata: [DONE]\n\n', 503),
        (EVENTS, TOKEN + b'data:{"object": "error", "code": 400}\r\n\r\n', 400),
        (EVENTS, TOKEN + b'event: error\ndata: {"type": "overloaded"}\n\n', 500),
        (EVENTS, TOKEN + b"event: response.failed\ndata: {}\n\n", 500),
        (EVENTS, b'error: {"code":500,"message":"Context size has been exceeded."}\n\n', 500),
        (LINES, b'{"response": "a"}\n{"error": "out of memory"}\n', 500),
        (VALUE_STREAM, b"".join(values.frame(values.ERROR, [RAISED])), 500),
        (EVENTS, TOKEN + b"data: [DONE]\n\n", None),
        (EVENTS, b'data: {"error": null, "text": "a"}\n\n', None),
        (LINES, b'{"error": "of one item"}\n{"response": "a"}\n', None),
        (b"application/json", b'{"error": "an answer, and no stream"}\n', None),
    ],
)
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_stream_that_ends_with_an_error_has_failed_however_it_is_cut(kind, body, symptom, size):
    response, lease = Response(200), Lease(Ticket(), Worker("w", {}), FREE, 0.0)
    response.add_header(b"Content-Type", kind)
    for start in range(0, len(body), size):
        note_data(response, body[start : start + size])
    assert (judge(response, lease) is Result.OK) == (symptom is None)
    assert lease.symptom == (f"error {symptom} inside a stream" if symptom else "")
