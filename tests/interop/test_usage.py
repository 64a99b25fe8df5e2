"""The tokens of real llama.cpp and Ollama servers, against what they tell a direct caller."""

import re
import shlex
from contextlib import closing

import anthropic
import openai
import pytest

from tests.interop.test_many_llms import LLAMA_CPP, ollamas  # noqa: F401
from tests.support.running import client, until

HELLO = [{"role": "user", "content": "Name a fruit."}]
SHORT = {"model": "m", "max_tokens": 4, "temperature": 0}
# These differ from one call to the next, as do the shares of a prompt that are cached.
_PASSING = re.compile(r'"id":"[^"]*"|"created":\d+|"cached_tokens":\d+|(?<="timings":)\{[^}]*\}')


@pytest.fixture(params=["llama.cpp", "Ollama"])
def running(request, snakeline):
    key = "--tenant-key", "web=k"
    if request.param == "Ollama":
        started = snakeline("proxy", *key, request.getfixturevalue("ollamas")("m"))
    else:
        server = shlex.split(LLAMA_CPP.replace("--parallel 1", "--parallel 2"))
        started = snakeline("run", *key, "--", *server, "--alias", "m")
    until(lambda: [each["llm_server"] for each in started.workers().values()] == [request.param])
    started.kind = request.param
    return started


def test_every_route_is_counted_as_the_server_counts_it(running):
    (worker,) = running.workers().values()
    total = [0, 0]

    def is_counted(prompt, output):
        total[:] = total[0] + prompt, total[1] + output
        running.until_pool(running=0)
        web = running.admin.get("/usage").json()["tenants"]["web"]
        print(web)
        return prompt and output and [web["input_tokens"], web["output_tokens"]] == total

    with (
        client(running.url, headers={"X-API-Key": "k"}) as http,
        # llama.cpp closes after a stream without saying so.
        client(worker["address"], headers={"Connection": "close"}) as direct,
        openai.OpenAI(base_url=f"{running.url}/v1", api_key="k", max_retries=0) as llm,
        closing(anthropic.Anthropic(base_url=running.url, api_key="k")) as messages,
    ):
        chat = llm.chat.completions.create(messages=HELLO, **SHORT).usage
        assert is_counted(chat.prompt_tokens, chat.completion_tokens)
        chunks = list(llm.chat.completions.create(messages=HELLO, stream=True, **SHORT))
        assert all(each.choices and each.usage is None for each in chunks)
        assert is_counted(chat.prompt_tokens, chat.completion_tokens)

        for path, body in {
            "/v1/chat/completions": SHORT | {"messages": HELLO},
            "/v1/completions": SHORT | {"prompt": "One, two"},
        }.items():
            usage = direct.post(path, json=body).json()["usage"]
            for options in ({}, {"stream_options": {"include_usage": True}}):
                ask = body | options | {"stream": True}
                ours, theirs = (each.post(path, json=ask).text for each in (http, direct))
                assert _PASSING.sub("", ours) == _PASSING.sub("", theirs)
                assert is_counted(usage["prompt_tokens"], usage["completion_tokens"])

        *_, end = llm.responses.create(model="m", input="Hi", max_output_tokens=4, stream=True)
        assert is_counted(end.response.usage.input_tokens, end.response.usage.output_tokens)
        with messages.messages.stream(model="m", messages=HELLO, max_tokens=4) as stream:
            usage = stream.get_final_message().usage
        prompt = usage.input_tokens + (usage.cache_read_input_tokens or 0)
        assert is_counted(prompt, usage.output_tokens)

        if running.kind == "Ollama":
            own = {"model": "M", "prompt": "One", "options": {"num_predict": 3, "temperature": 0}}
            said = direct.post("/api/generate", json=own | {"stream": False}).json()
            http.post("/api/generate", json=own)
            assert is_counted(said["prompt_eval_count"], said["eval_count"])
        else:
            said = http.post("/completion", json={"prompt": "One", "n_predict": 3}).json()
            assert is_counted(said["tokens_evaluated"], said["tokens_predicted"])
            list(llm.chat.completions.create(messages=HELLO, stream=True, n=2, **SHORT))
            assert is_counted(chat.prompt_tokens, 2 * chat.completion_tokens)
        (model,) = running.admin.get("/usage").json()["tenants"]["web"]["models"]
        assert model["model"] in ("m", "m:latest") and not model["estimated_requests"]
        if running.kind == "llama.cpp":
            assert 0 < model["cached_tokens"] < model["input_tokens"]
            llm.chat.completions.create(messages=HELLO, n=2, **SHORT)  # It counts only the first.
            assert is_counted(chat.prompt_tokens, 2 * chat.completion_tokens)
