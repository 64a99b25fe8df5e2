"""The prefill that has been sent to one worker, and is not yet done."""

from collections.abc import Hashable


class Backlog:
    """A stream's first token shows that its prefill is done. Other requests are only timed."""

    def __init__(self) -> None:
        self.answered = 0.0  # When a first token last came.
        self._pending: dict[Hashable, tuple[float, float]] = {}  # Tokens and seconds, in order.
        self._total = 0.0
        self._since = 0.0  # When the first of them began.

    def tokens_at(self, now: float) -> float:
        while self._pending:
            key = next(iter(self._pending))
            tokens, seconds = self._pending[key]
            if self._since + seconds > now:
                return self._total - tokens * (now - self._since) / seconds
            self._since += seconds
            self.discard(key)
        self._total, self._since = 0.0, now
        return 0.0

    def add(self, key: Hashable, tokens: float, seconds: float, now: float) -> None:
        self.tokens_at(now)
        if tokens > 0:
            self._pending[key] = tokens, seconds
            self._total += tokens

    def note_first_token(self, key: Hashable, now: float) -> None:
        """Servers prefill in order, so those before it are done too."""
        while key in self._pending:
            self.discard(next(iter(self._pending)))
        self.answered = self._since = now

    def discard(self, key: Hashable) -> None:
        if key in self._pending:
            self._total -= self._pending.pop(key)[0]
