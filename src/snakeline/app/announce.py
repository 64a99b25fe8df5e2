"""The lines that say what snakeline has set up, and where each number came from."""

import logging
from collections import Counter

from snakeline.core.model import resource_of
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.inference.routes import GRPC_READINESS

MOST_MODELS_NAMED = 10

log = logging.getLogger("snakeline")


def announce_pool(dispatcher: Dispatcher) -> None:
    workers = [worker for worker in dispatcher.workers if not worker.leaving]
    kinds = Counter((worker.slots, worker.slots_source) for worker in workers)
    parts = [
        f"{_count(count, 'worker')} with {_count(slots, 'slot')}{' each' * (count > 1)}, {source}"
        for (slots, source), count in kinds.items()
    ]
    probes = sorted({worker.health for worker in workers if worker.health})
    if probes:
        ways = map(_way_of, probes)
        parts.append(f"probed by {' or '.join(ways)}")
    if parts:
        log.info("pool %s: %s", dispatcher.name, "; ".join(parts))
    for name, model in list(dispatcher.models.items())[:MOST_MODELS_NAMED]:
        holder = next(worker for worker in dispatcher.workers if name in worker.models)
        slots = _count(holder.capacity[resource_of(name)], "slot")
        use = ", each for one sequence" if model.sequence_idle else ""
        log.info("model %r: %s on each worker%s", name, slots, use)
    for worker in workers:
        if not worker.ready and worker.trouble:
            log.warning("%s is not ready: %s", worker.name, worker.trouble)


def _way_of(probe: str) -> str:
    if probe == "tcp":
        return "connecting"
    return f"calling {probe}" if probe in GRPC_READINESS else f"GET {probe}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
