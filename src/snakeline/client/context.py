"""What a model may ask about its worker, and about the request that it is serving."""

import os
from math import inf
from time import monotonic
from typing import Any

from snakeline.client.errors import Error, InvalidInput
from snakeline.client.protocol import INDEX_VARIABLE, PLACING_VARIABLE, THREADS_VARIABLE
from snakeline.client.serving import current, loaded_models


class Context:
    @property
    def worker_index(self) -> int:
        """From 0. It is 0 outside a worker too, so that a model can be run directly."""
        return int(os.environ.get(INDEX_VARIABLE, 0))

    @property
    def threads(self) -> int:
        """This worker's share of the cores, for libraries that read no variable."""
        return int(os.environ.get(THREADS_VARIABLE) or os.cpu_count() or 1)

    @property
    def request_id(self) -> str | None:
        """In a batch, the first item's."""
        return next(iter(self.request_ids), None)

    @property
    def request_ids(self) -> tuple[str, ...]:
        """One for each item of a batch."""
        return current().request_ids

    @property
    def time_left(self) -> float | None:
        """Seconds to the request's deadline, if it has one. In a batch, to the latest."""
        deadline = current().deadline
        return None if deadline == inf else max(deadline - monotonic(), 0.0)

    @property
    def tenant(self) -> str | None:
        """The request's tenant, if it has one. In a batch, only if all items have the same."""
        return current().tenant

    @property
    def tenants(self) -> tuple[str | None, ...]:
        """One for each item of a batch."""
        return current().tenants

    @property
    def priority(self) -> str:
        """In a batch, the highest."""
        return current().priority or "normal"

    @property
    def model_name(self) -> str | None:
        """The model that the request named, after any alias."""
        return current().model

    @property
    def model(self) -> Any:
        """What `load_model` returned for it."""
        if not os.environ.get(PLACING_VARIABLE):
            raise Error("no model is loaded without --models-per-worker or --model-memory")
        if (name := self.model_name) is None:
            raise InvalidInput("the request names no model; give model, or send Snakeline-Model")
        return loaded_models.take(name, current().life)

    def __reduce__(self) -> str:
        return "context"


context = Context()
