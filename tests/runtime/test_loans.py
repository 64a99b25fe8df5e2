"""A model's only thread reads its last connection itself, and must give that back in time."""

import json
import subprocess
import sys
from contextlib import ExitStack
from tempfile import TemporaryDirectory

import httpx
import pytest

from tests.support.running import until

MODEL = """
import pathlib, threading, time
from typing import Annotated
import pydantic, snakeline

readers = []

def note_reader(text):
    readers.append(threading.current_thread() is threading.main_thread())
    if text == "exit":
        raise SystemExit
    return text

class Model:
    @snakeline.api
    def size(self, text: Annotated[str, pydantic.AfterValidator(note_reader)]):
        return len(text), readers[-1]

    @snakeline.api
    def hold(self):
        pathlib.Path("held").touch()
        while not pathlib.Path("open").exists():
            time.sleep(0.01)

    @snakeline.api
    def forever(self):
        try:
            while True:
                yield 1
        finally:
            pathlib.Path("closed").touch()
"""


@pytest.fixture
def connect(tmp_path):
    """Each client that it gives keeps one connection to the same worker."""
    (tmp_path / "model.py").write_text(MODEL)
    with ExitStack() as stack:
        path = stack.enter_context(TemporaryDirectory()) + "/socket"
        command = [
            sys.executable,
            "-m",
            "snakeline.runtime.python_worker",
            "model:Model",
            path,
            "1",
        ]
        worker = stack.enter_context(subprocess.Popen(command, cwd=tmp_path))
        stack.callback(worker.kill)

        def client():
            transport = httpx.HTTPTransport(uds=path, retries=6)
            made = httpx.Client(transport=transport, base_url="http://worker", timeout=30)
            return stack.enter_context(made)

        client.worker = worker
        yield client


def size_of(client, text):
    return client.post("/size", json={"text": text}).json()


def borrowed(client):
    """Its connection is on loan once the model's thread has read a call itself."""
    until(lambda: size_of(client, "four") == [4, True])
    return client


def test_what_is_no_small_call_is_answered_all_the_same(connect):
    client = connect()
    assert borrowed(client).get("/livez").status_code == 200
    assert borrowed(client).get("/size").status_code == 405
    assert borrowed(client).post("/size", json={}).status_code == 422
    assert size_of(borrowed(client), "exit")["exception"] == "SystemExit"
    assert size_of(borrowed(client), "x" * 1_000_000)[0] == 1_000_000
    pieces = (bytes([each]) for each in json.dumps({"text": "abc"}).encode())
    assert borrowed(client).post("/size", content=pieces).json()[0] == 3


def test_it_is_given_back_before_another_connections_call(connect, background, tmp_path):
    first = borrowed(connect())
    call = background(connect().post, "/hold")
    until((tmp_path / "held").exists)
    assert first.get("/livez").status_code == 200
    (tmp_path / "open").touch()
    assert call.result().status_code == 200


def test_it_is_given_back_before_a_stream(connect, tmp_path):
    with borrowed(connect()).stream("POST", "/forever") as answer:
        next(answer.iter_lines())
    until((tmp_path / "closed").exists)


def test_a_worker_that_has_borrowed_one_still_stops(connect):
    borrowed(connect())
    connect.worker.terminate()
    assert connect.worker.wait(30) == 0
