"""The Date header, made once a second."""

from email.utils import formatdate
from typing import Final

from librt.time import time

from snakeline.wire.head import Head


class _Calendar:
    def __init__(self) -> None:
        self._second = 0
        self._text = b""

    def today(self) -> bytes:
        if (second := int(time())) != self._second:
            self._second = second
            self._text = formatdate(second, usegmt=True).encode()
        return self._text


_CALENDAR: Final = _Calendar()


def add_if_missing(head: Head) -> None:
    if head.find(b"date") is None:
        head.add_header(b"Date", _CALENDAR.today())
