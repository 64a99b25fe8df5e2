"""On OpenAI's and Anthropic's paths, a method streams and fails as their clients expect."""

from contextlib import closing

import pytest

import snakeline as package
from tests.support.keeping import events_in
from tests.support.models import ENV
from tests.support.running import Running


@pytest.fixture(scope="module")
def running():
    with closing(Running("serve", "tests.support.models.with_paths:Talker", env=ENV)) as started:
        started.connect()
        started.said("snakeline: ready on")
        yield started


def ask(running, path, prompt, **headers):
    return running.http.post(path, json={"prompt": prompt}, headers=headers)


def test_a_generator_answers_with_events(running):
    answer = ask(running, "/v1/completions", "a", Accept="application/json")
    assert answer.headers["Content-Type"] == "text/event-stream"
    assert answer.text == 'data: {"text":"a"}\n\ndata: [DONE]\n\n'
    assert ask(running, "/v1/messages", "a").text.startswith("event: content_block_delta\ndata: ")
    broken = ask(running, "/v1/completions", "a!").text
    assert events_in(broken)[-1]["error"]["code"] == "model_error" and "[DONE]" not in broken


def test_other_forms_stay(running):
    lines = '{"text":"a"}\n'
    assert ask(running, "/complete", "a").text == lines
    assert ask(running, "/v1/completions", "a", Accept="application/x-ndjson").text == lines
    assert ask(running, "/v1/audio/speech", "a").content == b"a"
    assert list(package.connect(running.url)["/v1/completions"]("a")) == [{"text": "a"}]


def test_an_error_has_the_form_of_its_route(running):
    paths = "/v1/completions", "/v1/messages", "/v1/models/m:predict"
    openai, anthropic, other = answers = [ask(running, path, "!") for path in paths]
    assert [each.headers.get("X-Should-Retry") for each in answers] == ["false", "false", None]
    message = "RuntimeError: boom"
    assert openai.json()["error"] == {
        "message": message,
        "type": "server_error",
        "param": None,
        "code": "model_error",
    }
    assert (anthropic.json()["type"], anthropic.json()["error"]["type"]) == ("error", "api_error")
    assert anthropic.headers["Request-Id"] == anthropic.headers["X-Request-Id"]
    assert other.json()["error"] == message
    assert ask(running, "/v1/completions", None).json()["error"]["code"] == "invalid_input"
    assert ask(running, "/v1/embeddings", "a").json()["error"]["code"] == "no_route"
