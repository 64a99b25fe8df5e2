"""Recognise the LLM servers that stop when their caller leaves, and that cache prompts."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from snakeline.core.backoff import next_backoff
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker, LlmServer
from snakeline.inference.routes import LLM_READINESS, OTHER_READINESS
from snakeline.log import log
from snakeline.tasks import BackgroundTasks
from snakeline.wire.ask import Asker
from snakeline.workers.probe import FIRST_RETRY, LONGEST_RETRY, settles_nothing

_BY_OWNER = {"vllm": "vLLM", "sglang": "SGLang", "llamacpp": "llama.cpp"}


class _Unsettled(Exception):
    """The worker's answer does not say what it is, though a later one may."""


class Recogniser:
    def __init__(self, worker: LiveWorker, pool: Dispatcher, asker: Callable[[], Asker]) -> None:
        self._worker, self._pool, self._asker = worker, pool, asker
        self.retries = BackgroundTasks()

    async def recognise(self) -> None:
        """Until the worker's answers settle it, what was known stands, and it is asked again."""
        worker = self._worker
        if worker.health not in LLM_READINESS:
            self.retries.cancel()
            worker.may_be_llm_server = worker.health not in OTHER_READINESS
            self._pool.set_llm_server(worker, None)
            return
        try:
            await self._identify()
        except _Unsettled as cause:
            if not self.retries.running:
                log.warning("cannot tell what server %s is: %s; asking again", worker.name, cause)
                self.retries.spawn(self._retry())

    async def _retry(self) -> None:
        worker, pause = self._worker, 0.0
        while True:
            await asyncio.sleep(pause := next_backoff(pause, FIRST_RETRY, LONGEST_RETRY))
            with suppress(_Unsettled):
                await self._identify()
                break
        name = worker.llm_server.name if worker.llm_server else "no known LLM server"
        log.info("%s has answered, and is %s", worker.name, name)

    async def _identify(self) -> None:
        worker, name, slots = self._worker, None, None
        status, listing = await self._get("/v1/models")
        worker.may_be_llm_server = status != 404
        if listing.get("data") == []:
            raise _Unsettled("GET /v1/models lists no model")
        with suppress(LookupError, TypeError):
            name = _BY_OWNER[listing["data"][0]["owned_by"]]
        # With a key, vLLM leaves /load open. SGLang leaves no route open that would tell.
        if status == 401 and "server_load" in (await self._get("/load"))[1]:
            name = "vLLM"
        if name == "llama.cpp":
            if worker.llm_server is None or worker.llm_server.name != name:
                self._pool.set_llm_server(worker, LlmServer(name))  # In case /props is missed.
            stated = (await self._get("/props"))[1].get("total_slots")
            slots = stated if isinstance(stated, int) and 0 < stated < 2**20 else None
        self._pool.set_llm_server(worker, LlmServer(name, slots) if name else None)

    async def _get(self, route: str) -> tuple[int, dict[str, Any]]:
        status, body = 0, b""
        with suppress(OSError):
            status, body = await self._asker().http(self._worker.address, route)
        if settles_nothing(status):
            raise _Unsettled(f"GET {route} answers {status or 'nothing'}")
        if status != 200 or not body.lstrip().startswith(b"{"):
            return status, {}
        try:
            return status, json.loads(body)
        except (ValueError, RecursionError):
            raise _Unsettled(f"GET {route} answers with broken JSON") from None
