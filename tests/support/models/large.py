"""A model of large values, which can tell how a call came to it."""

import os
import resource
from pathlib import Path

import numpy as np

import snakeline
from tests.support.models.gates import pass_gate

SIZE = 2**21


def segments_of(process):
    """The size of each that it has open."""
    found = {}
    for link in Path(f"/proc/{process}/fd").iterdir():
        try:
            if "memfd:snakeline" in str(link.readlink()):
                found[link.stat().st_ino] = link.stat().st_size
        except FileNotFoundError:
            pass
    return list(found.values())


class Large:
    def __init__(self):
        self.kept = []

    def __call__(self, x, gate=""):
        pass_gate(gate)
        return x

    @snakeline.api
    def keep(self, x):
        x += 1
        self.kept.append(x)
        return [int(each.max()) for each in self.kept]

    @snakeline.api
    def make(self, size: int):
        return np.full(size, 7, np.uint8)

    @snakeline.api
    def fail(self, x):
        raise ValueError("no")

    @snakeline.api
    async def twice(self, x):
        yield x
        yield x

    @snakeline.api(batch=4)
    def together(self, x: list[np.ndarray]):
        if any(each[0] == 0 for each in x):
            os._exit(1)
        return x

    @snakeline.api
    def use_up_descriptors(self):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        os.close(lowest_free := os.dup(0))
        resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free, hard))

    @snakeline.api
    def mapped(self):
        return len(segments_of("self"))
