"""Ask an LLM server how many tokens its KV cache holds."""

import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from snakeline.core.caches.cache import CacheSize

Ask = Callable[[str, bytes], Awaitable[bytes]]
"""GET the route, or POST the JSON to it. The answer is empty unless its status is 200."""

_CONFIG = re.compile(rb"^vllm:cache_config_info\{(.*)\}", re.MULTILINE)
_LABEL = re.compile(rb'(\w+)="(\d+)"')
# Any other token might be half a character, which llama.cpp fails to put in an answer.
_ONE_LETTER = {"n_predict": 1, "grammar": 'root ::= "a"', "cache_prompt": True}


class TooBusy(Exception):
    """The server cannot be examined now."""


async def read_cache_size(server: str, ask: Ask, tell: Callable[[CacheSize | None], None]) -> None:
    """`tell` gets None if the server does not say. It may first get a size that is merely safe."""
    size, slots = None, 0
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        if server == "llama.cpp":
            size, slots = await _of_llama_cpp(ask)
        elif server in _READERS:
            size = await _READERS[server](ask)
    if size is None or type(size.tokens) is not int or not 0 < size.tokens < 2**40:
        tell(None)
        return
    tell(size)
    if slots == 1 or (slots and await _keeps_slots_apart(ask)):
        tell(CacheSize(size.tokens * slots, parts=slots))


async def _of_vllm(ask: Ask) -> CacheSize:
    """There is a line for each data-parallel rank. Its blocks are already those of all ranks."""
    lines = [dict(_LABEL.findall(line)) for line in _CONFIG.findall(await ask("/metrics", b""))]
    by_rank = {each.get(b"engine"): int(each.get(b"kv_cache_size_tokens", 0)) for each in lines}
    tokens = sum(by_rank.values())
    return CacheSize(tokens or int(lines[0][b"num_gpu_blocks"]) * int(lines[0][b"block_size"]))


async def _of_sglang(ask: Ask) -> CacheSize:
    ranks = json.loads(await ask("/v1/loads", b""))["loads"]
    return CacheSize(sum(rank["max_total_num_tokens"] for rank in ranks))


async def _of_tgi(ask: Ask) -> CacheSize:
    return CacheSize(json.loads(await ask("/info", b""))["max_batch_total_tokens"])


async def _of_llama_cpp(ask: Ask) -> tuple[CacheSize, int]:
    """One slot's context, which all may share, and the number of slots."""
    props = json.loads(await ask("/props", b""))
    tokens = props["default_generation_settings"]["n_ctx"]
    return CacheSize(tokens, is_strict=True), int(props["total_slots"])


async def _keeps_slots_apart(ask: Ask) -> bool:
    """No route says whether its slots share one context. If they do, each task empties the idle."""

    async def cached_in(slot: int, prompt: str) -> Any:
        task = {"prompt": prompt, "id_slot": slot} | _ONE_LETTER
        answer = await ask("/completion", json.dumps(task).encode())
        return json.loads(answer)["timings"]["cache_n"]

    async def idle_slots() -> dict[int, object]:
        """With each one's last task. A server that hides them is taken to be idle."""
        listed = json.loads(await ask("/slots", b"") or b'[{"id": 0}, {"id": 1}]')
        return {each["id"]: each.get("id_task") for each in listed if not each.get("is_processing")}

    with suppress(ValueError, LookupError, TypeError, AttributeError):
        if len(idle := list(await idle_slots())) >= 2:
            await cached_in(idle[0], "one two three four")
            task = (await idle_slots()).get(idle[0], "taken")
            await cached_in(idle[1], "one")
            is_undisturbed = (await idle_slots()).get(idle[0], "taken") == task != "taken"
            if await cached_in(idle[0], "one two three four five") > 2:
                return True
            if is_undisturbed:
                return False
        raise TooBusy("it is too busy to show whether its slots share one context")
    return False


_READERS = {"vLLM": _of_vllm, "SGLang": _of_sglang, "TGI": _of_tgi}
