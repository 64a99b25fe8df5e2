"""The dispatchers' clock, which a test can stop and move, so that calls take exact times."""

import time
from importlib import import_module

# All that tell a scheduler the time. The connection to the store keeps to the real one.
READERS = (
    *(f"dispatch.{each}" for each in ("dispatcher", "driver", "model_manager", "sequences")),
    *(f"group.{each}" for each in ("demand", "ledger", "models", "pool")),
)


class Clock:
    def __init__(self):
        self.stopped_at = None
        self._lead = 0.0

    def __call__(self):
        return time.monotonic() + self._lead if self.stopped_at is None else self.stopped_at

    def install(self, monkeypatch):
        for name in READERS:
            monkeypatch.setattr(import_module(f"snakeline.{name}"), "monotonic", self)

    def stop(self):
        self.stopped_at = self()

    def go_on(self):
        self._lead, self.stopped_at = self.stopped_at - time.monotonic(), None
