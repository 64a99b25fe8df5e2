"""The parts that the proxy plays, and those that it is handed, whatever the protocol.

Caller <-> Responder (the proxy) Sender <-> Upstream
"""

import asyncio
from enum import Enum, auto
from typing import Protocol

from snakeline.wire.message import Headers, Request, Response
from snakeline.wire.problem import Problem


class Responder(Protocol):
    """Whoever is answering a caller's request."""

    def caller_left(self, problem: Problem | None = None) -> None:
        """A problem means that the request went bad, and the caller still awaits an answer."""

    def caller_caught_up(self) -> None:
        """The caller has read all that was held."""

    def caller_sent_more(self) -> None:
        """A gRPC call has another message, or has ended its side."""


class Caller(Protocol):
    """Where the answer to one request goes."""

    responder: Responder | None
    address: bytes

    def is_behind(self) -> bool:
        """Whether more would have to be held for it. If so, `caller_caught_up` will be called."""

    def respond(self, response: Response, data: bytes, last: bool) -> bool:
        """Send the head and the first of the body. The result is that of `send`."""

    def send(self, response: Response, data: bytes, last: bool) -> bool:
        """Send more of the body. After False, wait for `caller_caught_up`: the room is used up."""

    def inform(self, response: Response) -> None:
        """Pass on an interim response, unless the final head has been sent."""

    def cut_off(self, problem: Problem) -> None:
        """End a response that cannot be finished, so that the caller can tell."""


class Handler(Protocol):
    def screen(self, request: Request) -> Problem | None:
        """Judge a request whose body is still arriving."""

    def needs_a_message(self, request: Request) -> bool:
        """Whether a gRPC call is known to be one in which the caller speaks first."""

    def serve(self, request: Request, caller: Caller) -> None:
        """Answer a request that is ready or has a problem, and drop its body when done."""


class Failure(Enum):
    UNREACHABLE = auto()
    """No connection could be made. Nothing was sent."""
    UNSENT = auto()
    """Nothing reached the worker, through no fault of its own."""
    WRONG_PROTOCOL = auto()
    """The worker does not speak the caller's protocol. Nothing was sent."""
    BROKE = auto()
    """The worker may have begun the work."""


class Sender(Protocol):
    """Whoever sent a request. It hears nothing after the last data, a failure or an upgrade."""

    def on_interim(self, response: Response) -> None: ...

    def on_data(self, response: Response, data: bytes, last: bool) -> None: ...

    def on_failure(self, failure: Failure, cause: str) -> None: ...

    def on_silence(self) -> None:
        """The upstream stays open, and the worker may yet answer."""


class WebSocketSender(Sender, Protocol):
    def on_upgrade(self, response: Response, transport: asyncio.Transport, rest: bytes) -> None: ...


class Upstream(Protocol):
    """Carries one request to a worker: an HTTP/1.1 connection, or an HTTP/2 stream."""

    @property
    def has_sent(self) -> bool: ...

    def send(self, sender: Sender, request: Request, extra: Headers, silence: float) -> None:
        """The sender is never called back from within this."""

    def send_more(self) -> None:
        """Send on what the request has gained."""

    def pause(self) -> None:
        """Stop taking the response. The worker is not to blame for the silence that follows."""

    def resume(self) -> None: ...

    def close(self) -> None:
        """Hang up. The sender hears no more."""
