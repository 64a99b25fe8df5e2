"""What a model may ask about its worker, and about the request that it is serving."""

import os
from contextvars import ContextVar
from math import inf
from time import monotonic
from typing import Any, NamedTuple

from snakeline.client.errors import Error, InvalidInput
from snakeline.client.protocol import INDEX_VARIABLE, PLACING_VARIABLE, THREADS_VARIABLE

_TRACE = (b"traceparent", b"tracestate")


class Serving(NamedTuple):
    request_ids: tuple[str, ...] = ()
    deadline: float = inf
    model: str | None = None
    trace: bytes = b""
    """The lines of the headers that carry its trace, to pass on with any calls."""

    @classmethod
    def request_with(cls, headers: dict[bytes, bytes]) -> "Serving":
        """The headers are the dispatcher's own, which gives any timeout in ms."""
        timeout = headers.get(b"snakeline-timeout")
        deadline = monotonic() + int(timeout[:-2]) / 1000 if timeout else inf
        model = headers.get(b"snakeline-model", b"").decode(errors="replace") or None
        trace = b""
        if b"traceparent" in headers:
            trace = b"".join(b"%b: %b\r\n" % (n, headers[n]) for n in _TRACE if n in headers)
        return cls((headers.get(b"x-request-id", b"").decode("latin-1"),), deadline, model, trace)


NOTHING = Serving()
serving = ContextVar("serving", default=NOTHING)
loaded_models: dict[str, Any] = {}  # What `load_model` has returned in this worker, by name.


class Context:
    @property
    def worker_index(self) -> int:
        """From 0. It is 0 outside a worker too, so that a model can be run directly."""
        return int(os.environ.get(INDEX_VARIABLE, 0))

    @property
    def threads(self) -> int:
        """This worker's share of the cores, for libraries that read no variable."""
        return int(os.environ.get(THREADS_VARIABLE) or os.cpu_count() or 1)

    @property
    def request_id(self) -> str | None:
        """In a batch, the first item's."""
        return next(iter(self.request_ids), None)

    @property
    def request_ids(self) -> tuple[str, ...]:
        """One for each item of a batch."""
        return serving.get().request_ids

    @property
    def time_left(self) -> float | None:
        """Seconds to the request's deadline, if it has one. In a batch, to the latest."""
        deadline = serving.get().deadline
        return None if deadline == inf else max(deadline - monotonic(), 0.0)

    @property
    def model_name(self) -> str | None:
        """The model that the request named, after any alias."""
        return serving.get().model

    @property
    def model(self) -> Any:
        """What `load_model` returned for it."""
        if not os.environ.get(PLACING_VARIABLE):
            raise Error("no model is loaded without --models-per-worker or --model-memory")
        if (name := self.model_name) is None:
            raise InvalidInput("the request names no model; send Snakeline-Model")
        return loaded_models[name]

    def __reduce__(self) -> str:
        return "context"


context = Context()
