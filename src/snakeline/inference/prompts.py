"""The beginnings of an OpenAI-style request's prompt, as a server's cache would see them."""

import json
from collections.abc import Iterator
from hashlib import blake2b

SHORTEST_STEP = 256  # Characters. Further on the steps grow, to an eighth of what came before.
MOST_KEYS = 64
MOST_MESSAGES = 2000
_BEFORE_THE_PROMPT = ("model", "cache_salt", "tools", "system", "instructions")


def key_of(text: bytes) -> int:
    """Unlike `hash`, this is the same on every dispatcher of a group."""
    return int.from_bytes(blake2b(text, digest_size=7).digest())


def prompt_keys(path: bytes, document: dict[str, object]) -> tuple[int, ...]:
    """A key for each message's end and for points between, each standing for all up to there."""
    prompt = document.get("messages") or document.get("prompt")
    if not prompt and path.endswith(b"/responses"):  # Elsewhere an input is embedded, not cached.
        prompt = document.get("input")
    if not prompt or not isinstance(prompt, str | list):
        return ()
    keys: list[int] = []
    try:
        key = key_of(_as_text([document.get(name) for name in _BEFORE_THE_PROMPT]).encode())
        for piece in _pieces(prompt):
            keys.append(key := key_of(b"%d:%b" % (key, piece.encode(errors="surrogatepass"))))
    except RecursionError:
        return ()
    if len(keys) > MOST_KEYS:
        del keys[MOST_KEYS // 2 : -MOST_KEYS // 2]
    return tuple(keys)


def _pieces(prompt: str | list[object]) -> Iterator[str]:
    is_chat = isinstance(prompt, list) and isinstance(prompt[0], dict)
    passed = 0
    for part in prompt[:MOST_MESSAGES] if is_chat else [prompt]:
        text, start = _as_text(part), 0
        while start < len(text):
            step = max(SHORTEST_STEP, (passed + start) // 8)
            yield text[start : start + step]
            start += step
        passed += len(text)


def _as_text(value: object) -> str:
    if isinstance(value, dict) and isinstance(content := value.get("content"), str):
        return f"{value.get('role')}:{content}"  # Clients echo an answer with fields of their own.
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
