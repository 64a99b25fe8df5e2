"""Models whose calls and streams last."""

import asyncio
import itertools
from pathlib import Path

import snakeline
from tests.support.models.gates import pass_gate

MEBIBYTE = 2**20


def gated(number: int, gate: str = ""):
    pass_gate(gate)
    return number


class Streams:
    def __call__(self, number: int):
        return number

    @snakeline.api
    def numbered(self, tally: str):
        """It never ends. The size of the file `tally` is the number of items made."""
        with Path(tally).open("ab", buffering=0) as file:
            for number in itertools.count():
                file.write(b".")
                yield number.to_bytes(8) * (MEBIBYTE // 8)

    @snakeline.api
    def relayed(self, tally: str):
        yield from snakeline.connect(pool="default").numbered(tally)


class Crowd:
    def __init__(self):
        self.running = 0
        self.together = asyncio.Event()

    async def __call__(self, number: int):
        """No call ends before many run at once."""
        self.running += 1
        if self.running >= 40:
            self.together.set()
        await self.together.wait()
        Path(__file__).open().close()
        return number

    @snakeline.api
    async def twice(self, number: int):
        yield number
        yield number


async def relay(number: int, gate: str):
    Path(f"{gate}.reached").touch()
    while not Path(gate).exists():
        await asyncio.sleep(0.01)
    return await snakeline.connect(pool="inner").acall(number)
