"""A real llama.cpp, whose slots may share one context, is never sent more than that holds."""

from concurrent.futures import ThreadPoolExecutor

from tests.interop.test_llama_cpp import ROOT
from tests.support.running import until

SERVER = (
    *(ROOT / ".llama/bin/llama-server", "--model", ROOT / ".models/gpt2.gguf", "--offline"),
    *("--no-ui", "--threads", 1, "--port", "{port}"),
)


def four_at_once(running, text, stream=False):
    """Each has about 400 of the context's 1,024 tokens."""

    def complete(number):
        body = {"prompt": f"{number}{text}", "max_tokens": 24, "ignore_eos": True, "stream": stream}
        answer = running.http.post("/v1/completions", json=body, timeout=120)
        return answer.status_code, '"error"' in answer.text

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(complete, range(4))) == [(200, False)] * 4


def cache_of(running):
    (worker,) = running.workers().values()
    return worker["cache"]["size"], worker["cache"]["fails_on_overflow"]


def test_with_no_flags_prompts_that_each_fit_alone_wait_in_turn(snakeline):
    running = snakeline("run", "--", *SERVER)
    assert cache_of(running) == (1024, True)
    for stream in (False, True):
        four_at_once(running, " word" * 400, stream)
    assert not any("exceeded" in line for line in [*running.stdout, *running.stderr])
    assert any("waited_for=cache_full" in line for line in running.stdout)


def test_slots_with_contexts_of_their_own_are_not_held_back(snakeline):
    running = snakeline("run", "--", *SERVER, "--parallel", 4, "--ctx-size", 2048)
    assert cache_of(running) == (2048, False)
    four_at_once(running, " word" * 400)
    assert not any("waited_for" in line for line in running.stdout)


def test_a_server_that_is_busy_when_first_seen_is_examined_all_the_same(snakeline):
    first = snakeline("run", "--", *SERVER, "--parallel", 4, "--ctx-size", 4096)
    endless = {"prompt": "Go on.", "max_tokens": 900, "ignore_eos": True, "stream": True}
    with first.http.stream("POST", "/v1/completions", json=endless):
        (worker,) = first.workers().values()
        second = snakeline("proxy", worker["address"])
        until(lambda: cache_of(second) == (4096, False))


def test_a_shared_context_that_seemed_divided_is_found_out_and_nothing_is_lost(snakeline):
    running = snakeline("run", "--", *SERVER, "--cache-ram", 0)
    assert cache_of(running) == (4096, False)
    four_at_once(running, " word" * 400)
    assert cache_of(running) == (1024, True)
    assert [worker["failures"] for worker in running.workers().values()] == [0]
