"""Recognise the LLM servers that stop when their caller leaves, and that cache prompts."""

import json
from contextlib import suppress
from typing import Any

from snakeline.dispatch.live_worker import LlmServer
from snakeline.settings.address import Address
from snakeline.wire.ask import Asker

_BY_OWNER = {"vllm": "vLLM", "sglang": "SGLang", "llamacpp": "llama.cpp"}


async def recognise(asker: Asker, address: Address) -> tuple[LlmServer | None, bool]:
    """Which it is, and whether it may be an LLM server at all. Raises OSError or TimeoutError."""
    status, listing = await _get(asker, address, "/v1/models")
    return await _identify(asker, address, status, listing), status != 404


async def _identify(
    asker: Asker, address: Address, status: int, listing: dict[str, Any]
) -> LlmServer | None:
    if status == 401:  # vLLM leaves this route open; SGLang leaves none that would tell.
        _, load = await _get(asker, address, "/load")
        return LlmServer("vLLM") if "server_load" in load else None
    name = None
    with suppress(LookupError, TypeError):
        name = _BY_OWNER[listing["data"][0]["owned_by"]]
    if name != "llama.cpp":
        return LlmServer(name) if name else None
    slots = (await _get(asker, address, "/props"))[1].get("total_slots")
    return LlmServer(name, slots if isinstance(slots, int) and 0 < slots < 2**20 else None)


async def _get(asker: Asker, address: Address, route: str) -> tuple[int, dict[str, Any]]:
    status, body = await asker.http(address, route)
    with suppress(ValueError, RecursionError):
        if status == 200 and isinstance(document := json.loads(body), dict):
            return status, document
    return status, {}
