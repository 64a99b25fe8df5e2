"""A stand-in for an LLM server that takes room on imaginary cards of 24 GiB.

The servers that share $RACK keep their own record there, of what they hold and of each event.

    python model_server.py PORT NAME GIB [OPTION=VALUE...]

  start=S       seconds that it takes to load
  work=S        seconds for each request
  slots=N       what it says that it can take, as llama.cpp does
  kind=vllm     it refuses other models' names; with --enable-sleep-mode it can sleep
  kind=sglang   it can sleep, and with backup=1 keeps its weights meanwhile
  linger=S      a child holds its memory, and for that long after it has been told to stop
  grow=GIB      it takes that much more at its first request
  hold=FILE     it loads only once that file exists
  unless=FILE   it fails to load if that file exists
  status=N      it answers each request so
  real=MIB      it really takes that much main memory

A request's body may have gate=FILE, for which it waits, or exit=N.
"""

import fcntl
import json
import os
import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

GIB = 2**30
CARD = 24 * GIB


def holdings():
    """By process, the bytes that it holds on each card."""
    found = {}
    for path in Path(os.environ["RACK"]).glob("*.held"):
        with suppress(OSError):
            state = Path(f"/proc/{path.stem}/stat").read_text().rpartition(") ")[2][0]
            if state != "Z":
                found[int(path.stem)] = json.loads(path.read_text())
    return found


class Server(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self, port, name, gibibytes, *options):
        self.name, self.size = name, int(float(gibibytes) * GIB)
        self.options = dict((*each.split("="), "1")[:2] for each in options)
        self.cards = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        self.holder, self.is_asleep, self.has_weights = os.getpid(), False, True
        super().__init__(("127.0.0.1", int(port)), Handler, bind_and_activate=False)

    def note(self, event, **facts):
        line = json.dumps({"event": event, "name": self.name, "cards": self.cards, **facts})
        with Path(os.environ["RACK"], "events").open("a") as events:
            events.write(line + "\n")

    def hold(self, size, event):
        with Path(os.environ["RACK"], "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            own = dict.fromkeys(self.cards, size // len(self.cards))
            everyone = holdings() | {self.holder: own}
            fullest = max(sum(each.get(card, 0) for each in everyone.values()) for card in own)
            if fullest > CARD:
                self.note("out of memory")
                print(
                    "torch.OutOfMemoryError: CUDA out of memory." + "\n  a frame" * 60, flush=True
                )
                os._exit(1)
            draft = Path(os.environ["RACK"], f"{self.holder}.new")
            draft.write_text(json.dumps(own))
            draft.replace(draft.with_suffix(".held"))
            self.note(event)

    def load(self):
        if "linger" in self.options:
            self.holder = os.fork() or self._linger()
        if Path(self.options.get("unless", "/nothing")).exists():
            sys.exit("the weights are corrupt")
        self.hold(self.size, "start")
        self.ballast = b"x" * (int(self.options.get("real", 0)) * 2**20)
        wait_for(self.options.get("hold"))
        time.sleep(float(self.options.get("start", 0)))

    def _linger(self):
        """It is out of the reach of snakeline's signals, as a process stuck in the driver is."""
        parent = os.getppid()
        os.setsid()
        code = f"import os, time\nwhile os.getppid() == {parent}: time.sleep(0.01)\n"
        self.socket.close()
        os.execve(
            sys.executable, ["python", "-c", f"{code}time.sleep({self.options['linger']})"], {}
        )


def wait_for(path):
    if path:
        Path(f"{path}.reached").touch()
    while path and not Path(path).exists():
        time.sleep(0.005)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        server, options = self.server, self.server.options
        kind = options.get("kind", "llamacpp")
        if server.is_asleep and self.path == "/health":
            server.note("probed while asleep")
        saver = {"enable_memory_saver": True, "enable_weights_cpu_backup": "backup" in options}
        documents = {
            "/health": {},
            "/v1/models": {"object": "list", "data": [{"id": server.name, "owned_by": kind}]},
            "/props": {"total_slots": int(options.get("slots", 4)), "model": server.name},
            **({"/is_sleeping": {"is_sleeping": server.is_asleep}} if kind == "vllm" else {}),
            **({"/server_info": saver} if kind == "sglang" else {}),
        }
        path = self.path.partition("?")[0]
        self._answer(200 if path in documents else 404, documents.get(path, {}))

    def do_POST(self):
        server, path = self.server, self.path.partition("?")[0]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path in ("/sleep", "/release_memory_occupation"):
            server.is_asleep = True
            server.has_weights = path == "/sleep" or "backup" in server.options
            server.hold(GIB, "sleep")
            return self._answer(200, {})
        if path in ("/wake_up", "/resume_memory_occupation"):
            server.hold(server.size, "wake")
            server.is_asleep = False
            return self._answer(200, {})
        asked = json.loads(body) if body.startswith(b"{") else {}
        if server.is_asleep or not server.has_weights:
            return self._answer(500, {"error": "it has no weights"})
        if server.options.get("kind") == "vllm" and asked.get("model") != server.name:
            return self._answer(404, {"error": "no such model"})
        if more := server.options.pop("grow", None):
            server.size += int(float(more) * GIB)
            server.hold(server.size, "grow")
        if "exit" in asked:
            os._exit(asked["exit"])
        wait_for(asked.get("gate"))
        time.sleep(float(server.options.get("work", 0)))
        said = {"model": server.name, "asked": asked.get("model"), "cards": server.cards}
        return self._answer(int(server.options.get("status", 200)), said | {"pid": os.getpid()})

    def _answer(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    made = Server(*sys.argv[1:])
    made.load()
    made.server_bind()
    made.server_activate()
    made.serve_forever()
