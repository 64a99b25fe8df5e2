"""A service whose dependency takes a lock, as if it filled the only card."""

import fcntl
import os

import bentoml

VERSION = os.environ["VERSION"]


@bentoml.service
class Heavy:
    def __init__(self):
        self.seat = os.open("seat", os.O_CREAT | os.O_RDWR)
        fcntl.flock(self.seat, fcntl.LOCK_EX | fcntl.LOCK_NB)

    @bentoml.api
    def version(self) -> str:
        assert VERSION != "bad"
        return VERSION


@bentoml.service
class Front:
    heavy = bentoml.depends(Heavy)

    @bentoml.api
    def versions(self) -> list[str]:
        return [VERSION, self.heavy.version()]
