"""The Ray Serve report: ten messages to one WebSocket ingress, which calls ten workers."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
from websockets.sync.client import connect

from tests.support.running import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "fan_out"
WORKERS = {f"inference-{index}" for index in range(10)}


def test_ten_messages_reach_ten_workers_and_each_is_accounted_for(snakeline, background):
    running = snakeline("up", EXAMPLE / "snakeline.toml", "--access-log", "json")
    url = running.url.replace("http", "ws")
    processes = [psutil.Process(each["pid"]) for each in running.workers("inference").values()]

    @contextmanager
    def all_at_once():
        """No call ends before the tenth has begun, however slowly they are sent."""
        with ExitStack() as stack:
            for process in processes:
                process.suspend()
                stack.callback(process.resume)
            yield
            running.until_pool("inference", running=10)

    with connect(url, proxy=None) as socket:
        for _ in range(4):  # Too few for a busy machine to make a worker count as slow.
            with all_at_once():
                for number in range(10):
                    socket.send(f"message {number}")
            answers = [json.loads(socket.recv(60)) for _ in range(10)]
            assert {answer["worker"] for answer in answers} == WORKERS
            assert {answer["result"] for answer in answers} == {f"MESSAGE {n}" for n in range(10)}
            assert min(answer["work_ms"] for answer in answers) >= 24  # The model sleeps for 25.

    def calls():
        return [line for line in map(json.loads, running.stdout) if line["pool"] == "inference"]

    until(lambda: len(calls()) == 40)
    assert {call["waited_for"] for call in calls()} == {None}

    with all_at_once():
        client = background(subprocess.check_output, [sys.executable, EXAMPLE / "client.py", url])
    shown = client.result().decode()
    assert set(re.findall(r"(\S+) +wait +[\d.]+ ms +work +[\d.]+ ms", shown)) == WORKERS
    assert "10 calls on 10 workers" in shown


def test_every_workers_line_is_shown_however_alike_they_are(snakeline, tmp_path):
    (tmp_path / "talker.py").write_text("def talk():\n    print('the same line')\n")
    running = snakeline("serve", "talker:talk", "-n", 10, cwd=tmp_path)
    for _ in range(20):
        running.http.post("/predict").raise_for_status()
    for index in range(10):
        running.said(rf"\[worker-{index}\] the same line", times=2)
