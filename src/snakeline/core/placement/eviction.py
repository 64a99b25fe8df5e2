"""Choose what a worker must unload to have room."""

from math import inf
from typing import NamedTuple

from snakeline.core.placement.books import READY, Copy, Shelf, State
from snakeline.core.placement.habit import VISIT
from snakeline.core.placement.rules import Rules

LEAST_LOAD_TIME = 0.05  # So that noise in quick loads decides nothing.


class Plan(NamedTuple):
    victims: list[Copy]
    loss: float
    """The seconds of loading that it is expected to cause, for each second that passes."""


FITS = Plan([], 0.0)


class Evictor:
    def __init__(self, rules: Rules, now: float) -> None:
        self.rules = rules
        self.watching_since = now
        self.usual_load_time = 0.0

    def cost_of_loading(self, load_time: float) -> float:
        return max(load_time or self.usual_load_time or 1.0, LEAST_LOAD_TIME)

    def plan(self, shelf: Shelf, count: int, size: int, now: float, force: bool) -> Plan | None:
        """For that many more models of that size. With `force`, busy copies may be named too."""
        rules = self.rules
        extra_count = shelf.count + count - rules.models_per_worker
        extra_memory = shelf.memory + size - rules.memory
        if extra_count <= 0 and extra_memory <= 0:
            return FITS

        ranked: list[tuple[bool, bool, float, float, int, float, Copy]] = []
        # Where any one idle model will do, most need no closer look.
        any_will_do = extra_count == 1 and extra_memory <= 0 and not force
        least = inf
        for copy in shelf.copies.values():
            worth = copy.worth if now < copy.worth_lasts else self._worth(copy, now)
            if worth > least:
                continue
            busy = self._is_busy(copy, now)
            if busy is False or (force and busy):
                least = worth if any_will_do and not copy.stubborn else least
                density = worth / max(copy.size, 1) if extra_memory > 0 else worth
                ranked.append(
                    (copy.stubborn, bool(busy), density, -copy.since, len(ranked), worth, copy)
                )
        ranked.sort()
        chosen: dict[Copy, float] = {}
        for *_, worth, copy in ranked:
            chosen[copy] = worth
            extra_count -= 1
            extra_memory -= copy.size
            if extra_count <= 0 and extra_memory <= 0:
                break
        else:
            return None
        for copy in reversed(list(chosen)):  # A large victim may make earlier, small ones needless.
            if extra_count < 0 and extra_memory + copy.size <= 0:
                extra_count += 1
                extra_memory += copy.size
                del chosen[copy]
        return Plan(list(chosen), sum(chosen.values()))

    def could_hold(self, shelf: Shelf, size: int, now: float) -> bool:
        """Whether a model of that size would fit, once all had gone that can be made to."""
        fixed = [
            copy.size
            for copy in shelf.copies.values()
            if (copy.model.pinned and len(copy.model.serving) <= 1)
            or (copy.state is State.UNSETTLED and not self.has_given_up(copy, now))
        ]
        return len(fixed) < self.rules.models_per_worker and sum(fixed) + size <= self.rules.memory

    def has_given_up(self, copy: Copy, now: float) -> bool:
        return copy.state is State.UNSETTLED and now - copy.since > self.rules.stuck_timeout

    def next_use(self, copy: Copy, now: float) -> float:
        return copy.model.habit.next_use(now, now - self.watching_since)

    def _is_busy(self, copy: Copy, now: float) -> bool | None:
        """None if it may not be evicted even by force."""
        model = copy.model
        if copy.state is not READY:
            return False if self.has_given_up(copy, now) else None
        if copy.closed:
            return copy.running > 0
        if model.pinned and len(model.serving) <= 1:
            return None
        if model.waiting:
            # It serves those for whom it was loaded first, or two models could swap for ever.
            return None if next(iter(model.waiting)).arrived <= copy.since else True
        return copy.running > 0

    def _worth(self, copy: Copy, now: float) -> float:
        model = copy.model
        if copy.closed or copy.state is not READY:
            return 0.0
        if len(model.serving) > 1 and now - model.crowded_at > self.rules.drop_copy_after:
            return 0.0  # Another copy does its work.
        away = self.next_use(copy, now) * max(len(model.serving), 1)
        copy.worth = self.cost_of_loading(model.load_time) / away
        # It drifts slowly, except where a visit ends. A use or change of the copy ends it sooner.
        copy.worth_lasts = now + (
            max(away / 32, VISIT) if now - model.habit.last_use > VISIT else 0.5
        )
        return copy.worth
