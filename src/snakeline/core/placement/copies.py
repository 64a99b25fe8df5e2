"""How many copies a model should have."""

from math import ceil, inf

from snakeline.core.placement.records import Copy, PlacedModel

# Copies are dropped only while the rest would be at most this busy, or they would soon be back.
EASY = 0.5


def crowded_from(model: PlacedModel, cost: float) -> float:
    """When the model's wait, expected or real, exceeds the cost of loading another copy."""
    if not (model.waiting and model.serving):
        return inf
    slots = model.slots * (1 + len(model.coming) / len(model.serving))
    if len(model.waiting) * model.work_time / slots > cost:
        return -inf
    if model.coming:
        return inf
    # Its workers may be busy with other models, which the estimate does not know.
    return max(next(iter(model.waiting)).arrived, model.ready_at) + cost


def spare_copies(model: PlacedModel, now: float) -> list[Copy]:
    """The copies that were not needed since the last review. Those on busy workers go first."""
    running = sum(copy.running for copy in model.serving)
    slots_used = max(model.work / (now - model.review_from), running * EASY)
    needed = max(ceil(slots_used / EASY / (model.slots / len(model.serving))), 1)
    needed = max(needed, model.copies_kept)
    by_use = sorted(model.serving, key=lambda c: (not c.running, len(c.worker.leases)))
    return [] if model.waiting else by_use[needed:]
