"""Streams whose readers pause."""

import itertools
import json

import pytest
from hyperframe import frame as frames

import snakeline
from tests.support.models import ENV
from tests.support.models.lasting import Streams
from tests.support.raw import post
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


def test_on_a_port_an_unread_stream_takes_little_room_and_is_cut_off(
    snakeline, raw, raw2, tmp_path
):
    target, tallies = "tests.support.models.lasting:Streams", (tmp_path / "1", tmp_path / "2")
    running = snakeline("serve", target, "--slots", 2, "--stall-timeout", "1s", env=ENV)
    first, second = (json.dumps({"tally": str(tally)}).encode() for tally in tallies)
    on_http1 = raw(running, post("/numbered", first), receive_buffer=65536)
    on_http2 = raw2(running, settings={frames.SettingsFrame.INITIAL_WINDOW_SIZE: 0})
    on_http2.send(on_http2.head(1, "/numbered", grpc=False), on_http2.data(1, second))
    until(lambda: all(map(made, tallies)))
    running.until_pool(running=0)
    assert max(map(made, tallies)) < MOST_AHEAD
    on_http2.until(frames.RstStreamFrame, 1)
    with pytest.raises(ConnectionResetError):
        on_http1.read_to_end()
