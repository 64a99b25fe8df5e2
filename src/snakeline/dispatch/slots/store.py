"""Keep learned counts in a file, from one run to the next. They are hints, so any may be lost."""

import fcntl
import hashlib
import json
import os
import threading
from collections import deque
from contextlib import suppress
from pathlib import Path

from snakeline.core.need import GUESSED_SLOTS
from snakeline.core.slot_count import Basis, Count
from snakeline.log import log

MOST_ENTRIES = 4096
MOST_BYTES = 2**20
WRITE_INTERVAL = 0.5
LONGEST_CLOSE = 2.0
FILE = "slots.json"

Entries = dict[str, tuple[int, bool]]  # By the hash of a key, with the oldest first.


class SlotStore:
    """It reads the file when it is made. A thread does the writing, since a disk may be slow."""

    def __init__(self) -> None:
        self._entries = _read()
        self._unsaved: deque[tuple[str, tuple[int, bool]]] = deque(maxlen=MOST_ENTRIES)
        self._closing = threading.Event()
        self._writer = threading.Thread(target=self._keep_writing, daemon=True)

    def recall(self, key: tuple[str, ...]) -> Count | None:
        entry = self._entries.get(_hashed(key))
        return Count(entry[0], Basis.REMEMBERED, entry[1]) if entry else None

    def remember(self, key: tuple[str, ...], count: Count) -> None:
        name, entry = _hashed(key), (count.slots, count.is_ceiling)
        self._entries[name] = entry
        self._unsaved.append((name, entry))
        if self._writer.ident is None:
            self._writer.start()

    def close(self) -> None:
        self._closing.set()
        if self._writer.is_alive():
            self._writer.join(LONGEST_CLOSE)

    def _keep_writing(self) -> None:
        is_last = has_failed = False
        while not is_last:
            is_last = self._closing.wait(WRITE_INTERVAL)
            try:
                if news := dict(self._unsaved.popleft() for _ in range(len(self._unsaved))):
                    _write(news)
            except OSError as error:
                if not has_failed:
                    log.info("learned slots will not outlast this run: %s", error)
                has_failed = True


def _hashed(key: tuple[str, ...]) -> str:
    """A command or its variables may hold secrets."""
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]


def _directory() -> Path:
    base, home = (Path(os.environ.get(name, "")) for name in ("XDG_STATE_HOME", "HOME"))
    if base.is_absolute():
        return base / "snakeline"
    if not home.is_absolute():
        raise OSError("neither XDG_STATE_HOME nor HOME is an absolute path")
    return _own(home) / ".local/state/snakeline"  # Under sudo, HOME may be another user's.


def _own(directory: Path) -> Path:
    if directory.stat().st_uid != os.geteuid():
        raise OSError(f"{directory} belongs to another user")
    return directory


def _read() -> Entries:
    with suppress(OSError, ValueError, TypeError, AttributeError, RecursionError):
        # Opening a FIFO would otherwise wait for a writer.
        descriptor = os.open(_own(_directory()) / FILE, os.O_RDONLY | os.O_NONBLOCK)
        try:
            stored = json.loads(os.read(descriptor, MOST_BYTES))
        finally:
            os.close(descriptor)
        return {
            name: (min(max(slots, 1), GUESSED_SLOTS), is_ceiling is True)
            for name, (slots, is_ceiling) in stored.items()
            if type(slots) is int
        }
    return {}


def _write(news: Entries) -> None:
    """Other snakelines may share the file, so it is read again under a lock."""
    directory = _directory()
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = os.open(_own(directory), os.O_RDONLY | os.O_DIRECTORY)
    try:
        with suppress(OSError):  # Not every file system can lock a directory.
            fcntl.flock(lock, fcntl.LOCK_EX)
        entries = [each for each in _read().items() if each[0] not in news] + list(news.items())
        draft = directory / f"{FILE}.new"
        draft.unlink(missing_ok=True)
        draft.touch(0o600)
        draft.write_text(json.dumps(dict(entries[-MOST_ENTRIES:])))
        draft.replace(directory / FILE)
    finally:
        os.close(lock)
