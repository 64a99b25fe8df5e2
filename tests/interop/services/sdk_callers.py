"""A model that calls the pool `llm` with real clients, each of which it makes once."""

import aiohttp
import anthropic
import openai
import requests

import snakeline

ASKED = {"model": "m", "max_tokens": 1, "messages": []}


class Caller:
    def __init__(self):
        self.url = url = snakeline.connect(pool="llm").url
        self.openai = openai.OpenAI(base_url=f"{url}/v1", api_key="unused")
        self.async_openai = openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="unused")
        self.anthropic = anthropic.Anthropic(base_url=url, api_key="unused")
        self.async_anthropic = anthropic.AsyncAnthropic(base_url=url, api_key="unused")
        self.requests = requests.Session()
        self.aiohttp = aiohttp.ClientSession(trust_env=True)

    @snakeline.api
    def blocking(self):
        self.openai.chat.completions.create(**ASKED)
        self.anthropic.messages.create(**ASKED)
        self.requests.post(f"{self.url}/requests", json=ASKED).raise_for_status()

    @snakeline.api
    async def awaited(self):
        await self.async_openai.chat.completions.create(**ASKED)
        await self.async_anthropic.messages.create(**ASKED)
        async with self.aiohttp.post(f"{self.url}/aiohttp", json=ASKED) as answer:
            answer.raise_for_status()
