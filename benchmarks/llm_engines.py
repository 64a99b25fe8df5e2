"""Modelled engines, answering as vLLM: python -m benchmarks.llm_engines BLOCKS PACE PORT..."""

import asyncio
import json
import re
import sys
from contextlib import suppress

from benchmarks.sick_workers import LAST_EVENT, STREAM, event, whole
from tests.support.engine import BLOCK, Engine, Generation

SLOTS = 256
TOKENS_IN_AN_EVENT = 32  # An event for each token would make the router's CPU the bottleneck.
METRICS = """\
# TYPE vllm:cache_config_info gauge
vllm:cache_config_info{{block_size="{block}",engine="0",num_gpu_blocks="{blocks}"}} 1.0
# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{{engine="0",model_name="model"}} {running}
# TYPE vllm:num_requests_waiting gauge
vllm:num_requests_waiting{{engine="0",model_name="model"}} {waiting}
# TYPE vllm:kv_cache_usage_perc gauge
vllm:kv_cache_usage_perc{{engine="0",model_name="model"}} {used}
"""
PAGES = {
    b"/health": {},
    b"/version": {"version": "0.36.0"},
    b"/v1/models": {"object": "list", "data": [{"id": "model", "owned_by": "vllm"}]},
    b"/server_info": {"vllm_config": {"scheduler_config": {"max_num_seqs": SLOTS}}},
}


class Server:
    def __init__(self, blocks, pace):
        self._engine, self._pace, self._has_work = Engine(blocks), pace, asyncio.Event()

    async def run(self):
        engine, loop = self._engine, asyncio.get_running_loop()
        while await self._has_work.wait():
            due = loop.time()
            while engine.running or engine.waiting:
                seconds, decoding = engine.begin_step()
                due += seconds / self._pace  # A late step is made up for, so the pace is exact.
                await asyncio.sleep(due - loop.time())
                engine.end_step(decoding)
                for generation in decoding:
                    self._tell(generation)
            self._has_work.clear()

    async def converse(self, reader, writer):
        generation = None
        with suppress(OSError, asyncio.IncompleteReadError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: *(\d+)", head)
                body = await reader.readexactly(int(length[1]) if length else 0)
                path = head.split()[1].partition(b"?")[0]
                if path == b"/v1/chat/completions":
                    generation = self._accept(json.loads(body), writer)
                elif path == b"/metrics":
                    writer.write(self._metrics())
                else:
                    writer.write(whole(200 if path in PAGES else 404, PAGES.get(path)))
        self._engine.stop(generation)
        writer.close()

    def _accept(self, asked, writer):
        blocks = re.findall(r"<([^>]+)>", "".join(each["content"] for each in asked["messages"]))
        output = asked.get("max_completion_tokens") or asked["max_tokens"]
        generation = Generation(blocks, int(asked["user"]), output, writer)
        self._engine.waiting.append(generation)
        self._has_work.set()
        writer.write(STREAM)
        return generation

    def _tell(self, generation):
        if generation.decoded % TOKENS_IN_AN_EVENT == 1:
            generation.owner.write(event({"choices": [{"index": 0, "delta": {"content": "word"}}]}))
        if generation.is_done:
            usage = {"prompt_tokens": generation.tokens, "completion_tokens": generation.output}
            usage["prompt_tokens_details"] = {"cached_tokens": generation.cached}
            generation.owner.write(event({"choices": [], "usage": usage}) + LAST_EVENT)

    def _metrics(self):
        engine = self._engine
        pinned = {block for each in engine.running for block in each.blocks}
        text = METRICS.format(
            block=BLOCK,
            blocks=engine.size,
            running=len(engine.running),
            waiting=len(engine.waiting),
            used=len(pinned) / engine.size,
        ).encode()
        return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(text), text)


async def serve(blocks, pace, *ports):
    servers = [Server(int(blocks), float(pace)) for _ in ports]
    for server, port in zip(servers, ports, strict=True):
        await asyncio.start_server(server.converse, "127.0.0.1", int(port), limit=2**20)
    await asyncio.gather(*(server.run() for server in servers))


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
