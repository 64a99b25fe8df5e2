"""The beginnings of an OpenAI-style request's prompt, as a server's cache would see them."""

import json
from collections.abc import Iterator, Mapping
from hashlib import blake2b
from typing import Any

from snakeline.json_text import values, writing
from snakeline.json_text.outline import Large, Value
from snakeline.pacing import STEP, Steps, joined

SHORTEST_STEP = 256  # Characters. Further on the steps grow, to an eighth of what came before.
MOST_KEYS = 64
MOST_MESSAGES = 2000
_BEFORE_THE_PROMPT = ("model", "cache_salt", "tools", "system", "instructions")
FIELDS = frozenset((*_BEFORE_THE_PROMPT, "messages", "prompt", "input"))
_SORTED = json.JSONEncoder(sort_keys=True)
_MESSAGES_IN_A_STEP = 200


def key_of(text: bytes) -> int:
    """Unlike `hash`, this is the same on every dispatcher of a group."""
    return int.from_bytes(blake2b(text, digest_size=7).digest())


def prompt_keys(path: bytes, fields: Mapping[str, Value]) -> Steps[tuple[int, ...]]:
    """A key for each message's end and for points between, each standing for all up to there."""
    keys: list[int] = []
    try:
        messages = yield from _parts_of(_prompt_in(path, fields))
        if not messages:
            return ()
        key, passed = key_of((yield from _before_the_prompt(fields))), 0
        for number, part in enumerate(messages, 1):
            text = (yield from _large_as_text(part)) if isinstance(part, Large) else _as_text(part)
            for piece in _pieces(text, passed):
                keys.append(key := key_of(b"%d:%b" % (key, piece.encode(errors="surrogatepass"))))
                if len(piece) > STEP // 8:
                    yield
            passed += len(text)
            if passed > STEP or not number % _MESSAGES_IN_A_STEP:
                yield
    except (ValueError, RecursionError):
        return ()
    if len(keys) > MOST_KEYS:
        del keys[MOST_KEYS // 2 : -MOST_KEYS // 2]
    return tuple(keys)


def _prompt_in(path: bytes, fields: Mapping[str, Value]) -> Any:
    # Elsewhere an input is embedded, not cached.
    names = ("messages", "prompt", "input")[: 3 if path.endswith(b"/responses") else 2]
    for name in names:
        prompt = values.shallow(fields[name]) if name in fields else None
        if prompt.parts if isinstance(prompt, Large) else prompt:
            return prompt
    return None


def _parts_of(prompt: Any) -> Steps[list[Any]]:
    """A chat's messages, or else the whole prompt."""
    if isinstance(prompt, list) and isinstance(prompt[0], dict):
        return prompt[:MOST_MESSAGES]
    if not isinstance(prompt, Large):
        return [prompt] if isinstance(prompt, str | list) else []
    if prompt.sign != b"[":
        return [prompt] if prompt.sign == b'"' else []
    messages: list[Any] = []
    for items in values.items(prompt):
        messages += items
        first = messages[0]
        if not (first.sign == b"{" if isinstance(first, Large) else isinstance(first, dict)):
            return [prompt]
        if len(messages) >= MOST_MESSAGES:
            break
        yield
    return messages[:MOST_MESSAGES]


def _before_the_prompt(fields: Mapping[str, Value]) -> Steps[bytes]:
    texts = []
    for name in _BEFORE_THE_PROMPT:
        texts.append(
            (yield from joined(writing.canonical(fields[name]))) if name in fields else b"null"
        )
    return b"[%b]" % b", ".join(texts)


def _pieces(text: str, passed: int) -> Iterator[str]:
    start = 0
    while start < len(text):
        step = max(SHORTEST_STEP, (passed + start) // 8)
        yield text[start : start + step]
        start += step


def _as_text(value: object) -> str:
    if isinstance(value, dict) and isinstance(content := value.get("content"), str):
        return f"{value.get('role')}:{content}"  # Clients echo an answer with fields of their own.
    return value if isinstance(value, str) else _SORTED.encode(value)


def _large_as_text(value: Large) -> Steps[str]:
    if value.sign == b'"':
        return (yield from values.string(value))
    if value.sign == b"{":
        message = yield from values.members(value, ("role", "content"))
        role, content = message.get("role", b"null"), message.get("content", b"null")
        if isinstance(role, bytes) and values.sign_of(content) == b'"':
            return f"{values.shallow(role)}:{(yield from values.string(content))}"
    return (yield from joined(writing.canonical(value))).decode()
