"""What a model may ask about its worker, and about the request that it is serving."""

import os
import threading
from collections.abc import Sequence
from contextvars import ContextVar
from math import inf
from time import monotonic
from typing import Any, NamedTuple

from snakeline.client.errors import Error, InvalidInput
from snakeline.client.protocol import INDEX_VARIABLE, PLACING_VARIABLE, THREADS_VARIABLE

_TRACE = (b"traceparent", b"tracestate")
_PRIORITIES = ("high", None, "normal", "low")  # A request that names none counts as normal.


class _Life:
    is_over = False


class LoadedModels:
    """What `load_model` has returned in this worker. A call keeps the one that it first got."""

    def __init__(self) -> None:
        self.by_name: dict[str, Any] = {}
        self._held: dict[_Life, Any] = {}
        self._changed = threading.Condition()

    def take(self, name: str, life: _Life) -> Any:
        with self._changed:
            if life.is_over:
                return self.by_name[name]
            return self._held.setdefault(life, self.by_name[name])

    def give_back(self, life: _Life) -> None:
        if self._held:
            with self._changed:
                self._held.pop(life, None)
                self._changed.notify_all()

    def wait_until_unused(self, model: object) -> None:
        with self._changed:
            self._changed.wait_for(lambda: all(each is not model for each in self._held.values()))


class Serving(NamedTuple):
    """What follows a request, or a batch, into the calls that are made for it."""

    request_ids: tuple[str, ...] = ()
    deadline: float = inf
    model: str | None = None
    trace: bytes = b""
    """The lines of the headers that carry its trace, to pass on with any calls."""
    tenants: tuple[str | None, ...] = ()
    """One for each request id."""
    priority: str | None = None
    life: _Life = _Life()
    afterwards: "Serving | None" = None
    """What takes its place once `end` has been called, in a thread that outlives the request."""

    @classmethod
    def request_with(cls, headers: dict[bytes, bytes]) -> "Serving":
        """The headers are the dispatcher's own, which checks them and gives any timeout in ms."""
        timeout = headers.get(b"snakeline-timeout")
        deadline = monotonic() + int(timeout[:-2]) / 1000 if timeout else inf
        model = headers.get(b"snakeline-model", b"").decode(errors="replace") or None
        trace = b""
        if b"traceparent" in headers:
            trace = b"".join(b"%b: %b\r\n" % (n, headers[n]) for n in _TRACE if n in headers)
        request_id = headers.get(b"x-request-id", b"").decode("latin-1")
        tenant = headers.get(b"snakeline-tenant", b"").decode() or None
        priority = headers.get(b"snakeline-priority", b"").decode() or None
        return cls((request_id,), deadline, model, trace, (tenant,), priority, _Life())

    @classmethod
    def together(cls, servings: Sequence["Serving"]) -> "Serving":
        """A batch has the latest deadline and the highest priority, so that no item loses by it."""
        return servings[0]._replace(
            request_ids=tuple(id_ for each in servings for id_ in each.request_ids),
            deadline=max(each.deadline for each in servings),
            tenants=tuple(tenant for each in servings for tenant in each.tenants),
            priority=min((each.priority for each in servings), key=_PRIORITIES.index),
        )

    @property
    def tenant(self) -> str | None:
        """A batch of several tenants has none, so that none is charged for another."""
        return self.tenants[0] if len(set(self.tenants)) == 1 else None

    def end(self) -> None:
        """The request has been served."""
        self.life.is_over = True
        loaded_models.give_back(self.life)


NOTHING = Serving()
serving = ContextVar("serving", default=NOTHING)
loaded_models = LoadedModels()


def current() -> Serving:
    """What the running thread or task is serving."""
    found = serving.get()
    return found.afterwards if found.afterwards is not None and found.life.is_over else found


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
        return current().request_ids

    @property
    def time_left(self) -> float | None:
        """Seconds to the request's deadline, if it has one. In a batch, to the latest."""
        deadline = current().deadline
        return None if deadline == inf else max(deadline - monotonic(), 0.0)

    @property
    def tenant(self) -> str | None:
        """The request's tenant, if it has one. In a batch, only if all items have the same."""
        return current().tenant

    @property
    def tenants(self) -> tuple[str | None, ...]:
        """One for each item of a batch."""
        return current().tenants

    @property
    def priority(self) -> str:
        """In a batch, the highest."""
        return current().priority or "normal"

    @property
    def model_name(self) -> str | None:
        """The model that the request named, after any alias."""
        return current().model

    @property
    def model(self) -> Any:
        """What `load_model` returned for it."""
        if not os.environ.get(PLACING_VARIABLE):
            raise Error("no model is loaded without --models-per-worker or --model-memory")
        if (name := self.model_name) is None:
            raise InvalidInput("the request names no model; give model, or send Snakeline-Model")
        return loaded_models.take(name, current().life)

    def __reduce__(self) -> str:
        return "context"


context = Context()
