"""snakeline's errors have the form that each route's clients read."""

import json

import httpx
import pytest
from hyperframe import frame as frames

from snakeline.error_forms import Api, api_at, as_event
from snakeline.proxy import problems
from snakeline.wire.problem import Problem
from tests.support.keeping import events_in

STREAM = {"model": "m", "stream": True}


@pytest.mark.parametrize(
    ("api", "paths"),
    [
        (Api.OPENAI, "/v1/chat/completions /llm/v1/embeddings /chat/completions /v1/models/a/b:8"),
        (Api.OPENAI, "/v1/responses/resp_1/cancel /v1/models /v1/audio/speech"),
        (Api.ANTHROPIC, "/v1/messages /llm/v1/messages/count_tokens"),
        (None, "/v2/models/v1/infer /api/chat /jobs/v1/run /embeddings /completions /v1/predict"),
        (None, "/v1/models/a:predict /v1/models/a/load /v1/messagesx"),
    ],
)
def test_a_route_is_of_one_api_or_of_none(api, paths):
    assert {api_at(path.encode(), []) for path in paths.split()} == {api}


def test_only_the_form_of_error_differs_between_routes(proxy, worker):
    running = proxy(worker, "--api-key", "k")
    plain, openai, anthropic = (
        running.http.post(path) for path in ("/api/chat", "/v1/completions", "/v1/messages")
    )
    detail = plain.json()["detail"]
    assert plain.json()["error"] == detail and "X-Should-Retry" not in plain.headers
    wanted = {"message": detail, "code": "unauthorized", "type": "authentication_error"}
    for answer in (openai, anthropic):
        assert wanted.items() <= answer.json()["error"].items()
        assert answer.json().keys() >= plain.json().keys()
    listing = running.http.get("/v1/models", headers={"Anthropic-Version": "2023-06-01"})
    assert listing.json()["type"] == anthropic.json()["type"] == "error"


def test_a_client_is_told_to_retry_only_what_cannot_have_run_and_may_yet():
    def headers(status, code, was_sent=False, retry_after=0):
        problem = Problem(status, code, "", retry_after)
        return dict(problems.render(problem, b"id", Api.OPENAI, was_sent)[0].headers)

    assert headers(503, "shutting_down")[b"X-Should-Retry"] == b"true"
    assert headers(503, "shutting_down", was_sent=True)[b"X-Should-Retry"] == b"false"
    assert headers(502, "load_failed")[b"X-Should-Retry"] == b"false"
    assert headers(503, "queue_full", retry_after=300)[b"Retry-After"] == b"60"


@pytest.mark.parametrize("body", [b"", b"\xff\n\ndata: x", b"[1]", b'{"detail": "a\\n\\nb"}'])
def test_any_body_of_an_error_makes_one_event_with_a_message(body):
    event = as_event(Api.OPENAI, 422, body)
    (document,) = events_in(event.decode())
    assert event.count(b"\n") == 3 and document["error"]["message"] and document["status"] == 422


@pytest.mark.parametrize(
    ("target", "codes"),
    [
        ("/v1/chat/completions?drop=after", ["worker_broke"]),
        ("/v1/chat/completions?drop=mid", []),  # An event now would spoil the one that is begun.
        ("/completion?drop=after", []),
    ],
)
def test_a_stream_that_breaks_says_why_if_it_can_and_is_still_cut(proxy, keepers, target, codes):
    running, text = proxy(keepers()), ""
    asking = STREAM | {"stream_options": {"include_usage": True}}  # Else only whole events pass.
    with (
        pytest.raises(httpx.RemoteProtocolError),
        running.http.stream("POST", target, json=asking) as answer,
    ):
        for piece in answer.iter_text():
            text += piece
    assert [each["error"]["code"] for each in events_in(text.rpartition("\n\n")[0])[1:]] == codes


def test_over_http_2_the_event_comes_before_the_reset(each_engine, proxy, keepers, raw2):
    caller, data = raw2(proxy(keepers())), b""
    caller.send(caller.head(1, "/v1/messages?drop=after", grpc=False))
    caller.send(caller.data(1, json.dumps(STREAM).encode()))
    while not isinstance(frame := caller.next_frame(), frames.RstStreamFrame):
        data += frame.data if isinstance(frame, frames.DataFrame) else b""
    assert events_in(data.decode())[-1]["error"]["code"] == "worker_broke"
