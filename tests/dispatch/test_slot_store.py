"""The file of remembered counts, and all that may be wrong with it."""

import json
import logging
import os

import pytest

from snakeline.core.slot_count import Basis, Count
from snakeline.dispatch.slots.store import FILE, MOST_BYTES, MOST_ENTRIES, SlotStore

KEY = ("serve --password hunter2", "", "calls")
LEARNED, RECALLED = Count(3, Basis.ANSWERS, True), Count(3, Basis.REMEMBERED, True)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    return tmp_path / "snakeline" / FILE


def save(*keys):
    store = SlotStore()
    for key in keys or [KEY]:
        store.remember(key, LEARNED)
    store.close()


def test_it_is_private_and_holds_no_secret(file):
    save()
    assert SlotStore().recall(KEY) == RECALLED
    assert list(file.parent.iterdir()) == [file] and "hunter2" not in file.read_text()
    assert (file.parent.stat().st_mode & 0o777, file.stat().st_mode & 0o777) == (0o700, 0o600)


@pytest.mark.parametrize("value", [None, "", "relative"])
def test_without_an_absolute_state_home_it_is_under_home(value, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_STATE_HOME")
    if value is not None:
        monkeypatch.setenv("XDG_STATE_HOME", value)
    save()
    assert list(tmp_path.rglob(FILE)) == [tmp_path / ".local/state/snakeline" / FILE]


def test_stores_that_write_at_once_lose_nothing(file):
    stores = {(str(number),): SlotStore() for number in range(20)}
    for key, store in stores.items():
        store.remember(key, LEARNED)
    for store in stores.values():
        store.close()
    assert {SlotStore().recall(key) for key in stores} == {RECALLED}


def test_the_oldest_are_dropped(file):
    keys = [(str(number),) for number in range(MOST_ENTRIES)]
    save(*keys)
    save(keys[0], KEY)
    store = SlotStore()
    assert [key for key in [*keys, KEY] if not store.recall(key)] == [keys[1]]


@pytest.mark.parametrize(
    ("stored", "slots"), [(0, 1), (-5, 1), (10**30, 256), ("8", None), (1e999, None), (True, None)]
)
def test_a_number_is_kept_within_bounds(file, stored, slots):
    save()
    file.write_text(json.dumps(dict.fromkeys(json.loads(file.read_text()), (stored, True))))
    assert SlotStore().recall(KEY) == (slots and Count(slots, Basis.REMEMBERED, True))


DAMAGE = {
    "empty": lambda good: b"",
    "truncated": lambda good: good[:-4],
    "binary": lambda good: b"\xff\x00\x80" * 9,
    "huge": lambda good: b" " * 2 * MOST_BYTES + good,
    "deep": lambda good: b"[" * 100_000,
    "a list": lambda good: b"[1, 2]",
    "other entries": lambda good: b'{"a": 1, "b": [1, 2, 3]}',
}


@pytest.mark.parametrize("damage", [*DAMAGE, "a FIFO"])
def test_a_damaged_file_is_quietly_replaced(file, damage, caplog):
    caplog.set_level(logging.DEBUG, "snakeline")
    save()
    if damage in DAMAGE:
        file.write_bytes(DAMAGE[damage](file.read_bytes()))
    else:
        file.unlink()
        os.mkfifo(file)
    assert SlotStore().recall(KEY) is None
    save()
    assert SlotStore().recall(KEY) == RECALLED and not caplog.records


@pytest.mark.parametrize("is_home", [False, True])
def test_another_users_directory_is_neither_believed_nor_written(
    is_home, tmp_path, file, monkeypatch
):
    if is_home:
        monkeypatch.delenv("XDG_STATE_HOME")
        monkeypatch.setenv("HOME", str(tmp_path))
    save()
    (written,) = tmp_path.rglob(FILE)
    before = written.read_text()
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    assert SlotStore().recall(KEY) is None
    save(("another",))
    assert written.read_text() == before
