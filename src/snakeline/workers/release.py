"""The files that one revision runs: where its directory first led, and its Python source."""

import json
import os
import re
import sys
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from snakeline.settings.schema import PoolSettings


class Release:
    def __init__(self, settings: PoolSettings, source_list: Path | None = None) -> None:
        """Python workers add each file that they load to `source_list`, with its digest."""
        self.source_list = source_list
        self._link = settings.directory and settings.directory.absolute()
        self.directory = _resolved(self._link)
        self._python = settings.python
        self.python = _interpreter(self._python)

    def pinned(self, word: str) -> str:
        """A path that goes through the link is made to lead to this release."""
        if self._link == self.directory:
            return word
        link = rf"(?<![\w./-]){re.escape(str(self._link))}(?![\w.-])"
        return re.sub(link, lambda _: str(self.directory), word)

    @property
    def has_moved(self) -> bool:
        """Whether a link now leads to another release."""
        return (_resolved(self._link), _interpreter(self._python)) != (self.directory, self.python)

    @property
    def is_intact(self) -> bool:
        """Whether a worker that starts now would run the same files, as far as can be told."""
        return (self.directory is None or self.directory.is_dir()) and not self.edited_file()

    def edited_file(self) -> str:
        """One that a worker has loaded, and that has changed since."""
        if self.source_list is None or not self.source_list.exists():
            return ""
        *lines, _ = self.source_list.read_text().split("\n")  # The last may be half written.
        first_digests = dict(map(json.loads, reversed(dict.fromkeys(lines))))
        for path, digest in first_digests.items():
            with suppress(OSError):
                if sha256(Path(path).read_bytes()).hexdigest() == digest:
                    continue
            return str(path)
        return ""


def _resolved(path: Path | None) -> Path | None:
    return path and Path(os.path.realpath(path))


def _interpreter(given: str | None) -> str:
    """An environment's interpreter is itself a link, and that one must not be followed."""
    if given is None or "/" not in given:
        return given or sys.executable
    return str(Path(os.path.realpath(Path(given).parent), Path(given).name))
