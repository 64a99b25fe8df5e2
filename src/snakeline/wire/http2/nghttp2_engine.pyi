from collections.abc import Callable

from snakeline.wire.http2.engine import Engine, Limits

NAME: str
Nghttp2Engine: Callable[[bool, Limits], Engine]
