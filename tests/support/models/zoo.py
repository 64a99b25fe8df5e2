"""Models for the tests. They meet the test through files in their working directory."""

import asyncio
import dataclasses
import datetime
import os
import sys
import threading
import time
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

import snakeline
from snakeline import context
from tests.support.models.gates import pass_gate


class Box(BaseModel):
    label: str
    corners: tuple[int, int]
    seen: datetime.date | None = None


class Scan(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    pixels: np.ndarray


@dataclasses.dataclass
class Stats:
    total: float
    row: np.ndarray


class Typed:
    """Has a method for each kind of value."""

    def __call__(self, text: str, times: int = Field(1, ge=1)) -> str:
        """Repeats the text."""
        return text * times

    @snakeline.api
    def echo(self, value):
        return value

    @snakeline.api
    def move(self, box: Box, by: int = 1) -> Box:
        return box.model_copy(update={"corners": tuple(each + by for each in box.corners)})

    @snakeline.api
    def reverse(self, data: bytes, skip: int = 0) -> bytes:
        return data[skip:][::-1]

    @snakeline.api
    def shout(self, file: snakeline.File, mode: Literal["upper", "1"] = "upper") -> snakeline.File:
        return snakeline.File(file.content.upper(), file.name, file.content_type)

    @snakeline.api
    def sizes(self, files: list[bytes], tags: list[str], box: Box | None = None) -> dict:
        return {"sizes": [*map(len, files)], "tags": tags, "box": box}

    @snakeline.api
    def double(self, x: NDArray[np.float32]) -> np.ndarray:
        assert x.dtype == np.float32
        x *= 2
        return x

    @snakeline.api
    def brightest(self, images: list[NDArray[np.uint8]] | None) -> int:
        return max(image.max() for image in images)

    @snakeline.api
    def stats(self, scan: Scan) -> Stats:
        return Stats(scan.pixels.sum(), scan.pixels[0])

    @snakeline.api
    def fail(self, how: str):
        if how == "input":
            raise snakeline.InvalidInput("too long", {"how": "too long"})
        if how == "file":
            return snakeline.File("not bytes")
        if how == "result":
            return {"lock": threading.Lock()}
        raise {"key": KeyError, "exit": SystemExit, "stop": StopIteration}[how]("no luck")

    @snakeline.api
    def count(self, to: int, fail_at: int = -1, gate: str = "") -> Iterator[Box]:
        for number in range(to):
            if number == fail_at:
                raise RuntimeError(f"stuck at {number}")
            yield Box(label="a\nb", corners=(number, number))
            pass_gate(gate)

    @snakeline.api
    def sound(self):
        yield from (b"\0\1", b"", b"\xff")

    @snakeline.api
    def forever(self, note: str):
        try:
            while True:
                yield 1
                time.sleep(0.001)
        finally:
            Path(note).touch()

    def private(self):
        return "not served"


class Reporter:
    def __init__(self, greeting="hello"):
        self.facts = {"greeting": greeting, "index": context.worker_index, "pid": os.getpid()}
        self.facts |= {name: os.environ.get(name) for name in os.environ if "_THREADS" in name}
        self.facts |= {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES"), "threads": context.threads}
        self.made_on = threading.get_ident()
        self.warm = False
        print("loaded")

    def warmup(self):
        pass_gate(os.environ.get("WARM_UP_GATE"))
        self.warm = True

    def __call__(self, gate: str = ""):
        pass_gate(gate)
        call = {"id": context.request_id, "time_left": context.time_left, "warm": self.warm}
        return self.facts | call | {"same_thread": threading.get_ident() == self.made_on}

    @snakeline.api
    def die(self):
        os._exit(3)


class Async:
    def __init__(self):
        self.loop = asyncio.get_running_loop()
        self.barrier = asyncio.Barrier(5)

    async def warmup(self):
        self.warmed_on = asyncio.get_running_loop()

    async def __call__(self):
        await self.barrier.wait()
        return context.request_id, self.loop is self.warmed_on is asyncio.get_running_loop()

    @snakeline.api
    async def block(self, gate: str):
        pass_gate(gate)

    @snakeline.api
    async def large(self, size: int):
        return bytes(size)

    @snakeline.api
    async def forever(self, note: str):
        try:
            yield 1
            await asyncio.Future()
        finally:
            Path(note).touch()


class Mixed:
    def __call__(self, gate: str = ""):
        pass_gate(gate)
        return context.worker_index

    @snakeline.api
    async def quick(self):
        return "quick"


class Batched:
    def __call__(self, gate: str):
        pass_gate(gate)

    @snakeline.api(batch=4)
    def square(self, x: list[int], gate: list[str] = ("",)) -> list[dict]:
        pass_gate(gate[0])
        if 13 in x:
            raise ValueError("unlucky")
        ids = context.request_ids
        facts = {"batch": x, "worker": context.worker_index}
        return [
            OverflowError("too large") if each > 100 else {"square": each**2, "id": id_} | facts
            for each, id_ in zip(x, ids, strict=True)
        ]

    @snakeline.api(batch=4)
    async def rows(self, x: list[np.ndarray]) -> np.ndarray:
        return np.stack(x) * len(x)

    @snakeline.api(batch=4)
    def short(self, x: list[int]) -> list[int]:
        return []


def add(a: int, b: int = 1, /, **more: int) -> int:
    return a + b + sum(more.values())


class Breakable:
    """One input breaks it for good, as a failed assertion on a GPU does."""

    is_broken = False

    def predict(self, number: int):
        self.is_broken |= number < 0
        if self.is_broken:
            raise RuntimeError("the device is lost")
        return os.getpid()


class OnAGpu:
    """It brings a stand-in for PyTorch, whose GPU an input of "break" leaves unusable."""

    def __init__(self):
        self.is_broken = False
        cuda = types.SimpleNamespace(is_initialized=lambda: True, synchronize=self._use_the_gpu)
        sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)

    def _use_the_gpu(self):
        if self.is_broken:
            raise RuntimeError("CUDA error: device-side assert triggered")

    def predict(self, text: str):
        self.is_broken |= text == "break"
        self._use_the_gpu()
        if text:
            raise ValueError(text)
        return os.getpid()
