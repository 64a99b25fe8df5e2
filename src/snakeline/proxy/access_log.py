"""One line for each request. It never holds a header, a query or a body, which may be secret."""

import json
import time
from collections.abc import Callable
from functools import lru_cache
from typing import Final, NamedTuple

from snakeline.core.text import printable
from snakeline.dispatch.accounts import Tokens

_MILLISECONDS: Final = [f".{n:03d}Z" for n in range(1000)]


class Entry(NamedTuple):
    id: bytes
    caller: bytes
    method: bytes
    path: bytes
    status: int
    grpc_status: str | None
    bytes_sent: int
    pool: str | None
    worker: str | None
    queue_seconds: float
    waited_for: str | None
    work_seconds: float
    attempts: int
    error: str | None
    model: str | None = None
    load_seconds: float = 0.0
    tenant: str = ""
    tokens: Tokens | None = None


AccessLog = Callable[[Entry], None]


def access_log(style: str, write: Callable[[str], None]) -> AccessLog | None:
    if style == "off":
        return None
    format_entry = _as_json if style == "json" else _as_text
    return lambda entry: write(format_entry(entry))


def _as_text(entry: Entry) -> str:
    line = (
        f"{_timestamp()} {entry.caller.decode() or '-'} {entry.method.decode() or '-'} "
        f"{printable(entry.path) or '-'} {entry.status} {entry.bytes_sent}B "
        f"pool={entry.pool or '-'} worker={entry.worker or '-'} "
        f"queue={_in_ms(entry.queue_seconds)} work={_in_ms(entry.work_seconds)}"
    )
    if entry.model is not None:
        line += f" model={printable(entry.model.encode())}"
    if entry.load_seconds:
        line += f" load={_in_ms(entry.load_seconds)}"
    if entry.grpc_status:
        line += f" grpc_status={entry.grpc_status}"
    if entry.waited_for:
        line += f" waited_for={entry.waited_for}"
    if entry.attempts > 1:
        line += f" attempts={entry.attempts}"
    if entry.tenant:
        line += f" tenant={printable(entry.tenant.encode())}"
    if (tokens := entry.tokens) is not None:
        line += f" input_tokens={tokens.input} cached_tokens={tokens.cached}"
        line += f" output_tokens={tokens.output}"
        if tokens.is_estimate:
            line += " tokens_estimated=true"
    if entry.error:
        line += f" error={entry.error}"
    return f"{line} id={printable(entry.id)}"


def _as_json(entry: Entry) -> str:
    tokens = entry.tokens
    return json.dumps(
        {
            "time": _timestamp(),
            "id": entry.id.decode(),
            "caller": entry.caller.decode() or None,
            "method": entry.method.decode() or None,
            "path": printable(entry.path) or None,
            "status": entry.status,
            "grpc_status": entry.grpc_status,
            "bytes": entry.bytes_sent,
            "pool": entry.pool,
            "worker": entry.worker,
            "queue_ms": round(entry.queue_seconds * 1000, 3),
            "model": entry.model,
            "load_ms": round(entry.load_seconds * 1000, 3),
            "waited_for": entry.waited_for,
            "work_ms": round(entry.work_seconds * 1000, 3),
            "attempts": entry.attempts,
            "error": entry.error,
            "tenant": entry.tenant or None,
            "input_tokens": None if tokens is None else tokens.input,
            "cached_tokens": None if tokens is None else tokens.cached,
            "output_tokens": None if tokens is None else tokens.output,
            "tokens_estimated": tokens is not None and tokens.is_estimate,
        }
    )


def _in_ms(seconds: float) -> str:
    """A format specifier would keep the whole line from being compiled."""
    tenths = int(max(seconds, 0.0) * 10_000 + 0.5)
    return f"{tenths // 10}.{tenths % 10}ms"


def _timestamp() -> str:
    now = time.time_ns() // 1_000_000
    return _whole_second(now // 1000) + _MILLISECONDS[now % 1000]


@lru_cache(maxsize=1)
def _whole_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
