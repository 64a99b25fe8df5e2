"""Answer a question from the note that is nearest to it in meaning."""

from collections.abc import AsyncIterator

import numpy as np
from openai import AsyncOpenAI

import snakeline

NOTES = [
    "Knead the dough, let it rise for an hour, and put it in a hot oven.",
    "Trains to the airport leave from platform four every ten minutes.",
    "Water the tomatoes in the morning, and keep their leaves dry.",
]


class Librarian:
    def __init__(self) -> None:
        self.embed = snakeline.connect(pool="minilm").embed
        # One client serves all requests. Each call has its own request's tenant and deadline.
        self.llm = AsyncOpenAI(
            base_url=f"{snakeline.connect(pool='chat').url}/v1", api_key="unused"
        )

    def warmup(self) -> None:
        self.vectors = np.stack(list(self.embed.map(NOTES)))

    @snakeline.api
    async def ask(self, question: str, max_tokens: int = 200) -> AsyncIterator[dict[str, str]]:
        """Streams the note, and then the pieces of the answer."""
        note = NOTES[np.argmax(self.vectors @ await self.embed.acall(question))]
        yield {"note": note}
        async with await self.llm.chat.completions.create(
            model="chat",
            messages=[{"role": "user", "content": f"{note}\n\nFrom that, answer: {question}"}],
            max_tokens=max_tokens,
            stream=True,
        ) as chunks:
            async for chunk in chunks:
                if chunk.choices and (text := chunk.choices[0].delta.content):
                    yield {"text": text}
