"""A real Valkey server, and a link to a port that can be cut.

STORE_PROGRAM names another server to use, such as redis-server.
"""

import os
import re
import signal
import socket
import subprocess
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

import hiredis

from snakeline.workers.launch import free_port
from tests.support.running import until

PROGRAM = os.environ.get("STORE_PROGRAM") or Path(__file__).parents[2] / ".valkey/bin/valkey-server"
# It outlasts a kill. Syncs would add only that a slow disk looks like an outage.
PERSISTENCE = ("--appendonly", "yes", "--appendfsync", "no")
JOB_NEWS = re.compile(rb"[*>]3\r\n\$7\r\nmessage\r\n.*\n.*jobs-\d+:.*\n.*\n.*\n")


class Valkey:
    def __init__(self, directory, *options):
        """In an option, {port} is its port."""
        self.directory = directory
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._socket = str(directory / "s")
        self._command = [PROGRAM, "--bind", "127.0.0.1", "--port", self.port, "--dir", directory]
        self._command += ["--unixsocket", self._socket, "--save", "", "--logfile", "log"]
        self._command += [*PERSISTENCE, *options]
        self.start()

    def start(self, empty=False):
        for path in self.directory.glob("appendonlydir/*") if empty else ():
            path.unlink()
        command = [str(word).replace("{port}", str(self.port)) for word in self._command]
        self.process = subprocess.Popen(command)
        until(self._answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    close = kill

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def ask(self, *command):
        reader = hiredis.Reader(encoding="utf-8", errors="replace")
        with socket.socket(socket.AF_UNIX) as sock:
            sock.connect(self._socket)
            sock.sendall(hiredis.pack_command(command))
            while (reply := reader.gets()) is False:
                if not (data := sock.recv(2**16)):
                    raise ConnectionResetError
                reader.feed(data)
        return reply

    def leases(self):
        return self.ask("HLEN", "snakeline:{default}:leases")

    def _answers(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        with suppress(OSError):
            return "LOADING" not in str(self.ask("PING"))


class Link:
    """Passes connections on to a port on loopback, until it is cut."""

    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.port = self._listener.getsockname()[1]
        self._sockets = set()
        self._passes = threading.Event()
        self._replies_pass = threading.Event()
        self._subscribers = set()
        self.held = self.late_news = b""
        self.mend()
        threading.Thread(target=self._accept, daemon=True).start()

    def stall(self):
        """Nothing passes, and nobody is told. What was sent arrives once it is mended."""
        self._passes.clear()

    def hold_replies(self):
        """Only connections that have subscribed hear from the store, so news overtakes replies."""
        self._replies_pass.clear()

    def hold_news(self):
        """News of jobs is kept until the link is mended, so replies overtake it."""
        self._holds_news = True

    def cut(self):
        self._refuses = True
        for sock in list(self._sockets):
            _shut(sock)

    def mend(self):
        self._refuses = self._holds_news = False
        self._passes.set()
        self._replies_pass.set()

    def close(self):
        self.cut()
        self._passes.set()
        self._replies_pass.set()
        _shut(self._listener)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._join, args=(near,), daemon=True).start()

    def _join(self, near):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as far:
            self._sockets |= {near, far}
            if not self._refuses:
                answers = far, near, partial(self._sift_answers, near)
                back = threading.Thread(target=self._carry, args=answers, daemon=True)
                back.start()
                self._carry(near, far, partial(self._note_commands, near))
                back.join()
            self._sockets -= {near, far}

    def _note_commands(self, near, data):
        if b"SUBSCRIBE" in data:
            self._subscribers.add(near)
        return data

    def _sift_answers(self, near, data):
        if near not in self._subscribers:
            if not self._replies_pass.is_set():
                self.held += data
                self._replies_pass.wait()
        elif self._holds_news:
            self.late_news += b"".join(JOB_NEWS.findall(data))
            return JOB_NEWS.sub(b"", data)
        elif self.late_news:
            near.sendall(self.late_news)
            self.late_news = b""
        return data

    def _carry(self, source, sink, sift):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2**16):
                data = sift(data)
                self._passes.wait()
                sink.sendall(data)
        self._passes.wait()
        _shut(sink)


def _shut(sock):
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
