"""Real servers that do not state how many calls they run at once, from tests/interop/services."""

import os
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import httpx

from snakeline.workers.launch import free_port
from tests.support.running import client, until

MLSERVER = Path(__file__).parents[2] / ".venv-mlserver" / "bin" / "mlserver"
_UVICORN = (sys.executable, "-m", "uvicorn", "--no-access-log", "--port={port}")
_GUNICORN = (sys.executable, "-m", "gunicorn", "--no-control-socket", "--bind=127.0.0.1:{port}")
_MLSERVER_SETTINGS = (
    "MLSERVER_HOST=127.0.0.1",
    "MLSERVER_HTTP_PORT={port}",
    "MLSERVER_GRPC_PORT={grpc_port}",
    "MLSERVER_MODEL_NAME=timed",
    "MLSERVER_MODEL_IMPLEMENTATION=timed_mlserver.Blocking",
)
COMMANDS = {
    "uvicorn-blocking": (*_UVICORN, "timed_asgi:blocking"),
    "uvicorn-middleware": (*_UVICORN, "timed_asgi:wrapped"),
    "uvicorn-async": (*_UVICORN, "timed_asgi:awaiting"),
    "uvicorn-def": (*_UVICORN, "timed_asgi:threaded"),
    "gunicorn-sync": (*_GUNICORN, "timed_wsgi:app"),
    "gunicorn-threads": (*_GUNICORN, "--threads=4", "timed_wsgi:app"),
    "mlserver": ("env", *_MLSERVER_SETTINGS, MLSERVER, "start", "."),
}


class TimedServer:
    def __init__(self, kind, directory):
        self.port = free_port()
        self.name = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.name}"
        self.path = "/v2/models/timed/infer" if kind == "mlserver" else "/predict"
        ports = {"port": self.port, "grpc_port": free_port({self.port})}
        command = [str(word).format(**ports) for word in COMMANDS[kind]]
        env = os.environ | {"SERVER_NAME": self.name}
        self._process = subprocess.Popen(command, cwd=directory, env=env)

    def until_it_answers(self):
        def answers():
            assert self._process.poll() is None, "the server ended"
            with suppress(httpx.TransportError):
                return http.post(self.url + self.path, json=body(seconds=0)).is_success

        with closing(client()) as http:
            until(answers, timeout=90)

    def close(self):
        self._process.terminate()
        try:
            self._process.wait(30)
        finally:
            self._process.kill()


def body(**call):
    """It has the form that MLServer requires, and the other servers accept the same."""
    return {"inputs": [], "parameters": call}
