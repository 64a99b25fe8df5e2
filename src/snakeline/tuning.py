"""Settings of the system and of Python whose defaults slow snakeline down."""

import gc
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_UNIX_SEND_BUFFER = 2**21
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextmanager
def collector_paused() -> Iterator[None]:
    """For imports, which make many objects and free none."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def widen(sock: socket.socket) -> None:
    """Unlike TCP's, a Unix socket's buffer does not grow, and so its two ends take turns."""
    if sock.family == socket.AF_UNIX:
        with suppress(OSError):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _UNIX_SEND_BUFFER)


def keep_freed_memory() -> None:
    """Else glibc gives each body's pages back, and faulting them in again doubles its cost."""
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
            mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)  # Setting the first stops this from adapting.
