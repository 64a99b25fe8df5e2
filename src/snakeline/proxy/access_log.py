"""One line for each request. It never holds a header, a query or a body, which may be secret."""

from collections.abc import Callable
from json.encoder import encode_basestring_ascii
from time import gmtime, strftime
from typing import Final

from librt.strings import BytesWriter
from librt.time import time
from mypy_extensions import mypyc_attr

from snakeline.core.text import LONGEST_SHOWN, PLAIN_LETTERS, printable
from snakeline.dispatch.accounts import Tokens
from snakeline.wire.bytes_ops import Alphabet, scratch, write_milliseconds, write_number

_PLAIN: Final = Alphabet(PLAIN_LETTERS)
_MILLISECONDS: Final = [b".%03dZ" % n for n in range(1000)]


@mypyc_attr(acyclic=True, free_list_len=1)
class Entry:
    def __init__(
        self,
        *,
        id: bytes,
        caller: bytes,
        method: bytes,
        path: bytes,
        status: int,
        grpc_status: str | None,
        bytes_sent: int,
        pool: str | None,
        worker: str | None,
        queue_seconds: float,
        waited_for: str | None,
        work_seconds: float,
        attempts: int,
        error: str | None,
        model: str | None,
        load_seconds: float,
        tenant: str,
        tokens: Tokens | None,
    ) -> None:
        self.id, self.caller, self.method, self.path = id, caller, method, path
        self.status, self.grpc_status, self.error = status, grpc_status, error
        self.bytes_sent, self.attempts, self.tokens = bytes_sent, attempts, tokens
        self.pool, self.worker, self.model, self.tenant = pool, worker, model, tenant
        self.queue_seconds, self.waited_for = queue_seconds, waited_for
        self.load_seconds, self.work_seconds = load_seconds, work_seconds


class AccessLog:
    def __init__(self, is_json: bool, write: Callable[[bytes], None]) -> None:
        self._is_json = is_json
        self._write = write
        self._second = 0
        self._second_in_words = b""

    def add(self, entry: Entry) -> None:
        out = scratch()
        if self._is_json:
            out.write(b'{"time": "')
            self._write_time(out)
            out.write(b'"')
            _write_json(out, entry)
        else:
            self._write_time(out)
            _write_text(out, entry)
        write = self._write  # Compiled code would look for a method of this name.
        write(out.getvalue())

    def _write_time(self, out: BytesWriter) -> None:
        now = int(time() * 1000)
        if now // 1000 != self._second:
            self._second = now // 1000
            self._second_in_words = strftime("%Y-%m-%dT%H:%M:%S", gmtime(self._second)).encode()
        out.write(self._second_in_words)
        out.write(_MILLISECONDS[now % 1000])


def _write_text(out: BytesWriter, entry: Entry) -> None:
    _word(out, b" ", entry.caller)
    _word(out, b" ", entry.method)
    _word(out, b" ", _shown(entry.path))
    _number(out, b" ", entry.status)
    _number(out, b" ", entry.bytes_sent)
    _word(out, b"B pool=", (entry.pool or "").encode())
    _word(out, b" worker=", (entry.worker or "").encode())
    _duration(out, b" queue=", entry.queue_seconds)
    _duration(out, b" work=", entry.work_seconds)
    if entry.model is not None:
        _word(out, b" model=", _shown(entry.model.encode()))
    if entry.load_seconds:
        _duration(out, b" load=", entry.load_seconds)
    if entry.grpc_status:
        _word(out, b" grpc_status=", entry.grpc_status.encode())
    if entry.waited_for:
        _word(out, b" waited_for=", entry.waited_for.encode())
    if entry.attempts > 1:
        _number(out, b" attempts=", entry.attempts)
    if entry.tenant:
        _word(out, b" tenant=", _shown(entry.tenant.encode()))
    if (tokens := entry.tokens) is not None:
        _number(out, b" input_tokens=", tokens.input)
        _number(out, b" cached_tokens=", tokens.cached)
        _number(out, b" output_tokens=", tokens.output)
        if tokens.is_estimate:
            out.write(b" tokens_estimated=true")
    if entry.error:
        _word(out, b" error=", entry.error.encode())
    _word(out, b" id=", _shown(entry.id))


def _write_json(out: BytesWriter, entry: Entry) -> None:
    _string(out, b', "id": ', entry.id.decode())
    _string(out, b', "caller": ', entry.caller.decode())
    _string(out, b', "method": ', entry.method.decode())
    _string(out, b', "path": ', _shown(entry.path).decode())
    _number(out, b', "status": ', entry.status)
    _string(out, b', "grpc_status": ', entry.grpc_status)
    _number(out, b', "bytes": ', entry.bytes_sent)
    _string(out, b', "pool": ', entry.pool)
    _string(out, b', "worker": ', entry.worker)
    _milliseconds(out, b', "queue_ms": ', entry.queue_seconds)
    _string(out, b', "model": ', entry.model)
    _milliseconds(out, b', "load_ms": ', entry.load_seconds)
    _string(out, b', "waited_for": ', entry.waited_for)
    _milliseconds(out, b', "work_ms": ', entry.work_seconds)
    _number(out, b', "attempts": ', entry.attempts)
    _string(out, b', "error": ', entry.error)
    _string(out, b', "tenant": ', entry.tenant)
    if (tokens := entry.tokens) is None:
        out.write(b', "input_tokens": null, "cached_tokens": null, "output_tokens": null')
    else:
        _number(out, b', "input_tokens": ', tokens.input)
        _number(out, b', "cached_tokens": ', tokens.cached)
        _number(out, b', "output_tokens": ', tokens.output)
    is_estimate = tokens is not None and tokens.is_estimate
    _word(out, b', "tokens_estimated": ', b"true}" if is_estimate else b"false}")


def _shown(text: bytes) -> bytes:
    is_plain = len(text) <= LONGEST_SHOWN and _PLAIN.spells(text)
    return text if is_plain else printable(text).encode()


def _word(out: BytesWriter, label: bytes, text: bytes) -> None:
    out.write(label)
    out.write(text if len(text) else b"-")


def _string(out: BytesWriter, label: bytes, text: str | None) -> None:
    out.write(label)
    out.write(encode_basestring_ascii(text).encode() if text else b"null")


def _number(out: BytesWriter, label: bytes, number: int) -> None:
    out.write(label)
    write_number(out, number)


def _duration(out: BytesWriter, label: bytes, seconds: float) -> None:
    out.write(label)
    write_milliseconds(out, seconds, 1)
    out.write(b"ms")


def _milliseconds(out: BytesWriter, label: bytes, seconds: float) -> None:
    out.write(label)
    write_milliseconds(out, seconds, 3)
