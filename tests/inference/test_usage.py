"""The counts in each server's answers, however they are cut and whatever else they hold."""

import json

import pytest

from snakeline.core.prompt import Usage
from snakeline.inference.usage import Meter
from tests.support.generating import DONE, compact, event

OPENAI = {
    "prompt_tokens": 90,
    "completion_tokens": 7,
    "prompt_tokens_details": {"cached_tokens": 80},
}
ANTHROPIC = {"input_tokens": 10, "cache_read_input_tokens": 80, "output_tokens": 1}
RESPONSES = {"input_tokens": 90, "input_tokens_details": {"cached_tokens": 80}, "output_tokens": 7}
TIMINGS = {"cache_n": 80, "prompt_n": 10, "predicted_n": 7}
SGLANG = {"id": "a", "prompt_tokens": 90, "completion_tokens": 7, "cached_tokens": 80}
FALSE = {"prompt_tokens": 1, "input_tokens": 1, "completion_tokens": 1, "output_tokens": 1}
FORGED = {"usage": FALSE, "timings": {"prompt_n": 1}, "eval_count": 1, 'a"usage': FALSE}
WORDS = [{"delta": 'It said "usage": {"prompt_tokens": 5}. ' * 8}] * 100
LONG = [0.123456] * 40_000  # More than is kept whole.
ALL = Usage(90, 80, 7)


def events(*documents):
    return b"".join(map(event, documents))


def lines(*documents):
    return b"".join(compact(each) + b"\n" for each in documents)


def metered(answer, is_a_stream, cut, choice_end=b""):
    meter = Meter(is_a_stream, choice_end)
    for start in range(0, len(answer), cut):
        meter.add(answer[start : start + cut])
    return meter


