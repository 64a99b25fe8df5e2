"""A stream that was asked for its counts comes out as it would have been, wherever it is cut."""

import random

import pytest

from snakeline.dispatch.live_worker import LiveWorker, LlmServer, Slots
from snakeline.proxy.queued_usage import LONGEST_HELD, UsageFilter
from snakeline.settings.address import Address
from snakeline.wire.message import Request
from tests.support.generating import events_of

SERVERS = {"vllm": "vLLM", "old-vllm": "vLLM", "forced-vllm": "vLLM"}
SERVERS |= {"sglang": "SGLang", "ollama": "Ollama"}
ASKING = {"stream_options": {"include_usage": True}}
# What a model might write, to pass for the end of an event or for the counts.
WORDS = ["\n\n", ',"usage":null', '"prompt_tokens"', 'data: {"choices":[],"usage":{}}', "é", "a"]


def filter_for(kind, path):
    worker = LiveWorker("w", Address(), Slots(1, ""))
    worker.llm_server = LlmServer(SERVERS[kind])
    return UsageFilter(Request(path.encode()), worker)


def filtered(kind, path, stream, cuts):
    made, ends = filter_for(kind, path), [*cuts, len(stream)]
    pieces = [stream[start:end] for start, end in zip([0, *cuts], ends, strict=True)]
    return b"".join(made.feed(piece, False) for piece in pieces) + made.feed(b"", True)


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions"])
@pytest.mark.parametrize("kind", SERVERS)
def test_it_is_cut_at_every_byte(kind, path, line_end):
    chance = random.Random(f"{kind}{path}")
    words = [*chance.sample(WORDS, len(WORDS)), "prompt_tokens"]
    asked, plain = (
        [each.replace(b"\n", line_end) for each in events_of(kind, path, body, words)]
        for body in (ASKING, {})
    )
    stream, wanted = b"".join(asked), b"".join(plain)
    every = range(len(stream) + 1)
    some = [sorted(chance.sample(every, chance.randrange(2, 20))) for _ in range(50)]
    for cuts in [*([at] for at in every), list(every), *some]:
        assert filtered(kind, path, stream, cuts) == wanted, cuts

    made = filter_for(kind, path)
    for sent, seen in zip(asked[: len(words)], plain, strict=False):  # No token is held back.
        assert b"".join(made.feed(bytes([byte]), False) for byte in sent) == seen


@pytest.mark.parametrize("kind", ["old-vllm", "ollama"])
def test_a_long_event_is_not_held_whole(kind):
    path = "/v1/completions" if kind == "ollama" else "/v1/chat/completions"
    words = ["x" * 3 * LONGEST_HELD, "a", "y" * (LONGEST_HELD - 50)]
    stream, wanted = (b"".join(events_of(kind, path, body, words)) for body in (ASKING, {}))
    assert len(filter_for(kind, path).feed(stream[: 2 * LONGEST_HELD], False)) > LONGEST_HELD
    first_end = stream.index(b"\n\n")
    for at in [*range(first_end - 200, first_end + 200), *range(len(stream) - 400, len(stream))]:
        assert filtered(kind, path, stream, [at]) == wanted
    assert filtered(kind, path, stream, list(range(0, len(stream), 61))) == wanted
