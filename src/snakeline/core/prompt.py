"""What is known of an LLM request's prompt without its text, and what its answer says it used."""

from typing import Final, NamedTuple

BYTES_FOR_AN_ID: Final = 4  # A prompt that comes as token ids is measured in the same unit.
_SHORTEST_BLOCK: Final = 256
_BLOCKS_FOR_A_DOUBLING: Final = 12


def _block_ends() -> list[int]:
    ends = [_SHORTEST_BLOCK]
    while ends[-1] < 2**31:
        ends.append(ends[-1] + max(_SHORTEST_BLOCK, ends[-1] // _BLOCKS_FOR_A_DOUBLING))
    return ends


BLOCK_ENDS: Final = _block_ends()
"""Every prompt is cut at these offsets. The blocks grow, so that a long prompt has few."""


class Prompt:
    """A key is a hash of the prompt up to some byte. It is the same in any process."""

    def __init__(self, model: int, blocks: list[int], ends: list[tuple[int, int]]) -> None:
        self.model = model  # A hash of its name.
        self.blocks = blocks  # A key for each of the `BLOCK_ENDS` that the prompt goes beyond.
        # The key and offset of the end of its last few messages, where an earlier turn ended.
        self.ends = ends
        self.key, self.size = ends[-1]
        self.opening = 0  # The key at the end of its first message from a user.
        self.length = 0  # In messages, or in bytes if it has no opening. It grows with each turn.
        self.session = 0  # A hash of the name that its caller gave the conversation, if any.
        self.most_output = 0  # In tokens; zero if it sets no limit.
        self.is_tokenized = False

    @property
    def openings(self) -> list[int]:
        """The keys by which an earlier turn may be known. Plain text has only its blocks."""
        return [self.opening] if self.opening else self.blocks[::-1]

    def as_text(self) -> str:
        """For other dispatchers and for stored jobs. As JSON numbers, keys would be rounded."""
        ends = [number for end in self.ends for number in end]
        facts = [self.model, self.opening, self.length, self.session, self.most_output]
        rows = [[*facts, int(self.is_tokenized)], self.blocks, ends]
        return "/".join([" ".join([f"{number:x}" for number in row]) for row in rows])


def prompt_from(text: str) -> Prompt:
    facts, blocks, ends = [[int(word, 16) for word in row.split()] for row in text.split("/")]
    prompt = Prompt(facts[0], blocks, list(zip(ends[::2], ends[1::2], strict=True)))
    prompt.opening, prompt.length, prompt.session, prompt.most_output = facts[1:5]
    prompt.is_tokenized = bool(facts[5])
    return prompt


class Usage(NamedTuple):
    """In tokens. A count that the server did not give is None."""

    prompt: int | None = None
    cached: int | None = None
    output: int | None = None
