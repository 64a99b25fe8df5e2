"""Run the real `snakeline` command, and watch it from outside."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import httpx
from prometheus_client.parser import text_string_to_metric_families

SNAKELINE = (sys.executable, "-m", "snakeline")
STAND_IN = (sys.executable, str(Path(__file__).with_name("standin.py")))
ANY_PORTS = ("--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0")
IS_TUNED = os.environ.get("BUILD_SNAKELINE") == "tuned"  # As under make.
SETTINGS = {}  # Variables for every command.
templates = None  # While this is set, commands are forked from them.


def until(condition, timeout=30, every=0.005):
    """Wait for a condition, and return what made it true."""
    began = time.monotonic()
    while not (found := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, "the awaited condition never came true"
        time.sleep(max(every, min(waited / 10, 0.1)))  # Asking costs CPU that other tests need.
    return found


def clean_env(extra=None):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("SNAKELINE_")}
    return inherited | SETTINGS | (extra or {})


def start(program, arguments, env, cwd):
    arguments, env = [*map(str, arguments)], clean_env(env)
    if templates and program == SNAKELINE and templates.suit(env):
        return templates.fork(arguments, env, cwd)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*program, *arguments], env=env, cwd=cwd, **pipes)


def command(*arguments, env=None, cwd=None):
    """Run a command that ends by itself."""
    process = start(SNAKELINE, arguments, env, cwd)
    with process.stdout, process.stderr, ThreadPoolExecutor() as threads:
        outputs = [threads.submit(stream.read) for stream in (process.stdout, process.stderr)]
        try:
            status = process.wait(90)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, status, *(each.result() for each in outputs))


def client(base_url="", **options):
    # Well inside the five seconds after which the admin port closes an idle connection.
    limits = httpx.Limits(max_connections=None, keepalive_expiry=2)
    options = {"timeout": 60, "trust_env": False, "verify": False, "limits": limits} | options
    return httpx.Client(base_url=base_url, **options)


class Running:
    def __init__(
        self, verb, *arguments, env=None, cwd=None, wrapper=(), token=None, program=SNAKELINE
    ):
        self.stdout, self.stderr = [], []
        self.process = start((*wrapper, *program), (verb, *ANY_PORTS, *arguments), env, cwd)
        self._token = token
        self._readers = [
            threading.Thread(target=_collect, args=pair, daemon=True)
            for pair in ((self.process.stdout, self.stdout), (self.process.stderr, self.stderr))
        ]
        for reader in self._readers:
            reader.start()

    def connect(self):
        self.url, self.admin_url = self.said(r"listening on (\S+), admin on (\S+)").groups()
        self.port = int(self.url.rpartition(":")[2])
        self.http = client(self.url)
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        self.admin = client(self.admin_url.replace("0.0.0.0", "127.0.0.1"), headers=headers)

    def said(self, pattern, times=1):
        """Wait until standard error has matched that many times."""

        def find():
            ended = not self._readers[1].is_alive()
            matches = [match for line in list(self.stderr) if (match := re.search(pattern, line))]
            assert len(matches) >= times or not ended, f"it ended without saying {pattern!r}"
            return len(matches) >= times and matches[times - 1]

        return until(find, timeout=90)

    def status(self):
        return self.admin.get("/status").raise_for_status().json()

    def pool(self, name=None):
        return next(pool for pool in self.status()["pools"] if name in (None, pool["name"]))

    def workers(self, pool=None):
        return {worker["name"]: worker for worker in self.pool(pool)["workers"]}

    def members(self):
        return self.status()["group"]["members"]

    def until_members(self, count):
        until(lambda: len(self.members()) == count)

    def until_group(self, state):
        until(lambda: self.status()["group"]["state"] == state)

    def story(self, id_):
        """The latest, whose parts must add up."""
        found = self.admin.get(f"/requests/{quote(id_, safe='')}").raise_for_status().json()
        story = found["stories"][0]
        assert abs(sum(part["ms"] for part in story["parts"]) - story["total_ms"]) < 1e-6
        return story

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.admin.get("/metrics").text)
        samples = [s for each in families for s in each.samples if s.name == f"snakeline_{name}"]
        (value,) = (each.value for each in samples if labels.items() <= each.labels.items())
        return value

    def until_pool(self, name=None, **wanted):
        until(lambda: wanted.items() <= self.pool(name).items())

    def until_state(self, worker, state):
        until(lambda: self.workers().get(worker, {}).get("state") == state)

    def command(self, *arguments):
        return command(*arguments, "--admin-url", self.admin_url)

    def wait(self):
        status = self.process.wait(60)
        for reader in self._readers:
            reader.join(10)
        return status

    def close(self):
        for each in (getattr(self, "http", None), getattr(self, "admin", None)):
            if each is not None:
                each.close()
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        self.process.send_signal(2)  # A second signal: stop now.
        try:
            self.wait()
        finally:
            self.process.kill()
            print("\n".join(self.stdout[-30:] + self.stderr[-100:]))  # Shown if the test failed.


def _collect(stream, lines):
    with stream:
        for line in stream:
            lines.append(line.rstrip("\n"))
