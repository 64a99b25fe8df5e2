"""The processes of a campaign, the links between them, and what can be done to each."""

import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from snakeline.workers.launch import free_port
from tests.chaos import rules
from tests.chaos.web import ask
from tests.support.models import ENV
from tests.support.running import SNAKELINE, clean_env, until
from tests.support.valkey import Link, Valkey

ON_THE_SOURCE = ("env", f"PYTHONPATH={Path(__file__).parents[2] / 'src'}", sys.executable)
SETTINGS = """
access_log = "json"
drain_timeout = "5s"
queue_timeout = "100s"
job_result_ttl = "1d"
health_interval = "1s"

[pools.calls]
proxy = {calls}
route = "/"
slots = {slots}
jobs = true
job_route = "/work"
job_attempts = 50

[pools.models]
proxy = {models}
route = "/v2"
slots = {slots}
models_per_worker = {models_per_worker}

[pools.chats]
proxy = {chats}
route = "/v1"
slots = {slots}

[pools.slow]
proxy = {slow}
route = "/slow"
slots = {slots}

[pools.pulled]
pull = true
pull_token = "{token}"
job_attempts = 50
"""


class Process:
    def __init__(self, directory, name, command):
        self._command, self._log = [*map(str, command)], directory / f"{name}.log"
        self._env = ENV | {"XDG_STATE_HOME": str(directory.absolute() / f"{name}.state")}
        self.start()

    def start(self):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=clean_env(self._env)
            )

    def kill(self):
        self.process.kill()
        self.process.wait()

    close = kill

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Stage(ExitStack):
    def set_up(self, directory, plants):
        self.directory, self._ports, self._worker_ports = directory, set(), []
        (home := directory / "store").mkdir()
        store = self._keep(Valkey(home))
        self.processes, self.links = {"store": store}, {}
        self.ports = [self._port() for _ in range(rules.DISPATCHERS)]
        self._admins = [self._port() for _ in range(rules.DISPATCHERS)]
        addresses = {pool: self._start_workers(pool) for pool in rules.WORKERS}
        (settings := directory / "snakeline.toml").write_text(
            SETTINGS.format(
                **addresses,
                slots=rules.SLOTS,
                models_per_worker=rules.MODELS_PER_WORKER,
                token=rules.PULL_TOKEN,
            )
        )
        for number, (port, admin) in enumerate(zip(self.ports, self._admins, strict=True)):
            name = f"dispatcher-{number}"
            (link,) = self.links[name] = [self._keep(Link(store.port))]
            planted = (*ON_THE_SOURCE, "-m", "tests.chaos.planted", ",".join(plants))
            command = [*(planted if plants and not number else SNAKELINE), "up", settings]
            command += ["--listen", f"127.0.0.1:{port}", "--admin", f"127.0.0.1:{admin}"]
            command += ["--state", f"redis://127.0.0.1:{link.port}"]
            self.processes[name] = self._keep(Process(directory, name, command))

    @contextmanager
    def suffering(self, target, way):
        process = self.processes[target]
        if way in ("cut", "stall"):
            for link in self.links[target]:
                getattr(link, way)()
            yield
            for link in self.links[target]:
                link.mend()
        elif way in ("kill", "stop", "pause"):
            getattr(process, way)()
            yield
            (process.resume if way == "pause" else process.start)()
        else:
            (sign := self.directory / f"{target}.sickness").symlink_to(way)  # It appears whole.
            yield
            sign.unlink()

    def until_whole(self):
        """For pacing only. No verdict rests on what snakeline says of itself.

        A worker may still be contained, so that the next faults meet that too. One that was killed
        for a moment may be starting behind its link before any probe has missed it.
        """
        until(lambda: all(map(_is_listening, self._worker_ports)), timeout=60)
        until(lambda: all(map(self._sees_all, self._admins)), timeout=60, every=0.2)

    def until_healed(self):
        """For pacing too. If a worker is never let back, the checker finds its slots unused."""
        give_up = time.monotonic() + rules.PATIENCE
        until(
            lambda: all(map(self._trusts_all, self._admins)) or time.monotonic() > give_up, 60, 0.2
        )

    def _trusts_all(self, admin):
        pools = [p for p in ask(admin, "/status")[1]["pools"] if p["name"] in ("calls", "chats")]
        states = {(worker["state"], worker["slots"]) for p in pools for worker in p["workers"]}
        return states == {("ready", rules.SLOTS)}

    def _sees_all(self, admin):
        with suppress(OSError):
            _, status = ask(admin, "/status", timeout=5)
            group = status["group"]
            return (group["state"], len(group["members"])) == ("joined", rules.DISPATCHERS) and all(
                sum(worker["state"] in ("ready", "contained") for worker in pool["workers"])
                == rules.WORKERS[pool["name"]]
                for pool in status["pools"]
                if pool["name"] != "pulled"
            )

    def _start_workers(self, pool):
        addresses = []
        for number in range(rules.WORKERS[pool]):
            name, ports = f"{pool}-{number}", self.ports
            if pool != "pulled":
                ports = [self._port() for _ in range(1 + (pool == "calls"))]
                self._worker_ports += ports
                http, *grpc = self.links[name] = [self._keep(Link(port)) for port in ports]
                addresses.append(
                    f"127.0.0.1:{http.port}" + "".join(f"?grpc={g.port}" for g in grpc)
                )
            command = [sys.executable, "-m", "tests.chaos.worker", self.directory, name, *ports]
            self.processes[name] = self._keep(Process(self.directory, name, command))
        return addresses

    def _port(self):
        self._ports.add(port := free_port(self._ports))
        return port

    def _keep(self, part):
        return self.enter_context(closing(part))
