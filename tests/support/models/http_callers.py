"""Models that call other pools with HTTP clients that they make once."""

import asyncio
import json
import urllib.request

import httpx

import snakeline
from tests.support.models.gates import pass_gate


class Caller:
    def __init__(self):
        self.url = snakeline.connect(pool="llm").url
        self.blocking = httpx.Client(base_url=self.url)
        self.client = httpx.AsyncClient(base_url=self.url)

    @snakeline.api
    async def with_httpx(self, query: str = "", headers: dict[str, str] | None = None, gate=""):
        await asyncio.to_thread(pass_gate, gate)
        return (await self.client.post(f"/v1/x?{query}", json=1, headers=headers)).json()

    @snakeline.api
    def with_blocking_httpx(self):
        return self.blocking.post("/v1/x", content=iter([b"1"])).json()

    @snakeline.api
    def with_urllib(self):
        with urllib.request.urlopen(f"{self.url}/v1/x", b"1") as answer:
            return json.load(answer)

    @snakeline.api
    def with_connect(self):
        return json.loads(snakeline.connect(f"{self.url}/v1").x())

    @snakeline.api
    async def first_event(self):
        async with self.client.stream("POST", "/v1/x?events=never") as answer:
            return await anext(answer.aiter_lines())

    @snakeline.api
    def in_a_cycle(self):
        own = snakeline.connect(pool="app").url
        return self.blocking.post(f"{own}/in_a_cycle").json()["code"]

    @snakeline.api
    def fetch(self, url: str):
        """Both libraries send any other URL to the proxy that the environment names."""
        with urllib.request.urlopen(url) as answer:
            return [self.blocking.get(url).json()["worker"], json.load(answer)["worker"]]

    @snakeline.api
    def failing(self):
        self.blocking.post("/v1/x?status=400").raise_for_status()
