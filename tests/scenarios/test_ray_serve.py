"""The Ray Serve report: ten messages to one WebSocket ingress, which calls ten workers."""

import json
import re
import subprocess
import sys
from pathlib import Path

from websockets.sync.client import connect

from tests.support.running import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "fan_out"
WORKERS = {f"inference-{index}" for index in range(10)}


def test_ten_messages_reach_ten_workers_and_each_is_accounted_for(snakeline):
    running = snakeline("up", EXAMPLE / "snakeline.toml", "--access-log", "json")
    url = running.url.replace("http", "ws")

    with connect(url, proxy=None) as socket:
        for _ in range(20):
            for number in range(10):
                socket.send(f"message {number}")
            answers = [json.loads(socket.recv(60)) for _ in range(10)]
            assert {answer["worker"] for answer in answers} == WORKERS
            assert {answer["result"] for answer in answers} == {f"MESSAGE {n}" for n in range(10)}
            assert all(answer["work_ms"] >= 24 and answer["wait_ms"] >= 0 for answer in answers)

    def calls():
        return [line for line in map(json.loads, running.stdout) if line["pool"] == "inference"]

    until(lambda: len(calls()) == 200)
    assert not [call for call in calls() if call["waited_for"]]

    shown = subprocess.check_output([sys.executable, EXAMPLE / "client.py", url], text=True)
    assert set(re.findall(r"(\S+) +wait +[\d.]+ ms +work +[\d.]+ ms", shown)) == WORKERS
    assert "10 calls on 10 workers" in shown


def test_every_workers_line_is_shown_however_alike_they_are(snakeline, tmp_path):
    (tmp_path / "talker.py").write_text("def talk():\n    print('the same line')\n")
    running = snakeline("serve", "talker:talk", "-n", 10, cwd=tmp_path)
    for _ in range(20):
        running.http.post("/predict").raise_for_status()
    for index in range(10):
        running.said(rf"\[worker-{index}\] the same line", times=2)
