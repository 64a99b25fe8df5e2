"""Start the command as a fork of a template, which saves the half second of its imports.

Commands that are alive together, or follow one another, have different templates. So they hash
strings differently, as commands that are started afresh do.
"""

import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path

TEMPLATE = (sys.executable, "-P", Path(__file__).with_name("template.py"))
READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "LD_")


class Templates:
    def __init__(self, env):
        self._env = env
        self._started = []
        self._idle = deque()  # Of links to templates.
        self._lock = threading.Lock()

    def suit(self, env):
        """A fork cannot take on what Python reads only as it starts."""
        return _fixed_at_start(env) == _fixed_at_start(self._env)

    def fork(self, arguments, env, cwd):
        with self._lock:
            link = self._idle.popleft() if len(self._idle) > 1 else self._start()
        request = {"arguments": arguments, "env": env, "cwd": str(Path(cwd or ".").resolve())}
        return Fork(link, request, self._idle.append)

    def close(self):
        for process, link in self._started:
            with process, link:
                process.kill()

    def _start(self):
        link, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with far:
            process = subprocess.Popen(
                [*TEMPLATE, str(far.fileno())],
                # Python sets its streams up for what they are at its start, and a fork's are pipes.
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=self._env,
                pass_fds=[far.fileno()],
            )
        self._started.append((process, link))
        assert link.recv(32), process.stderr.read().decode()
        return link


class Fork:
    """As much of a `Popen` with piped text as the tests use."""

    def __init__(self, link, request, give_back):
        self.args = request["arguments"]
        self.returncode = None
        self._link = link
        self._give_back = give_back
        self._lock = threading.Lock()
        readings, writings = zip(os.pipe(), os.pipe(), strict=True)
        self.stdout, self.stderr = map(os.fdopen, readings)
        socket.send_fds(link, [json.dumps(request).encode()], writings)
        for descriptor in writings:
            os.close(descriptor)
        self.pid = int(link.recv(32))

    def poll(self):
        with self._lock:
            if self.returncode is None and _has_spoken(self._link, 0):
                self.returncode = int(self._link.recv(32))
                self._give_back(self._link)
        return self.returncode

    def wait(self, timeout=None):
        if self.poll() is None and not _has_spoken(self._link, timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _has_spoken(link, timeout):
    with selectors.DefaultSelector() as selector:
        selector.register(link, selectors.EVENT_READ)
        return bool(selector.select(timeout))


def _fixed_at_start(env):
    """Of PYTHONPATH, that is only where it finds snakeline."""
    paths = env.get("PYTHONPATH", "").split(os.pathsep)
    homes = [path for path in paths if path and Path(path, "snakeline").is_dir()]
    return {k: v for k, v in env.items() if k.startswith(READ_AT_START)} | {"PYTHONPATH": homes}
