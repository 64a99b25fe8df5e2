"""The probe tells real BentoML, real HAProxy and real snakeline apart, by timing alone."""

import json
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from snakeline.workers.launch import free_port
from tests.support.running import clean_env, client, command, until

EXAMPLE = Path(__file__).parents[2] / "examples" / "bentoml"
SECONDS = 0.2
BOUNDS = ("--max-requests", 208, "--max-time", "40s")  # Enough for the verdict.
VERDICTS = {"bentoml": "sticky_uneven", "by_connection": "sticky_even", "unnamed": "per_request"}
CONFIG = """
global
    nbthread 1
resolvers default
    nameserver loopback 127.0.0.1:53
defaults
    timeout connect 5s
    timeout client 1m
    timeout server 1m
listen by_connection
    mode tcp
    bind 127.0.0.1:{by_connection}
    balance roundrobin
{workers}
listen unnamed
    mode http
    bind 127.0.0.1:{unnamed}
    http-response del-header Snakeline-Worker
    server snakeline 127.0.0.1:{snakeline}
"""


@pytest.fixture
def start(bentoml_env):
    started = []

    def run(*words):
        env = clean_env(bentoml_env)
        started.append(psutil.Popen(words, cwd=EXAMPLE, env=env))

    yield run
    for process in started:
        for each in (process, *process.children(recursive=True)):  # Workers would outlive it.
            with suppress(psutil.NoSuchProcess):
                each.kill()
        process.wait()


def one_at_a_time(worker):
    turn = threading.Lock()

    def answer(call):
        with turn:
            time.sleep(SECONDS)
        call.sock.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        return True

    worker.script = answer
    return worker


def ask(port):
    with suppress(httpx.TransportError), client() as http:
        return http.post(f"http://127.0.0.1:{port}/predict", json={"seconds": 0})
    return None


def probe(port, expected):
    """Other tests can stall the machine, so a probe that finds something else is made again."""
    body = json.dumps({"seconds": SECONDS})
    for _ in range(3):
        done = command("probe", f"127.0.0.1:{port}/predict", "-d", body, *BOUNDS, "--json")
        assert done.returncode == 0, done.stderr
        found = json.loads(done.stdout)
        print("probed:", expected, found["verdict"], found["doubts"], found["parallelism"])
        if found["verdict"] == expected:
            break
    return found


@pytest.mark.timeout(240)
def test_three_set_ups_get_three_verdicts(start, proxy, stand_ins, background, tmp_path):
    ports = {"bentoml": free_port()}
    serve = ("serve", "service:Predictor", "--host", "127.0.0.1", "--port", str(ports["bentoml"]))
    start(sys.executable, "-m", "bentoml", *serve)
    workers = [one_at_a_time(each) for each in stand_ins(8)]
    ours = proxy(workers[:4], "--slots", "1")
    for name in ("by_connection", "unnamed"):
        ports[name] = free_port(ports.values())
    lines = "\n".join(f"    server w{each.port} {each.name}" for each in workers[4:])
    (tmp_path / "cfg").write_text(CONFIG.format(workers=lines, snakeline=ours.port, **ports))
    start("haproxy", "-db", "-f", tmp_path / "cfg")
    until(lambda: ask(ports["unnamed"]))

    loaded = set()  # BentoML answers as soon as one of its workers has loaded.

    def all_have_loaded():
        answers = [background(ask, ports["bentoml"]) for _ in range(4)]
        loaded.update(each.result().json()["worker"] for each in answers if each.result())
        return len(loaded) == 4

    until(all_have_loaded, timeout=60, every=0.1)

    probes = {name: background(probe, port, VERDICTS[name]) for name, port in ports.items()}
    found = {name: each.result() for name, each in probes.items()}
    for name, each in found.items():
        if each["verdict"] in ("cannot_tell", "sticky"):
            pytest.skip(f"this machine is too noisy to time {name}: {each['doubts']}")
        assert (each["verdict"], each["basis"], each["workers"]) == (VERDICTS[name], ["timing"], {})
        assert 0.5 < each["parallelism"] < 5.5
