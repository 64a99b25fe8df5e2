"""Score the kinds of worker that could have given a timeline, and say what counts they allow.

| The worker | Its count |
|---|---|
| Runs so many calls, and the others wait | That many |
| Shares a few cores among all its calls | The cores |
| Gets a little slower with each call | As many as get nearly all of its throughput |
| Runs one batch at a time | Two batches, so that the next is there while one runs |
"""

from math import ceil, exp, inf, log, sqrt
from typing import Final

from snakeline.core.learning.batches import Batches
from snakeline.core.learning.likelihood import score
from snakeline.core.learning.replay import Replay, Turns, Works
from snakeline.core.need import GUESSED_SLOTS

# Differences between scores. Each is the log of the odds against what is rejected.
UNLIKELY: Final = 3.0
REFUTED: Final = 4.5
BEYOND_DOUBT: Final = 6.0

MOST_CORES: Final = 4  # More cannot be told from a worker that gains from every call it is sent.
DRAGS: Final = (0.02, 0.05, 0.12, 0.3, 0.6)
# Where calls are this uneven, short ones gain by sharing the cores instead of waiting for one.
UNEVEN: Final = 0.5
SHARING_FACTOR: Final = 4
NEARLY_ALL: Final = 0.95
BATCH_GROWTH: Final = 0.3  # A batch's time may go with its size to this power.
BATCH_MARGIN: Final = 2.0  # A penalty, as batches can explain almost anything.
LEAST_JOINED: Final = 2  # One call may end with another by chance.
# Small and large bunches that show that they gain nothing: a few if works are even, and else many.
FEW_CONTRASTS: Final = 3
MANY_CONTRASTS: Final = 12
EVEN_WORKS: Final = 0.12
LEAST_WAITED: Final = 2
MOST_SPEED_UP: Final = 1.6  # The quickest latency, against the mean work.
LEAST_ON_A_SIDE: Final = 3
LEAST_OVERLAP: Final = 1.2


