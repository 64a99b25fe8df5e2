"""Answer chats and completions as each server does, with and without `stream_options`.

Set `worker.script = Generating(worker, kind)`. The request's query may have:
  pause=NAME   wait for that gate after the first token
  coding=gzip  compress the answer, if the caller accepts that
  error=1      end the stream with an error, as SGLang does when it aborts
"""

import gzip
import json

from tests.support.standin import chunk

PROMPT, CACHED = 11, 8
DONE = b"data: [DONE]\n\n"
_ZEROS = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


def compact(document):
    return json.dumps(document, separators=(",", ":")).encode()


def event(document):
    return b"data: %b\n\n" % compact(document)


def usage_of(output):
    counts = {"prompt_tokens": PROMPT, "total_tokens": PROMPT + output, "completion_tokens": output}
    return counts | {"prompt_tokens_details": {"cached_tokens": CACHED}}


def events_of(kind, path, body, words=None, error=False):
    """`kind` is vllm, old-vllm, forced-vllm, sglang, ollama, or any other for a plain server."""
    options, is_a_chat = body.get("stream_options") or {}, "chat" in path
    is_asked = options.get("include_usage") or kind == "forced-vllm"
    is_continuous = options.get("continuous_usage_stats") and (is_asked or kind == "sglang")
    words = words or [f" w{number}" for number in range(body.get("max_tokens", 3))]
    events = []
    for number, word in enumerate(words, 1):
        choice = {"delta": {"content": word}} if is_a_chat else {"text": word}
        document = {"id": "c", "choices": [{"index": 0, **choice}]}
        if is_continuous or kind == "forced-vllm":
            document["usage"] = usage_of(number)
        elif kind == "sglang" or (kind == "old-vllm" and (is_asked or not is_a_chat)):
            document["usage"] = None
        elif kind == "ollama" and is_asked and not is_a_chat:
            document["usage"] = _ZEROS
        events.append(event(document))
    if error:
        events.append(event({"error": {"message": "aborted", "code": 500}}))
    elif kind == "sglang":
        events.append(event({"id": "c", "choices": [], "usage": None, "sglext": {}}))
    if is_asked:
        events.append(event({"id": "c", "choices": [], "usage": usage_of(len(words))}))
    return [*events, DONE]


class Generating:
    def __init__(self, worker, kind):
        self._worker, self._kind = worker, kind

    def __call__(self, call):
        is_packed = call.header("Content-Encoding") == "gzip"
        body = json.loads(gzip.decompress(call.body) if is_packed else call.body)
        if body.get("stream"):
            return self._stream(call, body)
        if "pause" in call.query:
            self._worker.gates[call.query["pause"]].wait()
        answer, coding = compact({"choices": [], "usage": usage_of(body.get("max_tokens", 3))}), b""
        if call.query.get("coding", "-") in (call.header("Accept-Encoding") or ""):
            answer, coding = gzip.compress(answer), b"Content-Encoding: gzip\r\n"
        head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n%bContent-Length: %d\r\n\r\n"
        call.sock.sendall(head % (coding, len(answer)) + answer)
        return True

    def _stream(self, call, body):
        path = call.target.partition("?")[0]
        first, *rest = events_of(self._kind, path, body, error="error" in call.query)
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked"
        call.sock.sendall(head + b"\r\n\r\n" + chunk(first))
        if "pause" in call.query and not self._worker._pass(call.query["pause"], call.hung_up_on):
            return False
        call.sock.sendall(b"".join(map(chunk, rest)) + b"0\r\n\r\n")
        return True
