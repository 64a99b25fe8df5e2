"""Swapped servers with each other feature, through the real command.

Two models take turns on one card, so every feature must hold across a swap.
"""

import asyncio
import json

import pytest
import websockets

from tests.support.file_gate import FileGate
from tests.support.jobs import Jobs
from tests.support.rack import ONE_CARD, Rack, answer, chat, model, table
from tests.support.running import until


@pytest.fixture
def swapping(snakeline, tmp_path):
    def start(*flags, more="", **keys):
        rack = Rack(tmp_path)
        rack.write(ONE_CARD, table("a", 20, "slots=1", **keys), table("b", 20), more)
        running = snakeline("up", *flags, rack.file, env=rack.env())
        running.rack, running.gate = rack, FileGate(tmp_path / "gate")
        return running

    return start


def keep_busy(running, background, name="b", **options):
    call = background(answer, running, name, gate=running.gate.name, **options)
    running.gate.reached()
    return call


def test_priorities_and_stated_slots(swapping, background):
    running, calls = swapping(), {}
    keep_busy(running, background)
    for priority in ("low", "high"):
        headers = {"Snakeline-Priority": priority, "X-Request-Id": priority}
        calls[priority] = background(answer, running, "a", headers=headers)
        running.until_pool("a", waiting=len(calls))
    running.gate.open()
    assert all(each.result() for each in calls.values())
    assert "priority" in {part["cause"] for part in running.story("low")["parts"]}


def test_a_models_own_queue_timeout_and_a_deadline(swapping, background):
    running = swapping(queue_timeout="1s")
    busy = keep_busy(running, background)
    assert chat(running, "a", {"Snakeline-Timeout": "20ms"}).json()["code"] == "deadline"
    assert chat(running, "a").json()["code"] == "model_not_loaded"
    running.gate.open()
    assert busy.result() and running.rack.starts == ["b"]


def test_tenants_are_kept_off_a_servers_state_and_strangers_start_nothing(swapping):
    running, key = swapping("--tenant-key", "web=k"), {"Authorization": "Bearer k"}
    assert chat(running, "a").status_code == running.http.get("/v1/models").status_code == 401
    assert running.http.post("/sleep?model=a", headers=key).status_code == 403
    assert not running.rack.starts and answer(running, "a", headers=key)


def test_jobs(swapping):
    running = swapping("--jobs")
    queues = [Jobs(running, name) for name in "abab"]
    submitted = [each.run({"model": "whatever"}) for each in queues]
    done = [each.until(job, "COMPLETED") for each, job in zip(queues, submitted, strict=True)]
    assert [each["output"]["asked"] for each in done] == list("abab")


def test_a_drained_worker_is_not_started(swapping, background):
    running = swapping()
    assert running.command("drain", "a-0").returncode == 0
    waiting = background(answer, running, "a")
    running.until_pool("a", waiting=1)
    assert answer(running, "b") and running.rack.starts == ["b"]
    running.command("resume", "a-0")
    assert waiting.result()["model"] == "a"


def test_a_caller_that_leaves_before_its_turn_causes_no_swap(swapping, background, raw):
    running = swapping()
    busy = keep_busy(running, background)
    caller = raw(running, b"POST /v1/completions?model=a HTTP/1.1\r\nHost: x\r\n\r\n")
    running.until_pool("a", waiting=1)
    caller.close()
    running.until_pool("a", waiting=0)
    running.gate.open()
    assert busy.result() and answer(running, "b") and running.rack.starts == ["b"]


def test_a_hung_server_is_replaced(swapping):
    running = swapping(work_timeout="2s")
    assert chat(running, "a", gate=running.gate.name).json()["code"] == "work_timeout"
    assert answer(running, "a") and running.rack.starts == ["a", "a"]


def test_a_group(swapping, valkey):
    running = swapping("--state", valkey.url)
    assert [answer(running, name)["model"] for name in "aba"] == list("aba")


APP = """
import snakeline

class Caller:
    def __call__(self, word: str) -> str:
        return snakeline.connect(pool="shout")(word)

def shout(word: str) -> str:
    return word.upper()

async def echo(scope, receive, send):
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        while (message := await receive())["type"] == "websocket.receive":
            await send({"type": "websocket.send", "text": message["text"]})
"""


def test_python_models_that_call_each_other_and_a_websocket(swapping, tmp_path):
    (tmp_path / "app.py").write_text(APP)
    tables = (
        f'[models.{name.lower()}]\nserve = "app:{name}"\nmemory = "5GiB"\n'
        for name in ("Caller", "shout", "echo")
    )
    running = swapping(more="".join(tables))
    assert running.http.post("/predict", json={"model": "caller", "word": "a"}).json() == "A"

    async def talk():
        async with websockets.connect(
            f"ws://127.0.0.1:{running.port}/?model=echo", proxy=None
        ) as ws:
            waiting = asyncio.create_task(asyncio.to_thread(answer, running, "a"))
            await asyncio.to_thread(until, lambda: model(running, "a")["waits_to_load"])
            await ws.send(json.dumps("still there"))
            assert json.loads(await ws.recv()) == "still there"
        return await waiting

    assert asyncio.run(talk())["model"] == "a"
