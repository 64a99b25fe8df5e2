"""What a worker is belongs to that worker, and an answer that settles nothing is asked again."""

import json
from contextlib import ExitStack, closing

import pytest

from tests.support.raw import post
from tests.support.running import until
from tests.support.standin import StandIn, _send

MODELS = "/v1/models"


def listing(*owners):
    return 200, json.dumps({"data": [{"owned_by": owner} for owner in owners]})


VLLM = {MODELS: listing("vllm")}
WITH_A_KEY = {MODELS: (401, ""), "/load": (200, '{"server_load": 0}')}
LLAMA = {MODELS: listing("llamacpp"), "/props": (200, '{"total_slots": 3}')}


class Server(StandIn):
    """Its misses stand in for its answers until they are cleared. A status of 0 hangs up."""

    def __init__(self, gates, answers, misses):
        self.answers, self.misses, self.missed = answers, dict(misses), 0
        super().__init__(gates)

    def _answer(self, call):
        self.missed += call.target in self.misses
        if not (answer := (self.answers | self.misses).get(call.target)):
            return super()._answer(call)
        if answer[0]:
            _send(call, answer[0], answer[1].encode())
        return False


@pytest.fixture
def server(gates):
    with ExitStack() as stack:
        yield lambda answers, misses=(): stack.enter_context(
            closing(Server(gates, answers, misses))
        )


def test_the_others_keep_their_prefixes_and_cancelling_meanwhile(proxy, server, raw):
    late, *others = workers = [server(VLLM, {MODELS: (503, "")}), *map(server, [VLLM] * 3)]
    running = proxy(workers)
    prompt = {"prompt": "Once upon a time. " * 100}
    answers = [running.http.post("/v1/completions", json=prompt) for _ in range(3)]
    assert len({answer.json()["worker"] for answer in answers}) == 1

    callers = [raw(running, post("/work?gate=never")) for _ in workers]
    until(lambda: all(worker.running for worker in workers))
    for caller in callers:
        caller.close()
    until(lambda: all(worker.calls[-1].hung_up_on() for worker in others))
    until(lambda: sum("caller_left" in line for line in running.stdout) == 4)
    assert [each["running"] for each in running.workers().values()] == [1, 0, 0, 0]
    late.misses.clear()
    running.said(f"{late.name} has answered, and is vLLM")


def test_each_kind_of_miss_is_logged_once_and_asked_again(proxy, server):
    misses = [(0, ""), (500, ""), (429, ""), listing(), (200, '{"data": [')]
    vllms = [server(VLLM, {MODELS: miss}) for miss in misses]
    vllms.append(server(WITH_A_KEY, {"/load": (503, "")}))
    llama = server(LLAMA, {"/props": (0, "")})
    routeless = server(VLLM, {"/health": (429, "")})
    workers = [*vllms, llama, routeless]
    running = proxy(workers, "--health-interval", "50ms")

    def known():
        return [each["llm_server"] for each in running.workers().values()]

    until(lambda: all(worker.missed > 1 for worker in workers))
    assert known() == [None] * len(vllms) + ["llama.cpp", None]
    for worker in workers:
        worker.misses.clear()
    running.said("has answered, and is", times=len(vllms) + 1)
    until(lambda: known() == ["vLLM"] * len(vllms) + ["llama.cpp", "vLLM"])
    assert running.workers()[llama.name]["slots"] == 3
    assert sum("cannot tell what server" in line for line in running.stderr) == len(vllms) + 1

    llama.health = {"/health": 503}
    running.until_state(llama.name, "down")
    llama.misses["/props"], llama.health = (503, ""), {"/health": 200}
    running.until_state(llama.name, "ready")
    assert running.workers()[llama.name]["slots"] == 3
