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
