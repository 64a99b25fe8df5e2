"""Many calls at once, under a low limit on open files."""

import asyncio
import subprocess
import sys

import snakeline as api
from tests.support.models import ENV
from tests.support.running import clean_env, until

PROGRAM = """
import asyncio, os, resource
from concurrent.futures import ThreadPoolExecutor
import snakeline

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))  # Its Pool inherits this.
NUMBERS = list(range(300))

def open_files(count, result=None):
    for file in [open(os.devnull) for _ in range(count)]:
        file.close()
    return result

async def call(number):
    return open_files(20, await pool.acall(number))

async def stream(number):
    return [open_files(20, item) async for item in await pool.twice.acall(number)][1]

async def gather(each):
    return await asyncio.gather(*map(each, NUMBERS))

with snakeline.Pool("tests.support.models.lasting:Crowd", slots=256) as pool:
    assert [open_files(100, n) for n in pool.map(NUMBERS)] == NUMBERS
    assert [a + b - pool(a) for a, b in zip(pool.map(NUMBERS), pool.map(NUMBERS))] == NUMBERS
    assert asyncio.run(gather(call)) == asyncio.run(gather(stream)) == NUMBERS
    with ThreadPoolExecutor(300) as threads:
        assert list(threads.map(pool, NUMBERS)) == NUMBERS
    open_files(220)

    own = [open(os.devnull) for _ in range(180)]
    assert asyncio.run(gather(call)) == NUMBERS
    del own
    unread = [pool.twice(n) for n in range(100)]  # No call may wait for these to end.
    assert asyncio.run(gather(call)) == [pool(n) for n in NUMBERS] == NUMBERS
"""


def test_all_results_come_and_the_program_still_opens_its_own_files():
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, env=clean_env(ENV), capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")


def test_calls_share_the_few_connections_that_a_server_takes(serve_model):
    running = serve_model("add", "--connection-limit", 5)
    remote = api.connect(running.url)

    async def gather():
        return await asyncio.gather(*(remote.acall(n) for n in range(100)))

    assert asyncio.run(gather()) == list(remote.map(range(100), concurrency=50)) == [*range(1, 101)]


def test_a_pool_that_has_taken_every_descriptor_can_still_call_another(
    snakeline, tmp_path, gate, background
):
    models = "tests.support.models.lasting"
    outer = f'[pools.outer]\nserve = "{models}:relay"\nroute = "/"\n'
    (tmp_path / "f.toml").write_text(f'{outer}[pools.inner]\nserve = "{models}:gated"\n')
    running = snakeline("up", tmp_path / "f.toml", env=ENV, wrapper=("prlimit", "--nofile=256:256"))
    held, remote = gate(), api.connect(running.url)
    results = background(list, remote.map(range(200), [held.name] * 200, concurrency=200))
    until(lambda: any("too_many_connections" in line for line in list(running.stdout)))
    held.reached()
    held.open()
    assert results.result() == list(range(200))
