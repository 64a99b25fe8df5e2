"""What a model may ask about its worker, and about the request that it is serving."""

import os
from contextvars import ContextVar
from math import inf
from time import monotonic
from typing import NamedTuple

from snakeline.client.protocol import INDEX_VARIABLE, THREADS_VARIABLE


class Serving(NamedTuple):
    request_ids: tuple[str, ...] = ()
    deadline: float = inf

    @classmethod
    def request_with(cls, headers: dict[bytes, bytes]) -> "Serving":
        """The headers are the dispatcher's own, which gives any timeout in ms."""
        timeout = headers.get(b"snakeline-timeout")
        deadline = monotonic() + int(timeout[:-2]) / 1000 if timeout else inf
        return cls((headers.get(b"x-request-id", b"").decode("latin-1"),), deadline)


NOTHING = Serving()
serving = ContextVar("serving", default=NOTHING)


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

    def __reduce__(self) -> str:
        return "context"


context = Context()
