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
at_import = asyncio.run(answer())

class Model:
    def __init__(self):
        self.tasks = [both("init")]

    def warmup(self):
        self.tasks.append(both("warmup"))

    def list_models(self):
        return ["a", "b"] if asyncio.run(answer()) else []

    def load_model(self, name):
        return both(name)

    async def __call__(self):
        return await asyncio.gather(*self.tasks, snakeline.context.model), dict(runs)
"""

BLOCKING = """
at_import = asyncio.create_task(answer())

class Model:
    def __init__(self):
        self.task, self.loop = both("init"), asyncio.get_running_loop()

    def __call__(self):
        async def results():
            return await at_import, await self.task

        return asyncio.run_coroutine_threadsafe(results(), self.loop).result()
"""

PARTICULAR = """
import uvloop

class Model:
    def __init__(self):
        self.value = uvloop.run(answer())

    def warmup(self):
        if asyncio.current_task() is None:
            raise RuntimeError("unknown async library, or not in async context")

    async def __call__(self):
        return self.value
"""

APP = """
at_import = asyncio.create_task(answer())

class Model:
    def __init__(self):
        self.task = both("init")

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 200})
            body = b"%d" % (await at_import + await self.task)
            await send({"type": "http.response.body", "body": body})
"""


@pytest.fixture
def pool_of(tmp_path):
    def start(source, **settings):
        (tmp_path / "starting.py").write_text(STEP + source)
        return snakeline.Pool(f"{tmp_path}/starting.py:Model", **settings)

    return start


def test_an_async_model_is_made_and_warmed_up_once(pool_of):
    with pool_of(ASYNC, models_per_worker=2) as pool:
        assert pool.options(model="a")()[0] == [42, 42, 42]
        _, runs = pool.options(model="b")()
    assert [runs[name] for name in ("init", "warmup", "b")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("source", "result"),
    [(BLOCKING, (42, 42)), (PARTICULAR, 42), (APP, b"84")],
    ids=["blocking", "particular", "app"],
)
def test_code_that_needs_the_loop_another_way_gets_it(pool_of, source, result):
    with pool_of(source) as pool:
        assert pool() == result