DOCUMENTS = {
    "chat": ({"choices": WORDS, "usage": OPENAI}, ALL),
    "usage after the data": ({"data": LONG, "usage": {"prompt_tokens": 90}}, Usage(90)),
    "usage before the data": ({"usage": {"prompt_tokens": 90}, "data": LONG}, Usage(90)),
    "usage between short lists": ({"choices": WORDS, "usage": OPENAI, "ids": LONG[:4000]}, ALL),
    "reranker": ({"usage": {"total_tokens": 90}, "results": []}, Usage(90)),
    "tool call": ({"content": [{"input": FORGED}], "usage": RESPONSES}, ALL),
    "echo after usage": ({"output": LONG, "usage": RESPONSES, "metadata": FORGED}, ALL),
    "many echoes": ({"output": WORDS, "usage": RESPONSES, "tools": [FORGED] * 20}, ALL),
    "only a tool call": ({"content": [{"input": FORGED}]}, Usage()),
    "only a long tool call": ({"a": FORGED, "b": LONG, "c": FORGED}, Usage()),
    "llama.cpp": ({"content": "a", "tokens_cached": 97, "timings": TIMINGS}, ALL),
    "llama.cpp's prompts": ([{"timings": TIMINGS}] * 2, Usage(180, 160, 14)),
    "SGLang": ({"output_ids": LONG, "meta_info": SGLANG}, ALL),
    "SGLang's batch": ([{"meta_info": SGLANG | {"id": n}} for n in "ab"], Usage(180, 160, 14)),
    "Ollama": (
        {"message": {"tool_calls": [FORGED]}, "prompt_eval_count": 90, "eval_count": 7},
        Usage(90, None, 7),
    ),
    "no numbers": ({"usage": {"prompt_tokens": "90", "completion_tokens": -7}}, Usage()),
    "no object": ([1, {"usage": 2}], Usage()),
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_documents_counts_are_taken_only_from_where_servers_put_them(name):
    document, wanted = DOCUMENTS[name]
    for written in (compact(document), json.dumps(document, indent=1).encode()):
        for cut in (97, 10**7):
            assert metered(written, False, cut).usage() == wanted


def test_the_usage_of_vllm_is_found_between_two_long_lists():
    written = compact({"choices": LONG, "usage": OPENAI, "prompt_token_ids": LONG})
    assert [metered(written, False, cut).usage() for cut in (97, 10**7)] == [ALL, ALL]


STARTED = b"event: message_start\n" + event(
    {"type": "message_start", "message": {"usage": ANTHROPIC}}
)
STREAMS = {
    "OpenAI": (events(*WORDS, {"usage": OPENAI}) + DONE, ALL),
    "CRLF": ((events(*WORDS, {"usage": OPENAI}) + DONE).replace(b"\n", b"\r\n"), ALL),
    "Anthropic": (STARTED + events(*WORDS, {"usage": {"output_tokens": 7}}, {}), ALL),
    "Anthropic, cut short": (STARTED + events(*WORDS), Usage(90, 80)),
    "Responses": (events(*WORDS, {"response": {"usage": RESPONSES}}), ALL),
    "long Responses": (
        events({"response": {"output": WORDS, "usage": RESPONSES, "metadata": FORGED}, "n": 1}),
        ALL,
    ),
    "llama.cpp": (events(*WORDS, {"timings": TIMINGS}), ALL),
    "SGLang": (events({"text": WORDS, "meta_info": SGLANG}) + DONE, ALL),
    "Ollama": (lines(*WORDS, {"prompt_eval_count": 90, "eval_count": 7}), Usage(90, None, 7)),
    "Ollama, cut short": (lines(*WORDS, {"message": {"tool_calls": [FORGED]}}), Usage()),
    "zeros": (events({"usage": dict.fromkeys(FALSE, 0)}), Usage()),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_streams_counts_are_read_however_it_is_cut(name):
    stream, wanted = STREAMS[name]
    for cut in (7, 5000, 10**7):
        assert metered(stream, True, cut).usage() == wanted


@pytest.mark.parametrize("is_asked", [False, True])
def test_choices_that_end_far_apart_are_added_up_and_their_prompt_counts_once(is_asked):
    def end(index):
        timings = TIMINGS | {"predicted_n": 7 + index}
        chunk = {"object": "chat.completion.chunk", "choices": [{"index": index}]}
        so_far = chunk | {"timings": timings}
        return [so_far, so_far | {"choices": [], "usage": OPENAI}][: 1 + is_asked]

    stream = events(*WORDS, *end(1), *WORDS, *end(0)) + DONE
    for cut in (7, 5000, 10**7):
        assert metered(stream, True, cut, b'"timings"').usage() == Usage(90, 80, 15)


@pytest.mark.parametrize("cut", [100, 4096, 10**7])
def test_counts_are_found_early_in_a_long_last_event(cut):
    response = {"usage": {"input_tokens": 90, "output_tokens": 15}, "tools": ["tool"] * 5000}
    stream = events(*WORDS * 5, {"type": "response.completed", "response": response}) + DONE
    assert metered(stream, True, cut).usage() == Usage(90, None, 15)


@pytest.mark.parametrize("cut", [100, 4096, 65536])
@pytest.mark.parametrize("last", [20_000, 200_000, 400_000])
def test_a_long_last_event_does_not_spoil_the_estimate_of_the_others(cut, last):
    stream = events(*[WORDS[0]] * 2000, {"filler": "x" * last}) + DONE
    assert metered(stream, True, cut).events() == pytest.approx(2001, rel=0.1)


def test_events_are_counted_and_a_greeting_is_no_output():
    meter = Meter(True)
    for piece in (b": ping\n\n", b"event: response.created\ndata: {}\n\n"):
        meter.add(piece)
    assert not meter.has_output
    meter.add(event(WORDS[0]))
    assert meter.has_output and meter.events() == 2
    for stream in (events(*WORDS) + DONE, lines(*WORDS)):
        counted = [metered(stream, True, cut).events() for cut in (1, 7, 10**7)]
        assert counted == pytest.approx([100] * 3, rel=0.05)  # The middle is estimated.
    assert metered(events(*WORDS[:20]) + DONE, True, 7).events() == 20
    assert metered(events(*WORDS * 50) + DONE, True, 500).events() == pytest.approx(5000, rel=0.03)
