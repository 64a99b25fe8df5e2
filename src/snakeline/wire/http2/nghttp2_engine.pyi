from collections.abc import Callable

from snakeline.wire.http2.engine import Engine, Events, Limits

NAME: str
Nghttp2Engine: Callable[[Events, bool, Limits], Engine]
