"""The queue of models that wait to be loaded."""

from collections import OrderedDict
from itertools import islice

from snakeline.core.placement.books import PlacedModel, Reason

# A worker may be no good for the first few, having failed them or holding them already.
LOOK_AHEAD = 4


class Wanted:
    """It has a sub-queue for each size, so that large models without room hold up no small one."""

    def __init__(self) -> None:
        self._by_kind: dict[tuple[bool, int], OrderedDict[PlacedModel, None]] = {}
        self._kind_of: dict[PlacedModel, tuple[bool, int]] = {}

    def __len__(self) -> int:
        return len(self._kind_of)

    def __contains__(self, model: PlacedModel) -> bool:
        return model in self._kind_of

    def add(self, model: PlacedModel, at_front: bool) -> None:
        kind = self._kind_of[model] = (model.wanted is Reason.CROWDED, model.size.bit_length())
        queue = self._by_kind.setdefault(kind, OrderedDict())
        queue[model] = None
        queue.move_to_end(model, last=not at_front)

    def remove(self, model: PlacedModel) -> None:
        kind = self._kind_of.pop(model)
        del self._by_kind[kind][model]
        if not self._by_kind[kind]:
            del self._by_kind[kind]

    def front(self) -> list[PlacedModel]:
        """First copies come before further ones, and then the oldest first."""
        models = [each for queue in self._by_kind.values() for each in islice(queue, LOOK_AHEAD)]
        return sorted(models, key=lambda each: (each.wanted is Reason.CROWDED, each.wanted_since))
