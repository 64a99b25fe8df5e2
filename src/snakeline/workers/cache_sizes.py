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
_SHORT_PROMPT = [100] * 8  # Token ids that every vocabulary has.


async def read_cache_size(server: str, ask: Ask) -> CacheSize | None:
    """None if it does not say."""
    if server in _READERS:
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            size = await _READERS[server](ask)
            return size if type(size.tokens) is int and 0 < size.tokens < 2**40 else None
    return None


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


async def _of_llama_cpp(ask: Ask) -> CacheSize:
    props = json.loads(await ask("/props", b""))
    tokens, slots = props["default_generation_settings"]["n_ctx"], props["total_slots"]
    if slots > 1 and not await _keeps_slots_apart(ask):
        return CacheSize(tokens, is_strict=True)
    return CacheSize(tokens * slots, is_divided=True)


async def _keeps_slots_apart(ask: Ask) -> bool:
    """No route says whether its slots share one context. If they do, each task empties the idle."""

    async def cached_in(slot: int, prompt: list[int]) -> Any:
        task = {"prompt": prompt, "id_slot": slot, "n_predict": 1, "cache_prompt": True}
        answer = await ask("/completion", json.dumps(task).encode())
        return json.loads(answer)["timings"]["cache_n"]

    with suppress(ValueError, LookupError, TypeError):
        await cached_in(0, _SHORT_PROMPT)
        await cached_in(1, _SHORT_PROMPT)
        return bool(await cached_in(0, _SHORT_PROMPT * 2) >= len(_SHORT_PROMPT))
    return False


_READERS = {"vLLM": _of_vllm, "SGLang": _of_sglang, "TGI": _of_tgi, "llama.cpp": _of_llama_cpp}
