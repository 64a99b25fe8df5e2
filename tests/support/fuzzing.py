"""What the fuzz tests share.

They try the same few examples on every run. FUZZ_EXAMPLES=N gives each test N fresh ones.
"""

import json
import os
from contextlib import closing, contextmanager
from itertools import pairwise

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from snakeline.wire.spool import Room, Spool

_EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES") or 0)
fuzz = settings(
    max_examples=_EXAMPLES or 40,
    derandomize=not _EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)

cuts = st.lists(st.integers(0, 2**16), max_size=8) | st.just(range(600))
any_text = st.text(st.characters() | st.sampled_from('"\\\n\0é\u2028\ud800\U0001f600'), max_size=8)


def json_values(text=any_text):
    numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
    return st.recursive(
        st.none() | st.booleans() | numbers | text,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
        max_leaves=6,
    )


def strict_json(text):
    """As any other language reads it: in UTF-8, and without NaN or Infinity."""

    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(text.decode() if isinstance(text, bytes) else text, parse_constant=refuse)


def cut(data, places):
    ends = sorted({0, len(data), *(place % (len(data) + 1) for place in places)})
    return [data[start:end] for start, end in pairwise(ends)]


@st.composite
def mutated(draw, valid, words=(b"\0", b"\x80", b"\xff")):
    """Valid bytes, with parts overwritten, put in, repeated or cut off."""
    data = bytearray(draw(valid))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        end = start + draw(st.sampled_from([0, 1, 1, 2, 8, len(data)]))
        data[start:end] = draw(
            st.sampled_from([b"", bytes(data[start:end]) * 2, *words]) | st.binary(max_size=3)
        )
    return bytes(data)


def any_bytes(valid, *words):
    """Valid, nearly valid or arbitrary."""
    return valid | mutated(valid, *words) | st.binary(max_size=60)


@contextmanager
def room_of(memory, disk=2**24):
    """All that was taken of it must have been given back by the end."""
    with closing(Room(memory, disk, None)) as room:
        yield room
        assert (room.memory_used, room.disk_used) == (0, 0)


def spooled(room, pieces):
    spool = Spool(room)
    for piece in pieces:
        spool.append(piece)
    return spool
