"""A stand-in LLM server that keeps state of its own, as vLLM, SGLang and llama.cpp do.

A request's query chooses what else it does:
  gate=NAME   hold the answer until the test opens that gate
  body=NAME   send a stream's head, and hold its events until that gate opens
  end=NAME    send a stream's first event, and hold the rest until that gate opens
  drop=WHEN   close the connection: at once, after the first event, or in the middle of the second
  status=N    answer with that error
  gzip=1      compress the answer, if the request allows it
  hint=1      send an interim response first
  plain=1     do not stream, whatever the request asks
"""

import gzip
import json
import uuid
from urllib.parse import unquote, urlsplit

from tests.support.listing import ListingStandIn
from tests.support.standin import chunk

NOT_FOUND = 404, {"error": {"message": "this server has no such id", "code": 404}}


class KeepingStandIn(ListingStandIn):
    def __init__(self, gates, model="m", owner="vllm", **options):
        self.kept = set()
        self.refuses = False
        super().__init__(gates, model, owner=owner, **options)
        self.script = self._respond

    @property
    def posts(self):
        return [each for each in self.calls if each.method == "POST"]

    def _respond(self, call):
        query = call.query
        packed = call.header("Content-Encoding") == "gzip"
        asked = json.loads((gzip.decompress(call.body) if packed else call.body) or "{}")
        if self.refuses:
            return self._send(call, 503, {"error": {"message": "it is full"}})
        if "gate" in query:
            self._pass(query["gate"], unless=call.hung_up_on)
        if query.get("drop") == "now":
            return False
        if "hint" in query:
            call.sock.sendall(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n")
        if "status" in query:
            return self._send(call, int(query["status"]), {"error": {"message": "too\n\nlong"}})
        status, document = self._outcome(call, urlsplit(call.target).path, asked)
        if status == 200 and asked.get("stream") and "plain" not in query:
            return self._send_events(call, document)
        return self._send(call, status, document)

    def _outcome(self, call, path, asked):
        named = asked.get("previous_response_id") or asked.get("session_params", {}).get("id")
        if path.startswith(("/v1/responses/", "/v1/stream/")):
            named = unquote(path.split("/")[3])
        elif path in ("/close_session", "/v1/chat/completions/control", "/v1/stream"):
            named = asked.get("session_id") or asked.get("id") or call.query["conv_id"]
        if named and named not in self.kept:
            return NOT_FOUND
        if path == "/open_session":
            self.kept.add(id_ := asked.get("session_id") or uuid.uuid4().hex)
            return 200, id_
        if prefix := {"/v1/responses": "resp_", "/v1/chat/completions": "chatcmpl-"}.get(path):
            named = prefix + uuid.uuid4().hex
            self.kept |= {named, call.header("X-Conversation-Id")}
        return 200, {"output": [{"id": "msg_1"}], "id": named, "worker": self.name, "choices": []}

    def _send(self, call, status, document):
        coding, body = _encoded(call, json.dumps(document).encode())
        head = b"HTTP/1.1 %d Kept\r\nContent-Type: application/json\r\n%b" % (status, coding)
        self._end(call)
        call.sock.sendall(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body))
        return True

    def _send_events(self, call, document):
        query, send = call.query, call.sock.sendall
        if call.target.startswith("/v1/responses"):
            document = {"type": "response.created", "response": document}
        first = b"event: first\ndata: %b\n\n" % json.dumps(document).encode()
        coding, whole = _encoded(call, first + b"data: [DONE]\n\n")
        send(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream; charset=utf-8\r\n"
            b"%bTransfer-Encoding: chunked\r\n\r\n" % coding
        )
        if "body" in query:
            self._pass(query["body"], unless=call.hung_up_on)
        send(chunk(whole[:20]))  # An id may come in pieces.
        send(chunk(whole[20 : len(first)] + b'data: {"cho' * (query.get("drop") == "mid")))
        if "drop" in query or ("end" in query and not self._pass(query["end"], call.hung_up_on)):
            return False
        self._end(call)
        send((chunk(rest) if (rest := whole[len(first) :]) else b"") + b"0\r\n\r\n")
        return True


def _encoded(call, body):
    if "gzip" not in call.query:
        return b"", body
    assert call.header("Accept-Encoding") == "deflate, gzip"
    return b"Content-Encoding: gzip\r\n", gzip.compress(body)


def events_in(text):
    """The data of each event, as a client reads it."""
    data = [line.removeprefix("data: ") for line in text.splitlines() if line.startswith("data: ")]
    return [json.loads(each) for each in data if each != "[DONE]"]


def respond(running, stream=False, query="", headers=None, **fields):
    """Make a response, and return its id and its worker's name."""
    body = {"model": "m", "stream": stream} | fields
    answer = running.http.post(f"/v1/responses?{query}", json=body, headers=headers)
    assert answer.status_code == 200, answer.text
    document = events_in(answer.text)[0]["response"] if stream else answer.json()
    return document["id"], document["worker"]
