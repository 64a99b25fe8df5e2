"""Keep probing a worker, and tell the dispatcher what the probes mean."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.settings.schema import PoolSettings
from snakeline.workers.probe import Finding, Probe

MISSES_TO_GO_DOWN = 2
QUICKEST_RECHECK = 0.05
SLOWEST_RECHECK = 0.5
# Probes in a row without any answer, after which a worker is taken for hung rather than loading.
SILENCES_TO_GIVE_UP = 6


class HealthWatch:
    def __init__(
        self, worker: LiveWorker, dispatcher: Dispatcher, settings: Callable[[], PoolSettings]
    ) -> None:
        self.became_ready = asyncio.Event()
        self.probed = asyncio.Event()
        self.hung = asyncio.Event()
        self._worker = worker
        self._dispatcher = dispatcher
        self._settings = settings  # Asked each time, as a reload changes them.

    async def run(self) -> None:
        worker = self._worker
        probe: Probe | None = None
        misses = 0
        silences = 0
        recheck = QUICKEST_RECHECK
        while True:
            settings = self._settings()
            if probe is None or probe.health != settings.health:
                probe = Probe(worker.address, settings.health, settings.health_timeout)
            probe.timeout = settings.health_timeout
            worker.went_down.clear()
            turn, was_busy = worker.turn, self._is_busy()
            finding, trouble = await probe.run()
            worker.health = probe.route or ""

            # Many servers cannot answer a probe while their model runs.
            busy = was_busy or self._is_busy() or (worker.ready and worker.turn != turn)
            if finding is Finding.READY:
                misses = silences = 0
                self._dispatcher.mark_ready(worker)
                self.became_ready.set()
            elif finding is not Finding.UNKNOWN and not (finding is Finding.SILENT and busy):
                misses += 1
                silences = silences + 1 if finding is Finding.SILENT else 0
                if misses >= MISSES_TO_GO_DOWN or not worker.ready:
                    self._dispatcher.mark_down(worker, trouble)
                if silences >= SILENCES_TO_GIVE_UP and self.became_ready.is_set():
                    self.hung.set()
            self.probed.set()

            if worker.ready and not misses:
                recheck = QUICKEST_RECHECK
                if not await _is_set_within(worker.went_down, settings.health_interval):
                    continue
            await asyncio.sleep(min(recheck, settings.health_interval))
            recheck = min(recheck * 1.2, SLOWEST_RECHECK)

    def _is_busy(self) -> bool:
        worker = self._worker
        if any(lease.set_aside for lease in worker.leases):
            return False  # Work that has timed out is no excuse.
        return bool(worker.leases or worker.websockets)


async def _is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def wait_until(condition: Callable[[], bool], seconds: float) -> None:
    """Polls, so it is for housekeeping and never for dispatch."""
    end = monotonic() + seconds
    while not condition() and monotonic() < end:
        await asyncio.sleep(0.02)
