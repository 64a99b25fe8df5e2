"""Read which models an Open Inference Protocol server has, and how each is configured."""

from time import monotonic

from snakeline.core.model import Model
from snakeline.models.repository import Declined, Repository, ready_versions
from snakeline.wire.ask import Asker

# A model can be loaded again with another configuration, which its index does not show.
CONFIG_LASTS = 60.0


class ModelListing:
    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._known: dict[tuple[str, tuple[str, ...]], Model] = {}  # By name and versions.
        self._stale_at = 0.0

    async def read(self, asker: Asker, afresh: bool) -> dict[str, Model] | None:
        """None if the worker cannot say just now."""
        if afresh or monotonic() >= self._stale_at:
            self._known, self._stale_at = {}, monotonic() + CONFIG_LASTS
        known = self._known
        try:
            index = await self._repository.index(asker, only_ready=True)
            versions = ready_versions(index)
            for key in versions.items() - known.keys():
                known[key] = await self._repository.config(asker, *key)
        except (OSError, Declined):
            return None
        return {name: known[name, ready] for name, ready in versions.items()}
