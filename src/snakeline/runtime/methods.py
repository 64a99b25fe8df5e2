"""Which of a model's methods are served, and how."""

import functools
import inspect
import sys
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Generator,
    Iterable,
    Iterator,
)
from types import MethodType, SimpleNamespace
from typing import Any, NamedTuple, TypeVar, get_origin, get_type_hints, overload

from snakeline.client.protocol import DEFAULT_METHOD
from snakeline.runtime.refusal import Refusal

Function = TypeVar("Function", bound=Callable[..., Any])
Hints = dict[str, Any]

LARGEST_BATCH = 1024  # Each item has a connection of its own.
_MARK = "__snakeline_batch__"
_DEFAULTS = ("__call__", DEFAULT_METHOD)


@overload
def api(function: Function, /) -> Function: ...
@overload
def api(*, batch: int | None = None) -> Callable[[Function], Function]: ...
def api(function: Any = None, /, *, batch: int | None = None) -> Any:
    """Serve a method at POST /NAME.

    With `batch`, callers send one item each. The method gets a list of up to that many for each
    parameter, and returns a list of as many results.
    """
    if batch is not None and not (type(batch) is int and 1 <= batch <= LARGEST_BATCH):
        raise ValueError(f"batch must be a whole number from 1 to {LARGEST_BATCH}, not {batch!r}")

    def mark(function: Any) -> Any:
        inner = getattr(function, "__func__", function)  # As of a static or class method.
        if not callable(inner) or inspect.isclass(inner):
            raise TypeError("@snakeline.api goes on a method or function, as in api(batch=16)")
        setattr(inner, _MARK, batch or 0)
        return function

    return mark if function is None else mark(function)


class Declared(NamedTuple):
    """What can be known of a method before the model is made."""

    attribute: str | None
    """None if the target is itself the function."""
    function: Any
    batch: int
    takes_self: bool = False

    def as_bound(self) -> Any:
        """Good for its signature only."""
        return MethodType(self.function, object) if self.takes_self else self.function

    @property
    def is_async(self) -> bool:
        return any(
            inspect.iscoroutinefunction(each) or inspect.isasyncgenfunction(each)
            for each in (self.function, inspect.unwrap(self.function))
        )

    def hints(self) -> Hints:
        """One that cannot be resolved stays a string."""
        function = inspect.unwrap(self.function)
        while isinstance(function, functools.partial):
            function = inspect.unwrap(function.func)
        module = sys.modules.get(getattr(function, "__module__", ""))
        names = (vars(module) if module else {}) | getattr(function, "__globals__", {})
        hints = dict(getattr(function, "__annotations__", {}))
        for name, written in hints.items():
            holder: Any = SimpleNamespace(__annotations__={name: written})
            try:
                hints[name] = get_type_hints(holder, names, include_extras=True)[name]
            except Exception:  # A hint is any expression.
                hints[name] = str(written)
        return hints


def is_stream_hint(hint: Any) -> bool:
    streams = (Iterator, Iterable, Generator, AsyncIterator, AsyncIterable, AsyncGenerator)
    return (get_origin(hint) or hint) in streams


def name_of(target: object) -> str:
    return str(getattr(target, "__name__", type(target).__name__))


def find_methods(target: Any) -> dict[str, Declared]:
    """Of a class, an instance or a function; by the names under which they are served."""
    if inspect.isroutine(target) or isinstance(target, functools.partial):
        return {DEFAULT_METHOD: Declared(None, target, getattr(target, _MARK, 0))}
    owner = target if inspect.isclass(target) else type(target)
    written = {name: m for each in reversed(owner.__mro__) for name, m in vars(each).items()}
    members = {
        name: member.__func__ if isinstance(member, staticmethod | classmethod) else member
        for name, member in written.items()
    }
    # An override is served as the method that it overrides was, unless it is marked itself.
    batches = {
        name: batch
        for each in reversed(owner.__mro__)
        for name, member in vars(each).items()
        if (batch := _batch_of(member)) is not None
    }
    served = [name for name in batches if callable(members[name])]
    defaults = (n for each in owner.__mro__ for n in _DEFAULTS if n in vars(each))
    if default := next((name for name in defaults if callable(members[name])), None):
        served.insert(0, default)
    if default == "__call__" and _leads_to_forward(owner):
        members[default] = members["forward"]
        batches[default] = batches.get("forward", 0)
    if not served:
        raise Refusal(
            f"{name_of(target)} has nothing to serve; give it a __call__ method, "
            "or mark methods with @snakeline.api"
        )
    # Where both are there, a method that is marked and named predict takes the route.
    return {
        DEFAULT_METHOD if name == "__call__" else name: Declared(
            name,
            members[name],
            batches.get(name, 0),
            takes_self=not isinstance(written[name], staticmethod),
        )
        for name in served
    }


def _leads_to_forward(owner: type) -> bool:
    """PyTorch's own __call__ takes anything, and hands it on."""
    return getattr(owner.__call__, "__module__", "") == "torch.nn.modules.module"


def _batch_of(member: object) -> int | None:
    inner = member.__func__ if isinstance(member, staticmethod | classmethod) else member
    batch = inspect.getattr_static(inner, _MARK, None)
    return batch if isinstance(batch, int) else None
