"""A pool that calls another is narrowed only if its calls really wait inside it."""

import pytest

import snakeline as api
from tests.support.learning import CALL_TIME, call_until, slots_of
from tests.support.models import ENV
from tests.support.running import until

MODELS = f"""
import time
import snakeline
from tests.support.models.gates import pass_gate

def slow(gate: str = ""):
    pass_gate(gate)
    time.sleep({CALL_TIME})

async def awaiting(gate: str = ""):
    await snakeline.connect(pool="inner").acall(gate)

async def blocking(gate: str = ""):
    snakeline.connect(pool="inner")(gate)

async def recursive(depth: int):
    return depth and 1 + await snakeline.connect(pool="outer").acall(depth - 1)
"""
INNER = '[pools.inner]\nserve = "callers:slow"\nworkers = 1\n'
BURST = 12


@pytest.fixture
def up(snakeline, tmp_path):
    def start(target, inner=INNER):
        outer = f'[pools.outer]\nserve = "callers:{target}"\nworkers = 1\nroute = "/"\n'
        (tmp_path / "callers.py").write_text(MODELS)
        (tmp_path / "f.toml").write_text(outer + inner)
        running = snakeline("up", tmp_path / "f.toml", env=ENV)
        return running, api.connect(running.url)

    return start


def test_an_async_caller_leaves_the_backlog_with_the_pool_that_is_slow(up, gate, background):
    (running, remote), held = up("awaiting"), gate()
    for call in [background(remote) for _ in range(3 * BURST)]:
        call.result()
    assert slots_of(running, "outer")[0] >= BURST
    calls = [background(remote, held.name) for _ in range(BURST)]
    running.until_pool("inner", waiting=BURST - 1)
    assert running.metric("work", pool="inner") == BURST
    held.open()
    for call in calls:
        call.result()


def test_a_caller_that_blocks_is_narrowed(up, gate, background):
    (running, remote), held = up("blocking"), gate()
    call_until(background, remote, lambda: slots_of(running, "outer") == [1])
    calls = [background(remote, held.name) for _ in range(BURST)]
    until(lambda: running.pool("outer")["waiting"] >= BURST - 2)
    held.open()
    for call in calls:
        call.result()


def test_an_async_pool_that_calls_itself_serves_every_burst(up, background):
    _, remote = up("recursive", inner="")
    for _ in range(3):  # The later ones meet whatever has been learned.
        calls = [background(remote, 3) for _ in range(30)]
        assert [call.result() for call in calls] == [3] * 30
