"""The queue of models that wait to be loaded."""

from collections import OrderedDict
from itertools import islice

from snakeline.core.placement.records import PlacedModel, Reason, Servers

# A worker looks past the first few models, as it may still be unloading those.
LOOK_AHEAD = 4
_Kind = tuple[Reason | None, tuple[str, ...], int, Servers | None]


def _kind(model: PlacedModel) -> _Kind:
    return model.wanted, model.failed_on, model.size.bit_length(), model.servers


class LoadQueue:
    """Each size has a sub-queue, and so have retries and each kind of server.

    Those without room then hold up no other.
    """

    def __init__(self) -> None:
        self._by_kind: dict[_Kind, OrderedDict[PlacedModel, None]] = {}
        self._kind_of: dict[PlacedModel, _Kind] = {}

    def __len__(self) -> int:
        return len(self._kind_of)

    def add(self, model: PlacedModel) -> None:
        kind = self._kind_of[model] = _kind(model)
        self._by_kind.setdefault(kind, OrderedDict())[model] = None

    def has_changed(self, model: PlacedModel) -> bool:
        """Whether other workers may suit it than when it was added."""
        return model in self._kind_of and self._kind_of[model] != _kind(model)

    def remove(self, model: PlacedModel) -> None:
        kind = self._kind_of.pop(model)
        del self._by_kind[kind][model]
        if not self._by_kind[kind]:
            del self._by_kind[kind]

    def front(self) -> list[PlacedModel]:
        """First copies come before further ones, and then the oldest first."""
        models = [each for queue in self._by_kind.values() for each in islice(queue, LOOK_AHEAD)]
        return sorted(models, key=lambda each: (each.wanted is Reason.CROWDED, each.wanted_since))
