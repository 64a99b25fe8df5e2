import asyncio

import pytest

from snakeline.tasks import all_or_first_error


def test_the_first_error_stops_the_rest_and_leaves_the_caller_able_to_go_on():
    stopped = []

    async def wait():
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    async def fail():
        await asyncio.sleep(0)
        raise ValueError("no model")

    async def main():
        for works in (wait, fail), (fail, wait):
            with pytest.raises(ValueError, match="no model"):
                await all_or_first_error(work() for work in works)
            assert not asyncio.current_task().cancelling()

    asyncio.run(main())
    assert stopped == [True, True]
