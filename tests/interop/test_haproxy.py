"""Real HAProxy and curl as callers, and real HAProxy as a worker."""

import hashlib
import json
import subprocess

import pytest

from snakeline.workers.launch import free_port
from tests.support.haproxy import haproxy_config
from tests.support.running import client, until
from tests.support.standin import pattern


@pytest.fixture
def haproxy(tmp_path):
    processes = []

    def start(behind):
        port = free_port()
        config = tmp_path / f"{port}.cfg"
        lines = ("mode http", "option forwardfor", "http-reuse always", f"server behind {behind}")
        config.write_text(haproxy_config(port, *lines))
        processes.append(subprocess.Popen(["haproxy", "-db", "-f", config]))
        curl = ["curl", "-s", "--noproxy", "*", f"http://127.0.0.1:{port}/health"]
        until(lambda: subprocess.run(curl, capture_output=True).returncode == 0)
        return f"127.0.0.1:{port}"

    yield start
    for process in processes:
        process.kill()
        process.wait()


def test_between_two_haproxies(snakeline, haproxy, worker, gates):
    running = snakeline("proxy", haproxy(worker.name))
    with client(f"http://{haproxy(f'127.0.0.1:{running.port}')}") as http:
        data = pattern(5_000_000)
        answer = http.post("/work", content=iter([data[:10], data[10:]]))
        assert answer.json()["sha256"] == hashlib.sha256(data).hexdigest()
        assert worker.calls[-1].header("X-Forwarded-For") == ", ".join(["127.0.0.1"] * 3)
        assert http.get("/work?size=5000000").content == data
        assert http.head("/work?size=7").headers["Content-Length"] == "7"
        with http.stream("GET", "/work?events=a") as stream:
            events = filter(None, stream.iter_lines())
            assert next(events) == "data: first"
            gates.open("a")
            assert list(events) == ["data: a"]


@pytest.mark.parametrize("flag", ["--http1.0", "--http1.1", "--http2"])
def test_curl(proxy, worker, flag):
    data = pattern(2_000_000)  # Large enough for curl to ask before it sends.
    arguments = ["-sf", "--noproxy", "*", flag, "--data-binary", "@-", proxy(worker).url]
    answer = json.loads(subprocess.check_output(["curl", *arguments], input=data))
    assert answer["sha256"] == hashlib.sha256(data).hexdigest()
