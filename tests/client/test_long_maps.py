"""`map` gives what a plain loop would, though its calls wait behind each other."""

from contextlib import closing

import pytest

import snakeline
from tests.support.models import ENV
from tests.support.running import Running, until


@pytest.fixture(scope="module")
def running():
    flags = ("--queue-timeout", "100ms", "--queue-limit", 3)
    with closing(
        Running("serve", "tests.support.models.lasting:gated", *flags, env=ENV)
    ) as running:
        running.connect()
        running.said("snakeline: ready on")
        yield running


@pytest.fixture
def remote(running):
    return snakeline.connect(running.url)


@pytest.fixture
def held(gate, background):
    """It is opened however the test ends, since the server outlasts the test."""
    yield (held := gate())
    held.open()


def until_refused(running, code, times):
    """Wait for that many more refusals."""

    def count():
        return sum(f" {code}" in line or f"={code}" in line for line in list(running.stdout))

    before = count()
    until(lambda: count() >= before + times)


def test_two_maps_outwait_the_queue_timeout(running, remote, held, background):
    maps = [background(list, remote.map(range(n, n + 5), [held.name] * 5)) for n in (0, 5)]
    held.reached()
    until_refused(running, "queue_timeout", 7)
    held.open()
    assert maps[0].result() + maps[1].result() == list(range(10))


def test_a_map_that_overfills_the_queue(running, remote, held, background):
    results = background(list, remote.map(range(30), [held.name] * 30, concurrency=12))
    held.reached()
    running.until_pool(waiting=3)
    held.open()
    assert results.result() == list(range(30))


def test_a_timeout_bounds_the_whole_wait_and_is_not_spent_behind_the_maps_own_calls(
    running, remote, held, background
):
    timed = remote.options(timeout=100, timed=True)
    results = background(list, timed.map([0, 1], [held.name] * 2))
    held.reached()
    late = remote.options(timeout=0.4).map([1], concurrency=1, return_exceptions=True)
    assert [error.code for error in late] == ["deadline"]
    held.open()
    assert [each.wait for each in results.result()] == [0, 0]


def test_a_map_fails_where_no_worker_serves(running, remote):
    running.command("drain", "worker-0")
    errors = list(remote.map(range(6), return_exceptions=True, concurrency=2))
    running.command("resume", "worker-0")
    assert {error.code for error in errors} == {"no_worker"}
