"""Read a file as text, a piece at a time, however it was saved."""

import codecs
import gzip
import io
import json
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

from snakeline.settings.errors import SetupError

PIECE = 2**18


class CutShort(SetupError):
    """A gzipped file ends early, as one does that is still being written."""


class NotText(SetupError):
    pass


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


def read_text(path: str, on_read: Callable[[int], object] = lambda size: None) -> Iterator[str]:
    """Every line ends in a plain newline. `on_read` is told of the bytes as they are stored."""
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as stored:
            file: io.BufferedIOBase = io.BufferedReader(_Counted(stored, on_read), PIECE)
            if file.peek(2).startswith(b"\x1f\x8b"):  # type: ignore[attr-defined]
                file = gzip.GzipFile(fileobj=file)
            yield from _decoded(file, path)
    except EOFError as error:
        raise CutShort(f"cannot read {path}: {error}") from None
    except (OSError, zlib.error) as error:
        raise SetupError(f"cannot read {path}: {getattr(error, 'strerror', '') or error}") from None


def _decoded(file: io.BufferedIOBase, path: str) -> Iterator[str]:
    data = file.read(4)
    if data.startswith((b"PK\3\4", b"PAR1", b"\xd0\xcf")):
        raise NotText(f"{path} is not text; save it as CSV or JSON Lines")
    encoding = json.detect_encoding(data.replace(bytes(4), b""))  # copytruncate leaves zeros.
    # Only names can be other than ASCII, and they need only stay distinct.
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), True)
    while data:
        yield decoder.decode(data).replace("\ufeff", "")
        data = file.read1(PIECE)
    yield decoder.decode(b"", final=True)


class _Counted(io.RawIOBase):
    def __init__(self, file: IO[bytes], on_read: Callable[[int], object]) -> None:
        self._file = file
        self._on_read = on_read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        self._on_read(len(data))
        return len(data)
