"""Workers that serve a Python model or an ASGI app, and say which once they have loaded it."""

import json
import sys
from typing import Any

from snakeline.client.protocol import IS_BENTOML, PLACING_VARIABLE, READY_ROUTE, REFUSED
from snakeline.core.need import ANY_SLOT, CALLS, THREADS, Batching, Need
from snakeline.dispatch.live_worker import AUTO_SOURCE, LiveWorker, Slots
from snakeline.settings.errors import SetupError
from snakeline.settings.schema import PoolSettings
from snakeline.wire.ask import Asker
from snakeline.workers.cores import thread_limits
from snakeline.workers.launch import Launch
from snakeline.workers.started_fleet import StartedFleet
from snakeline.workers.supervisor import DidNotStart


def python_launch(settings: PoolSettings) -> Launch:
    worker = (sys.executable, "-P", "-m", "snakeline.runtime.python_worker")
    one_for_each_gpu = max(len(settings.gpus) // settings.gpus_per_worker, 1)
    placing = {PLACING_VARIABLE: "1"} if settings.places_models else {}
    return Launch(
        command=(*worker, str(settings.serve), "{socket}", str(settings.slots or 1)),
        env=thread_limits(settings.bounds(one_for_each_gpu)[1], settings.env) | placing,
        workers=one_for_each_gpu,
        health=READY_ROUTE,
    )


class PythonFleet(StartedFleet):
    _fatal_statuses = (REFUSED, IS_BENTOML)
    _known_slots = Slots(1, "until it has loaded")

    async def started(self) -> None:
        try:
            await super().started()
        except DidNotStart as failure:
            if failure.status == REFUSED and failure.last_output:
                raise SetupError(failure.last_output[-1]) from None
            raise

    def _slots(self) -> Slots:
        return super()._slots() if self.settings.slots else self._known_slots

    async def _inspect(self, worker: LiveWorker, asker: Asker) -> bool:
        try:
            served = json.loads((await asker.http(worker.address, READY_ROUTE))[1])
        except (OSError, ValueError):
            return False
        self._known_slots = _slots_for(served)
        self._launch.methods.clear()
        for path, method in served["methods"].items():
            self._launch.methods[path.encode()] = _need_of(path, method, self._known_slots)
        worker.hands_on_deadlines = True
        self._dispatcher.set_slots(worker, self._slots())
        return True


def _takes_a_thread(method: dict[str, Any]) -> bool:
    # With slots to spare, each call to an async method would be a batch of its own.
    return bool(method["batch"] or not method["is_async"])


def _slots_for(served: dict[str, Any]) -> Slots:
    name, methods = served["name"], served["methods"].values()
    if not methods:
        return Slots(None, f"{AUTO_SOURCE} ({name} is an ASGI app)")
    if all(map(_takes_a_thread, methods)):
        unit = "call or batch" if any(method["batch"] for method in methods) else "call"
        return Slots(1, f"as {name} runs one {unit} at a time")
    if any(map(_takes_a_thread, methods)):
        return Slots(None, f"{AUTO_SOURCE} (one at a time for {name}'s blocking methods)", 1)
    return Slots(None, f"{AUTO_SOURCE} ({name} is async)")


def _need_of(path: str, method: dict[str, Any], slots: Slots) -> Need:
    claims = ((CALLS, 1), (THREADS, 1)) if slots.threads and _takes_a_thread(method) else None
    batching = Batching(path, method["batch"]) if method["batch"] else None
    return Need(claims or ANY_SLOT.claims, batching=batching) if claims or batching else ANY_SLOT
