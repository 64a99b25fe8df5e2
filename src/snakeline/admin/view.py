"""What the admin port may see and do. The application hands it in."""

from dataclasses import dataclass
from typing import Protocol

from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.gauges import GroupState, StoredJob
from snakeline.dispatch.tally import Tally
from snakeline.settings.schema import ServerSettings


@dataclass(frozen=True, slots=True)
class Usage:
    connections: int
    body_memory: int
    body_disk: int
    response_memory: int
    response_disk: int


class View(Protocol):
    @property
    def server_settings(self) -> ServerSettings: ...

    @property
    def listening_on(self) -> str: ...

    @property
    def accepting(self) -> bool: ...

    @property
    def unrouted(self) -> Tally:
        """The requests that were refused before they had a pool."""

    def dispatchers(self) -> list[Dispatcher]: ...

    async def stored_job(self, id_: str) -> StoredJob | None: ...

    def group(self) -> GroupState | None: ...

    def usage(self) -> Usage: ...

    def scale(self, dispatcher: Dispatcher, workers: int) -> None:
        """Raises SetupError if the pool cannot be scaled."""
