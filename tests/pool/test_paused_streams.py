"""Streams whose readers pause."""

import itertools
import json

import pytest

import snakeline
from tests.support.models import ENV
from tests.support.models.lasting import MEBIBYTE, Streams
from tests.support.raw import RawCaller, post
from tests.support.running import until

SHORT = {"stall_timeout": "200ms", "queue_timeout": "200ms", "work_timeout": "1s"}
# Each hop holds 32 MiB, and its sockets a few more.
AHEAD, MOST_AHEAD = 32, 60


@pytest.fixture(scope="module")
def pool():
    """Its port changes nothing for the program's own calls."""
    with snakeline.Pool(Streams, slots=2, listen="127.0.0.1:0", **SHORT) as pool:
        yield pool


def made(tally):
    return tally.stat().st_size if tally.exists() else 0


def numbers(items, count):
    return [int.from_bytes(item[-8:]) for item in itertools.islice(items, count)]


def let_every_timeout_pass(pool):
    """The pool's slots are all held by paused streams, so each call waits out the queue timeout."""
    for _ in range(6):
        with pytest.raises(snakeline.Error) as caught:
            pool(0)
        assert caught.value.code == "queue_timeout"


def test_a_paused_stream_slows_its_generator_and_resumes(pool, tmp_path):
    """It is relayed, so the worker that reads the inner stream is paused as well."""
    tally = tmp_path / "tally"
    items = pool.relayed(str(tally))
    assert numbers(items, 1) == [0]
    until(lambda: made(tally) > AHEAD)
    let_every_timeout_pass(pool)
    assert made(tally) < 2 * MOST_AHEAD

    errors = pool.map(range(2), return_exceptions=True)  # It does not wait for ever for itself.
    assert [error.code for error in errors] == ["queue_timeout"] * 2
    assert numbers(items, 150) == list(range(1, 151))
    items.close()


def test_on_a_port_an_unread_stream_takes_little_room_and_is_cut_off(snakeline, tmp_path):
    target, tally = "tests.support.models.lasting:Streams", tmp_path / "tally"
    running = snakeline("serve", target, "--stall-timeout", "1s", env=ENV)
    request = post("/numbered", json.dumps({"tally": str(tally)}).encode())
    with RawCaller(running.port, request, receive_buffer=65536) as stalled:
        until(lambda: made(tally))
        most = 0
        while (status := running.status())["pools"][0]["running"]:
            most = max(most, status["usage"]["response_memory"] + status["usage"]["response_disk"])
        assert 0 < most < (AHEAD + 1) * MEBIBYTE and made(tally) < MOST_AHEAD
        with pytest.raises(ConnectionResetError):
            stalled.read_to_end()
