"""A stand-in that loads and unloads models as Triton does, and keeps its own record of that."""

import json
import re
import time
from urllib.parse import unquote

from tests.support.standin import StandIn, _send

_TRACEBACK = (
    "Traceback (most recent call last):\n" + "  a frame\n" * 500 + "the weights are corrupt"
)
_SEQUENCES = {"max_sequence_idle_microseconds": 60_000_000}
_ROUTE = re.compile(r"/v2/(?:repository/)?models/([^/]+)/(\w+)")


class RepositoryStandIn(StandIn):
    """The gates load:NAME and unload:NAME hold those moves, for the names in `gated`."""

    def __init__(self, gates, published, load_time=0.0, **options):
        self.published = published
        self.states = {}
        self.moves = []
        self.most_held = 0
        self.listings = 0
        self.gated = set()
        self.broken = set()
        self.stateful = set()
        self.instances = 1
        self._load_time = load_time
        super().__init__(gates, **options)

    @property
    def loads(self):
        return [name for verb, name in self.moves if verb == "load"]

    def _answer(self, call):
        path = call.target.partition("?")[0]
        match = _ROUTE.fullmatch(path)
        name, verb = (unquote(match[1]), match[2]) if match else (None, None)
        if path == "/v2/repository/index":
            self.listings += 1
            self._finish_unloads()
            names = {*self.published, *self.states}
            return _reply(call, 200, [{"name": n, "state": self.states.get(n)} for n in names])
        if path.startswith("/v2/health/"):
            in_flux = path.endswith("ready") and set(self.states.values()) - {"READY"}
            return _reply(call, 400 if in_flux else 200, {})
        if verb in ("load", "unload"):
            self.moves.append((verb, name))
            return self._load(call, name) if verb == "load" else self._unload(call, name)
        if path == "/ws":
            return self._echo(call)
        if path == "/v1/completions":
            name = json.loads(call.body)["model"]
        if self.states.get(name) != "READY":
            return _reply(call, 404, {"error": f"Request for unknown model: '{name}'"})
        if verb == "config":
            more = {"sequence_batching": _SEQUENCES} if name in self.stateful else {}
            return _reply(call, 200, {"instance_group": [{"count": self.instances}], **more})
        if verb == "ready":
            return _reply(call, 200, {})
        if "gate" in call.query:
            self.calls.append(call)
            self._pass(call.query["gate"])
        time.sleep(float(call.query.get("seconds", 0)))
        return _reply(call, int(call.query.get("status", 200)), {"model": name, "on": self.name})

    def _echo(self, call):
        """It switches protocols, says which model it was told of, and echoes the bytes."""
        name = call.header("Snakeline-Model")
        call.sock.sendall(
            b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
        )
        call.sock.sendall(f"{name} is {self.states.get(name)}\n".encode())
        while data := call.sock.recv(2**16):
            call.sock.sendall(data)
        return False

    def _load(self, call, name):
        self.states[name] = "LOADING"
        self.most_held = max(self.most_held, len(self.states))
        time.sleep(self._load_time)
        if name in self.gated:
            self._pass(f"load:{name}")
        if name in self.broken or name not in self.published:
            del self.states[name]
            return _reply(call, 400, {"error": _TRACEBACK})
        self.states[name] = "READY"
        return _reply(call, 200, {})

    def _unload(self, call, name):
        self.states[name] = "UNLOADING"
        return _reply(call, 200, {})

    def _finish_unloads(self):
        for name, state in list(self.states.items()):
            is_held = name in self.gated and not self.gates[f"unload:{name}"].is_set()
            if state == "UNLOADING" and not is_held:
                self.states.pop(name, None)


def _reply(call, status, document):
    _send(call, status, json.dumps(document).encode())
    return True
