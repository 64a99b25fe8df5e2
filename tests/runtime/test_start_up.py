"""Start-up code may run an event loop of its own, or need one to be running."""

import pytest

import snakeline

STEP = """
import asyncio, collections, snakeline

runs = collections.Counter()

async def answer():
    await asyncio.sleep(0.001)
    return 42

def both(name):
    runs[name] += 1
    assert asyncio.run(answer()) == 42
    task = asyncio.create_task(answer())
    assert asyncio.get_event_loop().run_until_complete(answer()) == 42
    assert asyncio.get_running_loop() is task.get_loop()
    return task
"""

ASYNC = """
import uvloop

def without_a_loop(name):
    runs[name] += 1
    return uvloop.run(answer())  # It refuses to work under any running loop.

without_a_loop("import")

class Model:
    def __init__(self):
        self.task = both("init")

    def warmup(self):
        assert asyncio.get_event_loop() is self.task.get_loop()
        without_a_loop("warmup")

    def list_models(self):
        return ["a", "b"] if asyncio.run(answer()) else []

    def load_model(self, name):
        return without_a_loop(name)

    async def __call__(self):
        return await self.task, snakeline.context.model, dict(runs)
"""

BLOCKING = """
import gc, weakref

gc.disable()
instances = weakref.WeakSet()

class Model:
    def __init__(self):
        instances.add(self)
        self.cycle, self.alive = self, len(instances)
        self.task, self.loop = both("init"), asyncio.get_running_loop()

    def __call__(self):
        async def results():
            return await self.task, self.alive

        return asyncio.run_coroutine_threadsafe(results(), self.loop).result()
"""

PARTICULAR = """
import anyio, uvloop

class Model:
    def __init__(self):
        self.value = min(anyio.run(answer), uvloop.run(answer()))

    async def __call__(self):
        return self.value
"""

IN_A_TASK = """
class Model:
    def __init__(self):
        if asyncio.current_task() is None:
            raise RuntimeError("unknown async library, or not in async context")

    async def __call__(self):
        return 42
"""

APP = """
class Model:
    def __init__(self):
        self.task = both("init")

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 200})
            body = b"%d" % await self.task
            await send({"type": "http.response.body", "body": body})
"""


@pytest.fixture
def pool_of(tmp_path):
    def start(source, **settings):
        (tmp_path / "starting.py").write_text(STEP + source)
        return snakeline.Pool(f"{tmp_path}/starting.py:Model", **settings)

    return start


def test_an_async_model_runs_each_step_of_its_start_once(pool_of):
    with pool_of(ASYNC, models_per_worker=2) as pool:
        assert pool.options(model="a")() == (42, 42, {"import": 1, "init": 1, "warmup": 1, "a": 1})


@pytest.mark.parametrize(
    ("source", "result"),
    [(BLOCKING, (42, 1)), (PARTICULAR, 42), (IN_A_TASK, 42), (APP, b"42")],
    ids=["blocking", "particular", "in a task", "app"],
)
def test_code_that_needs_the_loop_another_way_gets_it(pool_of, source, result):
    with pool_of(source) as pool:
        assert pool() == result
