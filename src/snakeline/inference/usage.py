"""Find the counts of tokens in an LLM server's answer, from its two ends alone."""

import re
from typing import Final

from snakeline.core.prompt import Usage

KEPT: Final = 8192
_HEAD: Final = 1024  # Anthropic's streams give the prompt's counts in their first event.
# Inside a string a quote is escaped, so no text that a model writes can match this.
_COUNT: Final = re.compile(rb'"(\w{1,24}(?:_tokens|_count|_n))": ?(\d{1,9})\b')
_PROMPT: Final = [b"prompt_tokens", b"input_tokens", b"prompt_eval_count"]
_CACHED: Final = [b"cached_tokens", b"cache_read_input_tokens", b"cache_n"]
_OUTPUT: Final = [b"completion_tokens", b"output_tokens", b"eval_count", b"predicted_n"]
_OVERFLOW: Final = b"Context size has been exceeded"


class Meter:
    """Give it each piece of one answer."""

    def __init__(self) -> None:
        self.has_output = False
        self._head = b""
        self._tail = bytearray()
        self._events = 0

    def add(self, data: bytes) -> None:
        if len(self._head) < _HEAD:
            self._head += data[:_HEAD]
        if len(self._tail) >= 2 * KEPT:
            del self._tail[:-KEPT]
        self._tail.extend(data[-KEPT:])
        self._events += data.count(b"data:")
        if data and not self.has_output:
            # Comments, and named events without a delta, may come before any work is done.
            self.has_output = b"delta" in data or not data.startswith((b":", b"event:"))

    def usage(self, tells_cached: bool) -> Usage:
        """Unless the server `tells_cached`, it gives zero for whatever it had."""
        counts = {name: int(n) for name, n in _COUNT.findall(self._head + b" " + bytes(self._tail))}
        prompt, cached = _first(counts, _PROMPT), _first(counts, _CACHED)
        # llama.cpp's timings, like Anthropic's form, leave out the cached.
        if b"prompt_n" in counts:
            prompt = counts[b"prompt_n"] + counts.get(b"cache_n", 0)
        elif prompt is not None and b"prompt_tokens" not in counts:
            prompt += counts.get(b"cache_read_input_tokens", 0)
            prompt += counts.get(b"cache_creation_input_tokens", 0)
        output = _first(counts, _OUTPUT)
        if output is None and self._events:
            output = self._events
        return Usage(prompt or None, cached if tells_cached else None, output)

    def has_overflowed(self) -> bool:
        """llama.cpp fails all its running requests so, when together they outgrow its context."""
        return _OVERFLOW in self._tail


def _first(counts: dict[bytes, int], names: list[bytes]) -> int | None:
    for name in names:
        if name in counts:
            return counts[name]
    return None
