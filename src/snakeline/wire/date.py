"""The Date header, made once a second."""

from email.utils import formatdate
from typing import Final

from librt.time import time

from snakeline.wire.bytes_ops import lower
from snakeline.wire.message import Headers


class _Calendar:
    def __init__(self) -> None:
        self._second = 0
        self._header = b"", b""

    def header(self) -> tuple[bytes, bytes]:
        if (second := int(time())) != self._second:
            self._second = second
            self._header = b"Date", formatdate(second, usegmt=True).encode()
        return self._header


_CALENDAR: Final = _Calendar()


def add_if_missing(headers: Headers) -> None:
    for name, _ in headers:
        if len(name) == 4 and (name == b"Date" or lower(name) == b"date"):
            return
    headers.append(_CALENDAR.header())
