"""What all kinds of discovery share."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable

from snakeline.settings.address import WorkerAddress
from snakeline.settings.wording import counted

log = logging.getLogger("snakeline")


class Source(ABC):
    """While its system fails, the last good list stands: probes find the workers that are gone."""

    def __init__(self, name: WorkerAddress, on_change: Callable[[], None]) -> None:
        self.found: list[WorkerAddress] = []
        self.has_tried = False
        self.label = f"{name.discovery}+{name.address}"
        self._name = name
        self._on_change = on_change
        self._trouble = ""
        self._task = asyncio.create_task(self._follow())

    @abstractmethod
    async def _follow(self) -> None:
        """Run until cancelled."""

    def close(self) -> None:
        self._task.cancel()

    def _report(self, hosts: Iterable[str]) -> None:
        found = [self._name.at(host) for host in sorted(set(hosts))]
        if found != self.found or self._trouble or not self.has_tried:
            log.info("%s has %s", self.label, counted(len(found), "worker"))
        self.has_tried, self._trouble = True, ""
        if found != self.found:
            self.found = found
            self._on_change()

    def _complain(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("%s: %s; keeping the last list of %d", self.label, trouble, len(self.found))
        self.has_tried, self._trouble = True, trouble
