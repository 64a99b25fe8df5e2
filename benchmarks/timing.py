"""Time calls from Python. `call` takes one argument, and gives something to await."""

import asyncio
import time

BURST, SECONDS = 10, 0.025
BURSTS, PAUSE = 100, 0.05
WARM_UP = 10


async def bursts(call):
    """For each burst, its time in ms and the number of workers that served it."""
    results = []
    for _ in range(WARM_UP + BURSTS):
        await asyncio.sleep(PAUSE)
        began = time.monotonic()
        answers = await asyncio.gather(*(call(SECONDS) for _ in range(BURST)))
        results.append(((time.monotonic() - began) * 1000, len({a["worker"] for a in answers})))
    return results[WARM_UP:]


async def round_trips(call):
    """The ms that a 10 MB array takes there and back, each of 100 times."""
    import numpy as np

    array = np.random.default_rng(1).random(2_500_000, np.float32)
    times = []
    for number in range(WARM_UP + 100):
        array[0] = number
        began = time.monotonic()
        answer = await call(array)
        times.append((time.monotonic() - began) * 1000)
        if not np.array_equal(answer, array):
            raise RuntimeError("the array came back changed")
    return times[WARM_UP:]
