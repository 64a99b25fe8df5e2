"""What LLM servers say of their caches, and what snakeline then does with real requests."""

import pytest

from tests.support.llm_standin import BASE, CACHE
from tests.support.running import until


def said(text):
    return {"model": BASE, "messages": [{"role": "user", "content": text}]}


@pytest.mark.parametrize("kind", ["vllm", "sglang", "tgi"])
def test_each_server_states_its_cache(proxy, llm, kind):
    (worker,) = proxy(llm(kind)).workers().values()
    assert worker["cache"]["size"] == CACHE and not worker["cache"]["fails_on_overflow"]


@pytest.mark.parametrize(
    ("labels", "size"),
    [
        (b'block_size="16",kv_cache_size_tokens="None",num_gpu_blocks="10"', 160),
        (b'block_size="16",num_gpu_blocks="None"', None),
        (b'kv_cache_size_tokens="%b"' % (b"9" * 5000), None),
    ],
    ids=["blocks", "unknown", "absurd"],
)
def test_an_older_or_odd_vllm_gives_its_blocks_or_no_size(proxy, llm, labels, size):
    server = llm()
    server.failures["/metrics"] = 200, b"vllm:cache_config_info{%b} 1.0\n" % labels
    (worker,) = proxy(server).workers().values()
    assert (worker["cache"] or {}).get("size") == size and worker["llm_server"] == "vLLM"


@pytest.mark.parametrize("flags", [(), ("--affinity", "off")])
def test_what_would_overflow_waits_and_its_story_says_so(proxy, llm, gates, background, flags):
    running = proxy(llm(), *flags)
    path, long = "/v1/chat/completions", "word " * 4000
    first = background(running.http.post, f"{path}?gate=held", json=said("a" + long))
    running.until_pool(running=1)
    second = background(
        running.http.post, path, json=said("b" + long), headers={"X-Request-Id": "b"}
    )
    waiting = until(lambda: running.pool()["waiting_requests"])
    assert [each["waiting_for"] for each in waiting] == ["cache_full"]
    assert running.http.post("/v1/messages/count_tokens", json=said(long)).status_code == 200
    gates.open("held")
    assert first.result().status_code == second.result().status_code == 200
    assert "room in a KV cache" in str(running.story("b"))


def test_conversations_with_a_changing_billing_line_stay_on_their_workers(proxy, llm):
    running, mark = proxy([llm() for _ in range(3)]), {"cache_control": {"type": "ephemeral"}}

    def worker_for(topic, turn):
        billing = f"x-anthropic-billing-header: cch={topic}{turn};"
        system = [{"type": "text", "text": text} for text in (billing, "Be brief. " * 100)]
        texts = [f"Tell me of {topic}.", *["Yes.", "More."] * turn]
        messages = [
            {"role": ("user", "assistant")[n % 2], "content": [{"type": "text", "text": text}]}
            for n, text in enumerate(texts)
        ]
        messages[-1]["content"][0] |= mark
        body = {"model": BASE, "system": system, "messages": messages}
        return running.http.post("/v1/messages", json=body).json()["worker"]

    homes = {topic: worker_for(topic, 0) for topic in "abcdef"}
    assert len(set(homes.values())) == 3
    for turn, order in enumerate(["fedcba", "cafebd", "bdfeca"], 1):
        assert {topic: worker_for(topic, turn) for topic in order} == homes


@pytest.mark.parametrize("header", ["Snakeline-Key", "X-Claude-Code-Session-Id", "session-id"])
def test_a_named_conversation_stays_though_its_text_is_rewritten(proxy, llm, header):
    running = proxy([llm() for _ in range(3)])

    def workers_for(headers):
        post = running.http.post
        answers = [post("/v1/messages", json=said(f"{headers}{n}"), headers=headers) for n in "abc"]
        return {each.json()["worker"] for each in answers}

    assert (len(workers_for({header: "one"})), len(workers_for({}))) == (1, 3)