class Fit:
    def __init__(self, replay: Replay, known: int, makes_batches: bool | None) -> None:
        """`known` is the ceiling found before, or zero. `makes_batches` is None if unknown."""
        self._known = known
        self.top = replay.top  # The most that the worker had at once.
        self.batch = 0  # The largest, if it makes batches.
        self.is_bunched = False  # Whether its answers come together, but no sooner for it.
        self.work = inf  # The mean seconds of a call, on the best supposition.
        self._replay = replay
        self._best = -inf
        self._scores: dict[int, float] = {}  # The best for each count.
        self._in_turn: dict[int, float] = {}  # The same, of workers that run so many at once.
        self._turns: dict[int, Turns] = {}
        self._try_turns()
        self._try_sharing()
        self._try_batches(makes_batches)
        self.overlap = self._overlap()

    @property
    def ceiling(self) -> int:
        """The count if it is beyond doubt that more would only wait, or else zero. It errs high."""
        if self.odds_against_from(GUESSED_SLOTS) < BEYOND_DOUBT:
            return 0
        most = max([count for count, each in self._scores.items() if each > self._best - UNLIKELY])
        # Calls that are merely late may be about to end, so some that waited must have ended.
        likeliest = self.batch or self._likeliest()
        if likeliest < self.top and self._replay.answers_above(likeliest) < LEAST_WAITED:
            return 0
        return most

    @property
    def at_once(self) -> int:
        """How many calls the worker has shown that it runs at once, at least."""
        best = max(self._best if self.batch else -inf, max(self._in_turn.values()))
        allowed = [slots for slots, each in self._in_turn.items() if each > best - REFUTED]
        return min(allowed, default=self.top)

    def routes_in_turn(self) -> frozenset[int] | None:
        """The routes whose calls take turns, if those of the others run beside them."""
        likeliest, best, found = self._likeliest(), self._best + REFUTED, None
        common = frozenset(self._replay.routes)
        guesses = [common - {route} for route in common]
        for routes in [*guesses, common] if self._replay.has_rare_routes else guesses:
            for slots in {1, self._known or 1, max(likeliest // 2, 1), max(likeliest - 1, 1)}:
                turns = self._replay.turns(slots, routes)
                if routes and (value := score(self._replay.works(turns)).value) > best:
                    best, found = value, routes
        return found

    def answers_above(self, level: int) -> int:
        return self._replay.answers_above(level)

    def runs_more_than(self, slots: int) -> bool:
        """A call that would have had to wait must have ended, as anything less may be noise."""
        return self.at_once > slots and self._replay.answers_above(slots) > 0

    def odds_against_from(self, count: int) -> float:
        scores = [each for n, each in self._scores.items() if n >= count]
        return self._best - max(scores, default=-inf)

    def odds_against_up_to(self, count: int) -> float:
        scores = [each for n, each in self._scores.items() if n <= count]
        return self._best - max(scores, default=-inf)

    def _try_turns(self) -> None:
        slots, top = 1, self.top
        while slots < top:
            self._try_slots(slots)
            slots += max(slots // 4, 1)
        for slots in (top // 2, top - 1, top, self._known):
            self._try_slots(slots)
        step = self._likeliest() // 8
        while step:
            likeliest = self._likeliest()
            self._try_slots(likeliest - step)
            self._try_slots(likeliest + step)
            step = (step + 1) // 2 if step > 1 else 0

    def _likeliest(self) -> int:
        return max([(each, slots) for slots, each in self._in_turn.items()])[1]

    def _try_slots(self, slots: int, drag: float = 0.0) -> None:
        if not 0 < slots <= self.top or (slots in self._turns and not drag):
            return
        turns = self._turns.get(slots)
        if turns is None:
            turns = self._turns[slots] = self._replay.turns(slots)
        count = slots if slots < self.top else GUESSED_SLOTS
        if drag:
            count = min(count, ceil(NEARLY_ALL / (1 - NEARLY_ALL) * (1 - drag) / drag))
        is_hopeless = -turns.penalty < self._best - 2 * BEYOND_DOUBT
        found = -turns.penalty if is_hopeless else self._try(count, self._replay.works(turns, drag))
        self._in_turn[slots] = max(found, self._in_turn.get(slots, -inf))

    def _try_sharing(self) -> None:
        likeliest, top = self._likeliest(), self.top
        for drag in DRAGS:
            self._try_slots(top, drag)
            if 1 < likeliest < top:
                self._try_slots(likeliest, drag)
        for cores in range(1, min(MOST_CORES + 1, top)):
            works = self._replay.works(self._turns[top], 1 / cores, cores)
            found = self._try(cores, works, shares=True)
            self._in_turn[top] = max(found, self._in_turn[top])

    def _try_batches(self, makes_batches: bool | None) -> None:
        batches = Batches(self._replay)
        if batches.joined < LEAST_JOINED:
            return
        margin = -BEYOND_DOUBT if makes_batches else BATCH_MARGIN
        flat, growing = batches.works(0.0, margin), batches.works(BATCH_GROWTH, margin)
        works, in_turn = max([flat, growing], key=score), batches.works(1.0, margin)
        # A blocked event loop answers in bunches, each as slow as its calls would be one by one.
        found, spread = score(in_turn)
        enough = FEW_CONTRASTS if spread < EVEN_WORKS else MANY_CONTRASTS
        gains_nothing = batches.contrasts >= enough and found > score(works).value + BEYOND_DOUBT
        if makes_batches is False or gains_nothing:
            self.is_bunched = gains_nothing
            self._known = 1  # None of its calls need have run alone.
            found = self._try(1, max([works, in_turn], key=score))
            self._in_turn[1] = max(found, self._in_turn[1])
            return
        may_be_threads = batches.largest <= self._known or batches.are_even
        if not makes_batches and may_be_threads and 2 * batches.late >= batches.bunches:
            return  # Threads that keep in step look just like such batches.
        best, count = self._best, 2 * batches.largest if batches.was_full else GUESSED_SLOTS
        if score(works).value > best and self._try(min(count, GUESSED_SLOTS), works) > best:
            self.batch = batches.largest

    def _try(self, count: int, works: Works, shares: bool = False) -> float:
        # A pause on either side bunches answers, and their gaps then look like very short works.
        # So a new count is accepted only if some call's whole latency was about that short.
        work, speed_up = works.mean, MOST_SPEED_UP * (2 if count <= 2 else 1)
        if count != self._known and work * speed_up < self._replay.quickest:
            return -inf
        found, spread = score(works)
        if shares and spread > UNEVEN:
            count, found = count * SHARING_FACTOR, found - UNLIKELY
        self._scores[count] = max(found, self._scores.get(count, -inf))
        if found > self._best:
            self._best, self.work = found, work
        return found

    def _overlap(self) -> float | None:
        """Part of a call may need no turn, as its way over the network needs none.

        Calls that waited then seem quicker than the others, and it takes more to fill the slots.
        This is how many times more, or None if there are too few calls of either kind to say.
        """
        slots = self._likeliest()
        if self.batch or slots == self.top:
            return None
        works = self._replay.works(self._turns[slots])
        sides: tuple[list[float], list[float]] = ([], [])
        for number, call in enumerate(works.calls):
            if call.is_answer:
                seconds = max(works.seconds[number], works.blurs[number])
                sides[call.level > slots].append(log(seconds))
        if min(len(sides[0]), len(sides[1])) < LEAST_ON_A_SIDE:
            return None
        means = [sum(side) / len(side) for side in sides]
        squares = sum([(each - means[n]) ** 2 for n in (0, 1) for each in sides[n]])
        variance = squares / (len(sides[0]) + len(sides[1]) - 2)
        error = sqrt(variance / len(sides[0]) + variance / len(sides[1]))
        ratio = exp(means[0] - means[1] - 3 * error)
        return min(ratio, self.top / slots) if ratio > LEAST_OVERLAP else 1.0
