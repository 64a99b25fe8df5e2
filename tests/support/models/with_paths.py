"""Models whose methods choose their paths."""

import os
from dataclasses import dataclass

import snakeline
from tests.support.models.gates import pass_gate


@dataclass
class Shouted:
    text: str


class Base:
    @snakeline.api(path="/v1/models/loud:predict")
    def shout(self, text: str) -> Shouted:
        raise NotImplementedError


class Embedder(Base):
    def __init__(self):
        pass_gate(os.environ.get("GATE"))

    def __call__(self, gate: str):
        pass_gate(gate)

    def shout(self, text: str) -> Shouted:
        return Shouted(text.upper())

    @snakeline.api(path="/v1/embeddings", batch=4)
    def embed(self, input: list[str], model: list[str] = ("",)):
        return [{"input": each, "batch": input} for each in input]


class Talker:
    @snakeline.api(path="/v1/completions")
    def complete(self, prompt: str):
        for text in prompt:
            if text == "!":
                raise RuntimeError("boom")
            yield {"text": text}

    @snakeline.api(path="/v1/messages")
    def message(self, prompt: str):
        for item in self.complete(prompt):
            yield {"type": "content_block_delta"} | item

    @snakeline.api(path="/v1/audio/speech")
    def speak(self, prompt: str):
        yield prompt.encode()

    @snakeline.api(path="/v1/models/m:predict")
    def infer(self, prompt: str):
        return self.complete(prompt)
