"""A model that reuses its buffers, changes its arguments and fails in odd ways."""

import asyncio
import sys
from typing import Annotated

import numpy as np
import pydantic

import snakeline
from tests.support.models.gates import pass_gate

SIZE = 6 * 2**20  # More than a socket takes at once.


class Unprintable(BaseException):
    def __str__(self):
        raise SystemExit

    @property
    def __notes__(self):
        raise KeyboardInterrupt


class Wordless(snakeline.InvalidInput):
    def __init__(self): ...

    __str__ = Unprintable.__str__


class Unencodable(pydantic.BaseModel):
    def model_dump(self, **_):
        raise Unprintable


class Note(pydantic.BaseModel):
    words: list[str]


def check(how):
    if how == "validator":
        raise Unprintable
    return how


async def leave():
    sys.exit(3)


class Faulty:
    def __init__(self):
        self.buffer = bytearray(SIZE)

    def _fill(self, number, form):
        array = np.frombuffer(self.buffer, np.uint8)
        array[:] = number
        forms = {"array": array, "bytearray": self.buffer, "view": memoryview(self.buffer)}
        return (forms | {"file": snakeline.File(self.buffer)})[form]

    def __call__(self, gate: str):
        pass_gate(gate)

    @snakeline.api(batch=4)
    def scale(self, x: list[np.ndarray], more: list[dict], note: list[Note]):
        for array, each, words in zip(x, more, note, strict=True):
            array /= 255
            each["runs"].append(1)
            words.words.append("seen")
        return list(zip(np.stack(x), more, note, strict=True))

    @snakeline.api(batch=4)
    def odd(self, how: list[Annotated[str, pydantic.AfterValidator(check)]]):
        if "raised" in how:
            raise Unprintable
        results = {"returned": Unprintable(), "wordless": Wordless(), "result": Unencodable()}
        return [results.get(each, each) for each in how]

    @snakeline.api(batch=4)
    def lazily(self, number: list[int]):
        return (self._fill(each, "array") for each in number)

    @snakeline.api(batch=4)
    def large(self, number: list[int]):
        if len(number) > 1 and 0 in number:
            raise ValueError("each must run alone")
        return [self._fill(number[0], "array")] * len(number)

    @snakeline.api
    async def fill(self, number: int, form: str):
        return self._fill(number, form)

    @snakeline.api
    async def frames(self, number: int, form: str):
        yield self._fill(number, form)

    @snakeline.api
    async def seen(self, x: np.ndarray):
        return int(x.min()), int(x.max())

    @snakeline.api
    async def exit_in_a_task(self):
        await asyncio.create_task(leave())

    @snakeline.api
    def refuse(self, how: str):
        (endless := []).append(endless)
        fields = {
            "exception": {"age": ValueError("too old")},
            "odd": {("a", 1): np.nan, "b": endless, "c": Unprintable(), "d": ["as", "it is"]},
        }
        raise snakeline.InvalidInput("no", fields[how]) if how in fields else Wordless()

    @snakeline.api
    def badly_closed(self):
        class Items:
            def __iter__(self):
                return self

            def __next__(self):
                raise StopIteration

            def close(self):
                raise Unprintable

        return Items()
