"""Real llama.cpp, MiniLM and an app behind one port, called with OpenAI's client."""

import os
import runpy
import shutil
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import openai
import pytest

import snakeline
from tests.support.running import Running, until

ROOT = Path(__file__).parents[2]
GREETING = [{"role": "user", "content": "Greet me."}]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    examples = shutil.copytree(ROOT / "examples", tmp_path_factory.mktemp("one") / "examples")
    (examples / "one_port/model.gguf").symlink_to(ROOT / ".models/gpt2.gguf")
    env = {"PATH": f"{os.environ['PATH']}:{ROOT}/.llama/bin", "LLAMA_ARG_THREADS": "1"}
    keys = ("--tenant-key", "web=unused")
    with closing(Running("up", examples / "one_port/snakeline.toml", *keys, env=env)) as started:
        started.connect()
        started.said("snakeline: ready on")
        yield started


@pytest.fixture
def client(running):
    with openai.OpenAI(base_url=f"{running.url}/v1", api_key="unused", max_retries=0) as made:
        yield made


@pytest.fixture
def remote(running):
    return snakeline.connect(running.url, api_key="unused")


def test_its_client_reaches_all_three(running, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["client.py", running.url])
    runpy.run_path(str(ROOT / "examples/one_port/client.py"))["client"].close()
    printed = capsys.readouterr().out
    assert printed.startswith("Models: chat minilm\nDimensions: 384\nChat: ")
    assert "\nNote: Knead the dough" in printed and printed.partition("\nAnswer:")[2].strip()


def test_embeddings_are_the_models_own_in_either_encoding(client, remote):
    texts = ["One queue", "Größe: 大, and a few more words"]
    own = [remote.options(model="minilm").embed(text) for text in texts]
    for options in ({}, {"encoding_format": "float", "user": "someone"}):
        answer = client.embeddings.create(model="minilm", input=texts, **options)
        np.testing.assert_allclose([each.embedding for each in answer.data], own, atol=1e-5)
        assert answer.model == "minilm" and answer.usage.prompt_tokens > 8
    with pytest.raises(openai.UnprocessableEntityError, match="dimensions"):
        client.embeddings.create(model="minilm", input="a", dimensions=3)
    with pytest.raises(openai.NotFoundError):
        client.embeddings.create(model="absent", input="a")


def test_the_apps_calls_are_in_its_callers_story(running, remote):
    assert list(remote.options(request_id="mine").ask("When is the train?", max_tokens=2))
    story = until(lambda: len((found := running.story("mine"))["calls"]) == 2 and found)
    told = [(each["pool"], each["tenant"]) for each in (story, *story["calls"])]
    assert told == [("app", "web"), ("minilm", "web"), ("chat", "web")]


def test_snakelines_client_streams_a_chat(client, remote):
    asked = {"model": "chat", "messages": GREETING, "max_tokens": 4, "temperature": 0}
    whole = client.chat.completions.create(**asked).choices[0].message.content
    chunks = remote["/v1/chat/completions"](**asked, stream=True)
    assert "".join(each["choices"][0]["delta"].get("content") or "" for each in chunks) == whole
    kinds = [event["type"] for event in remote["/v1/messages"](**asked, stream=True)]
    assert (kinds[0], kinds[-1]) == ("message_start", "message_stop")
