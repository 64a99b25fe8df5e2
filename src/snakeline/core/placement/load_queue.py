"""The queue of models that wait to be loaded."""

from collections import OrderedDict
from itertools import islice

from snakeline.core.placement.records import PlacedModel, Reason, Servers

# A worker looks past the first few models, as it may still be unloading those.
LOOK_AHEAD = 4
_Kind = tuple[Reason | None, tuple[str, ...], int, Servers | None, bool]


def _kind(model: PlacedModel) -> _Kind:
    size = model.size.bit_length()
    return model.wanted, model.failed_on, size, model.servers, model.is_only_for_lines


class LoadQueue:
    """Each size has a sub-queue, and so have retries, batches and each kind of server.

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
        """Batches come last, first copies before further ones, and otherwise the oldest first."""
        models = [each for queue in self._by_kind.values() for each in islice(queue, LOOK_AHEAD)]
        return sorted(models, key=_rank)


def _rank(model: PlacedModel) -> tuple[bool, bool, float]:
    return model.is_only_for_lines, model.wanted is Reason.CROWDED, model.wanted_since
