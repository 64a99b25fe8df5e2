"""A stand-in worker that keeps its own records, so no verdict rests on snakeline's counters.

It parses with h11, which shares no code with snakeline's parser. Tests run it on a thread, or as a
process: python standin.py PORT_OR_SOCKET

What it does is chosen by the request's query:
  gate=NAME      hold the answer until the test opens that gate
  seconds=S      sleep, as a model would
  status=N       answer with that status
  size=N         answer with that many patterned bytes
  events=A,B     stream an event, and after each of those gates, another
  opening=TEXT   begin that stream with this in place of the first event; - is for nothing
  drop=1         close without answering
  exit=N         end the process
"""

import collections
import contextlib
import hashlib
import json
import os
import select
import socket
import sys
import threading
import time
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

import h11

PROBE_AGENT = "snakeline-probe"


@dataclass
class Call:
    method: str
    target: str
    headers: list
    body: bytes
    sock: socket.socket
    started: float
    ended: float | None = None

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    def header(self, name):
        values = [value for key, value in self.headers if key.lower() == name.lower()]
        return ", ".join(values) if values else None

    def hung_up_on(self):
        """Whether snakeline has closed the connection that this call came on."""
        try:
            return bool(select.select([self.sock], [], [], 0)[0])
        except (OSError, ValueError):
            return True


def pattern(size):
    block = hashlib.shake_128(b"pattern").digest(100_003)
    return (block * (size // len(block) + 1))[:size]


class Gates(collections.defaultdict):
    def __init__(self):
        super().__init__(threading.Event)
        self._lock = threading.Lock()

    def __getitem__(self, name):
        with self._lock:
            return super().__getitem__(name)

    def open(self, *names):
        for name in names:
            self[name].set()


class StandIn:
    def __init__(self, gates=None, address=("127.0.0.1", 0), tls=None):
        self.gates = Gates() if gates is None else gates
        self.calls = []
        self.probes = []
        self.connections = []
        self.running = 0
        self.peak = 0
        self.status = 200  # Of its answers to work.
        self.health = {"/health": 200}  # Other probed routes are 404.
        self.probes_hang = False
        self.script = None  # If set, answers in its place: script(call) writes to call.sock.
        self._tls = tls
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._is_gone = False
        if isinstance(address, str):
            self._listener = socket.socket(socket.AF_UNIX)
            self._listener.bind(address)
            self._listener.listen(512)
            self.name = self.url = f"unix:{address}"
        else:
            family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
            self._listener = socket.create_server(address, family=family, backlog=512)
            self.port = self._listener.getsockname()[1]
            self.name = f"127.0.0.1:{self.port}"
            self.url = f"{'https' if tls else 'http'}://{self.name}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        """Vanish, as a killed process does: without a last answer, and taking nothing more."""
        with self._lock:
            self._is_gone = True
            for sock in (self._listener, *self.connections):
                with contextlib.suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._closed.set()  # Only now, since a call that this lets through its gate would answer.

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                sock, _ = self._listener.accept()
                threading.Thread(target=self._converse, args=(sock,), daemon=True).start()

    def _converse(self, sock):
        with contextlib.suppress(OSError, h11.RemoteProtocolError), contextlib.ExitStack() as stack:
            if sock.family != socket.AF_UNIX:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock = stack.enter_context(self._tls.wrap_socket(sock, True) if self._tls else sock)
            with self._lock:
                if self._is_gone:
                    return
                self.connections.append(sock)
            while (call := self._read(sock)) and self._answer(call):
                pass

    def _read(self, sock):
        parser = h11.Connection(h11.SERVER, max_incomplete_event_size=2**20)
        head, body = None, []
        while True:
            event = parser.next_event()
            if event is h11.NEED_DATA:
                parser.receive_data(sock.recv(2**18))
            elif isinstance(event, h11.Request):
                head = event
            elif isinstance(event, h11.Data):
                body.append(event.data)
            elif isinstance(event, h11.EndOfMessage):
                headers = [(k.decode(), v.decode("latin-1")) for k, v in head.headers.raw_items()]
                method, target = head.method.decode(), head.target.decode()
                return Call(method, target, headers, b"".join(body), sock, time.monotonic())
            else:
                return None

    def _answer(self, call):
        """Return whether the connection stays open."""
        if call.header("User-Agent") == PROBE_AGENT:
            self.probes.append(call.target)
            if self.probes_hang:
                call.sock.recv(1)
            else:
                _send(call, self.health.get(call.target, self.health.get("*", 404)), b"")
            return False
        with self._lock:
            self.calls.append(call)
            self.running += 1
            self.peak = max(self.peak, self.running)
        try:
            return self._work(call)
        finally:
            self._end(call)

    def _end(self, call):
        with self._lock:
            if call.ended is None:
                call.ended = time.monotonic()
                self.running -= 1

    def _work(self, call):
        query = call.query
        if self.script is not None:
            return self.script(call)
        if "gate" in query:
            self._pass(query["gate"])
        time.sleep(float(query.get("seconds", 0)))
        if "exit" in query:
            os._exit(int(query["exit"]))
        if "drop" in query:
            return False
        if "events" in query:
            return self._stream(call, query["events"].split(","))
        body = pattern(int(query["size"])) if "size" in query else self._report(call)
        self._end(call)  # Before the answer, which frees the slot.
        _send(call, int(query.get("status", self.status)), body)
        return True

    def _stream(self, call, gates):
        opening = call.query.get("opening", "data: first").encode()
        call.sock.sendall(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
            b"Transfer-Encoding: chunked\r\n\r\n" + chunk(opening + b"\n\n") * (opening != b"-")
        )
        for gate in gates:
            if not self._pass(gate, unless=call.hung_up_on):
                return False
            call.sock.sendall(chunk(b"data: %b\n\n" % gate.encode()))
        self._end(call)
        call.sock.sendall(b"0\r\n\r\n")
        return True

    def _pass(self, gate, unless=None):
        while not self.gates[gate].wait(0.005 if unless else 0.1):  # An opening is heard at once.
            if self._closed.is_set() or (unless and unless()):
                return False
        return True

    def _report(self, call):
        report = {
            "worker": self.name,
            "pid": os.getpid(),
            "target": call.target,
            "size": len(call.body),
            "sha256": hashlib.sha256(call.body).hexdigest(),
        }
        if "env" in call.query:
            report |= {"env": dict(os.environ), "argv": sys.argv[1:], "cwd": os.getcwd()}  # noqa: PTH109
        return json.dumps(report).encode()


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def _send(call, status, body):
    head = b"HTTP/1.1 %d Stand-in\r\nContent-Length: %d\r\n\r\n" % (status, len(body))
    call.sock.sendall(head + (b"" if call.method == "HEAD" else body))


if __name__ == "__main__":
    where = sys.argv[1] if len(sys.argv) > 1 else os.environ["PORT"]
    StandIn(address=("127.0.0.1", int(where)) if where.isdecimal() else where)
    print("stand-in listening")
    threading.Event().wait()
