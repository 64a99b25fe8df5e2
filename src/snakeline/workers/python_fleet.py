"""Workers that serve a Python model or an ASGI app, and say which once they have loaded it."""

import json
from typing import Any

from snakeline.client.protocol import (
    ARGUMENTS_VARIABLE,
    IS_BENTOML,
    PLACING_VARIABLE,
    READY_ROUTE,
    REFUSED,
)
from snakeline.dispatch.live_worker import LiveWorker, Slots
from snakeline.settings.errors import SetupError
from snakeline.settings.schema import PoolSettings
from snakeline.wire.ask import Asker
from snakeline.workers.cores import thread_limits
from snakeline.workers.launch import Launch
from snakeline.workers.methods import Capacity, Method, capacity_of
from snakeline.workers.release import Release
from snakeline.workers.started_fleet import StartedFleet
from snakeline.workers.supervisor import DidNotStart


def python_launch(settings: PoolSettings, release: Release) -> Launch:
    worker = (release.python, "-P", "-m", "snakeline.runtime.python_worker")
    one_for_each_gpu = max(len(settings.gpus) // settings.gpus_per_worker, 1)
    placing = {PLACING_VARIABLE: "1"} if settings.places_models else {}
    arguments = {ARGUMENTS_VARIABLE: settings.args} if settings.args else {}
    return Launch(
        command=(*worker, str(settings.serve), "{socket}", str(settings.slots or 1)),
        release=release,
        env=thread_limits(settings.bounds(one_for_each_gpu)[1], settings.env) | placing | arguments,
        workers=one_for_each_gpu,
        capacity=Capacity(Slots(1, "until it has loaded")),
        health=READY_ROUTE,
    )


class PythonFleet(StartedFleet):
    fatal_statuses = (REFUSED, IS_BENTOML)

    def explain(self, failure: BaseException) -> BaseException:
        if isinstance(failure, DidNotStart) and failure.status == REFUSED and failure.last_output:
            return SetupError(failure.last_output[-1])
        return failure

    async def _inspect(self, worker: LiveWorker, asker: Asker) -> bool:
        try:
            served = json.loads((await asker.http(worker.address, READY_ROUTE))[1])
        except (OSError, ValueError):
            return False
        self._capacity = _capacity_of(served)
        self._launch.methods.clear()
        self._launch.methods.update(self._capacity.needs)
        worker.hands_on_deadlines = True
        self._dispatcher.set_slots(worker, self._slots())
        return True


def _capacity_of(served: dict[str, Any]) -> Capacity:
    name = served["name"]
    # With slots to spare, each call to an async method that batches would be a batch of its own.
    methods = {
        path: Method(
            bool(each["batch"]) or not each["is_async"], each["batch"] or 0, tuple(each["also"])
        )
        for path, each in served["methods"].items()
    }
    blocking = [each for each in methods.values() if each.takes_a_thread]
    if not methods:
        source = f"{name} is an ASGI app"
    elif not blocking:
        source = f"{name} is async"
    elif len(blocking) < len(methods):
        source = f"one at a time for {name}'s blocking methods"
    else:
        unit = "call or batch" if any(each.batch for each in blocking) else "call"
        source = f"as {name} runs one {unit} at a time"
    return capacity_of(methods, 1, source)
