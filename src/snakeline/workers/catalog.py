"""Read which models an Open Inference Protocol server has, and how each is configured."""

import json
from collections import Counter
from time import monotonic
from typing import Any
from urllib.parse import quote

from snakeline.core.model import UNKNOWN_MODEL, Model
from snakeline.inference import model_config, protobuf
from snakeline.inference.open_inference import SERVICE
from snakeline.settings.address import Address
from snakeline.wire.ask import Asker
from snakeline.wire.grpc import Status

# A model can be loaded again with another configuration, which its index does not show.
CONFIG_LASTS = 60.0
_ODD_ANSWER = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


def has_catalog(health_route: str | None) -> bool:
    return health_route is not None and health_route.startswith(("/v2/", SERVICE))


class Catalog:
    def __init__(self, address: Address, over_grpc: bool) -> None:
        self._address = address
        self._over_grpc = over_grpc
        self._known: dict[tuple[str, int], Model] = {}  # By name and number of versions.
        self._stale_at = 0.0

    async def read(self, asker: Asker, afresh: bool) -> dict[str, Model] | None:
        """None if the worker cannot say just now."""
        if afresh or monotonic() >= self._stale_at:
            self._known, self._stale_at = {}, monotonic() + CONFIG_LASTS
        known = self._known
        try:
            versions = Counter(model_config.ready_models(await self._index(asker)))
            for key in versions.items() - known.keys():
                known[key] = await self._model(asker, *key)
        except (OSError, *_ODD_ANSWER):
            return None
        return {name: known[name, count] for name, count in versions.items()}

    async def _index(self, asker: Asker) -> Any:
        if self._over_grpc:
            only_ready = protobuf.encode(2, True)
            code, answer = await asker.call(self._address, f"{SERVICE}RepositoryIndex", only_ready)
            index = model_config.index_from_grpc(answer) if code is Status.OK else None
        else:
            status, answer = await asker.http(
                self._address, "/v2/repository/index", b'{"ready": true}'
            )
            index = json.loads(answer) if status == 200 else None
        if index is None:
            raise LookupError("it shows no index")
        return index

    async def _model(self, asker: Asker, name: str, versions: int) -> Model:
        """MLServer shows no configuration."""
        if self._over_grpc:
            question = protobuf.encode(1, name.encode())
            code, answer = await asker.call(self._address, f"{SERVICE}ModelConfig", question)
            config = model_config.config_from_grpc(answer) if code is Status.OK else None
            in_trouble = code in (None, Status.UNAVAILABLE, Status.INTERNAL)
        else:
            route = f"/v2/models/{quote(name, safe='')}/config"
            status, answer = await asker.http(self._address, route)
            config = json.loads(answer) if status == 200 else None
            in_trouble = status in (0, 500, 502, 503, 504)
        if in_trouble:
            raise LookupError("it may show one later")
        return UNKNOWN_MODEL if config is None else model_config.model_from(config, versions)
