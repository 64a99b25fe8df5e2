"""A model of an LLM engine that batches continuously and caches prefixes, and work for it.

A step prefills up to 4,096 tokens at 0.1 ms each. It also decodes one token for each request that
has been prefilled, in 12 ms plus 0.04 µs for each token that those hold. A running request pins its
blocks, and a request waits, in order, until its own fit.
"""

import random
from collections import Counter, OrderedDict, deque
from dataclasses import dataclass
from itertools import count
from math import ceil
from typing import Any

BLOCK = 512
MOST_PREFILLED, PREFILL, DECODE, FOR_EACH_HELD = 4096, 1e-4, 0.012, 4e-8


@dataclass(eq=False)
class Generation:
    blocks: list
    """A name for each block of its prompt, which also stands for all before it."""
    tokens: int
    output: int
    owner: Any = None
    cached: int = 0
    prefilled: int = 0
    decoded: int = 0

    @property
    def is_done(self):
        return self.decoded >= self.output


class Engine:
    def __init__(self, blocks):
        self.size = blocks
        self.waiting, self.running = deque(), []
        self._pins, self._unpinned, self._for_output = Counter(), OrderedDict(), 0

    def begin_step(self):
        """Return the seconds that it takes, and the requests that get a token at its end."""
        while self.waiting and self._admit(self.waiting[0]):
            self.running.append(self.waiting.popleft())
        decoding = [each for each in self.running if each.prefilled == each.tokens]
        held = sum(each.tokens + each.decoded for each in decoding)
        seconds, left = DECODE + FOR_EACH_HELD * held if decoding else 0.0, MOST_PREFILLED
        for each in self.running:
            if part := min(left, each.tokens - each.prefilled):
                each.prefilled, left = each.prefilled + part, left - part
                if each.prefilled == each.tokens:
                    decoding.append(each)
        return seconds + PREFILL * (MOST_PREFILLED - left), decoding

    def end_step(self, decoding):
        for each in decoding:
            each.decoded += 1
            if each.is_done:
                self.stop(each)

    def stop(self, generation):
        if generation in self.waiting:
            self.waiting.remove(generation)
        elif generation in self.running:
            self.running.remove(generation)
            self._for_output -= _blocks_for_output(generation)
            for block in reversed(generation.blocks):
                self._pins[block] -= 1
                if not self._pins[block]:
                    del self._pins[block]
                    self._unpinned[block] = None

    def _admit(self, generation):
        pins, unpinned = self._pins, self._unpinned
        new = sum(block not in pins for block in generation.blocks)
        for_output = self._for_output + _blocks_for_output(generation)
        if len(pins) + new + for_output > self.size and self.running:
            return False
        known = (block in pins or block in unpinned for block in [*generation.blocks, None])
        hits = next(depth for depth, is_known in enumerate(known) if not is_known)
        generation.cached = generation.prefilled = min(hits * BLOCK, generation.tokens - 1)
        for block in generation.blocks:
            pins[block] += 1
            unpinned.pop(block, None)
        self._for_output = for_output
        while unpinned and len(pins) + len(unpinned) + for_output > self.size:
            unpinned.popitem(last=False)
        return True


def _blocks_for_output(generation):
    return ceil((generation.tokens + generation.output) / BLOCK) - len(generation.blocks)


def agent_turns(seed):
    """One agent's turns for ever: the blocks of each message, its output, and the pause after it.

    A task has 4 shared blocks and 12 to 24 of its own, and 8 to 30 turns that each add 2 to 4.
    """
    chance = random.Random(f"agent {seed}")
    names = (f"{seed}-{number}" for number in count())

    def message(blocks):
        return [next(names) for _ in range(blocks)]

    while True:
        messages = [[f"system-{n}" for n in range(4)], message(chance.randint(12, 24))]
        for _ in range(chance.randint(8, 30)):
            yield list(messages), chance.randint(80, 200), chance.expovariate(1 / 2)
            messages += [message(1), message(chance.randint(1, 3))]


def chat_of(messages, tokens=None):
    """Each block becomes about 4.4 bytes for each token, and begins with its name."""
    roles = [*["system"] * (len(messages) > 1), *["user", "assistant"] * len(messages)]
    texts = ["".join(f"<{block}>".ljust(2250, ".") for block in each) for each in messages]
    if tokens is not None and (unused := -tokens % BLOCK):
        texts[-1] = texts[-1][: -(unused * 2200 // BLOCK)]
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
