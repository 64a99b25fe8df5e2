"""The most requests that one worker takes at once without answering 429 or 503."""

from math import inf

STRIKES = 2
FIRST_PATIENCE, MOST_PATIENCE = 16, 1024  # Answers at the bound, before a higher one is tried.


class Pressure:
    def __init__(self) -> None:
        self.bound = inf
        self._lowest_refused = inf
        self._strikes = 0
        self._step = 1
        self._answers = 0
        self._patience = FIRST_PATIENCE

    @property
    def is_felt(self) -> bool:
        return bool(self._strikes) or self.bound != inf

    def relax(self) -> None:
        self.bound += self._step
        self._answers, self._step = 0, min(2 * self._step, 2**16)

    def note_refusal(self, level: int) -> None:
        if level == 1:  # Then it is not concurrency that the worker minds.
            self.bound, self._lowest_refused, self._strikes = inf, inf, 0
            return
        self._lowest_refused = min(self._lowest_refused, level)
        self._strikes += 1
        if self._strikes >= STRIKES and self._lowest_refused <= self.bound:
            self.bound = self._lowest_refused - 1
            self._answers, self._step = 0, 1
            self._patience = min(2 * self._patience, MOST_PATIENCE)

    def note_answer(self, level: int) -> None:
        if level >= self._lowest_refused:  # The refusals had another cause, or its room has grown.
            self.bound = max(self.bound, level)
            self._lowest_refused, self._strikes = inf, 0
            self._patience = FIRST_PATIENCE
        if level >= self.bound:
            self._answers += 1
            if self._answers >= self._patience:
                self.relax()
