"""gRPC's framing, compression and trailers."""

import gzip
import struct
import zlib
from urllib.parse import unquote

from hypothesis import example, given
from hypothesis import strategies as st

from snakeline.pacing import unpaced
from snakeline.proxy import renaming
from snakeline.settings.schema import ServerSettings
from snakeline.wire import grpc
from snakeline.wire.grpc_messages import MOST_WAITING, Deframer, Messages
from snakeline.wire.problem import Problem
from tests.support.fuzzing import any_bytes, cut, cuts, fuzz, room_of, spooled

LIMIT = 2048
SETTINGS = ServerSettings().model_copy(update={"body_limit": LIMIT})
GZIPPED = gzip.compress(b"model", mtime=0)


def framed(content, flag=0):
    return struct.pack(">BI", flag, len(content)) + content


contents = st.binary(max_size=20) | st.sampled_from([LIMIT, LIMIT + 1]).map(bytes)
streams = st.builds(
    lambda messages, times: b"".join(messages) * times,
    st.lists(st.builds(framed, contents, st.integers(0, 1)), max_size=4),
    st.sampled_from([1, 1, MOST_WAITING + 1]),
)
compressed = st.builds(
    lambda content, level, header: zlib.compress(content, level, header),
    contents | st.integers(2**16 - 2, 2**16 + 300).map(bytes) | st.just(b"ab" * 2**17),
    st.sampled_from([0, 1, 9]),
    st.sampled_from([zlib.MAX_WBITS, 16 + zlib.MAX_WBITS]),
)
limits = st.sampled_from([0, 10, LIMIT, 2**16, 2**20])


def deframed(stream):
    """The messages up to the first fault, and the status for that."""
    found = []
    while stream:
        if len(stream) < 5:
            return found, 400
        flag, length = struct.unpack_from(">BI", stream)
        if flag <= 1 and length > LIMIT:
            return found, 413
        if flag > 1 or len(stream) < 5 + length:
            return found, 400
        found.append(stream[: 5 + length])
        stream = stream[5 + length :]
    return found, None


def inflated(data, limit):
    """None unless it is one whole stream that fits."""
    inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
    try:
        content = inflater.decompress(data)
    except zlib.error:
        return None
    return content if inflater.eof and not inflater.unused_data and len(content) <= limit else None


@fuzz
@given(any_bytes(streams), cuts, st.booleans(), st.sampled_from([100, 2**20]))
def test_any_stream_gives_its_messages_up_to_the_first_fault(stream, places, keeps_up, memory):
    def take():
        while (message := messages.pop()) is not None:
            found.append(message.read())
            message.clear()
            deframer.cut()

    found, messages = [], Messages()
    with room_of(memory) as room:
        deframer = Deframer(messages, SETTINGS, room)
        for piece in cut(stream, places):
            deframer.feed(piece, end=False)
            assert len(messages.waiting) <= MOST_WAITING
            if keeps_up:
                take()
        deframer.feed(b"", end=True)
        take()
        deframer.close()
    assert (found, deframer.problem and deframer.problem.status) == deframed(stream)
    assert messages.finished == (deframer.problem is None)


@fuzz
@given(any_bytes(streams), cuts, st.lists(st.sampled_from(["lend", "rewind"]), max_size=20))
def test_a_call_is_resent_in_order_and_leaves_nothing_however_short_of_room(stream, places, steps):
    sent, messages = [], Messages()
    with room_of(100, disk=2**16) as room:
        deframer = Deframer(messages, SETTINGS, room)
        for piece in cut(stream, places):
            deframer.feed(piece, end=False)
        for step in steps:
            if step == "rewind" and messages.rewind():
                sent.clear()
            elif step == "lend" and (message := messages.lend()) is not None:
                sent.append(message.read())
                deframer.cut()
            assert sent == deframed(stream)[0][: len(sent)]
        deframer.close()
        messages.close()


@fuzz
@given(any_bytes(compressed), cuts, limits)
@example(GZIPPED[:-1], [], LIMIT)
@example(GZIPPED * 2, [], LIMIT)
@example(GZIPPED * 2, [len(GZIPPED)], LIMIT)
@example(b"", [], LIMIT)
def test_inflating_gives_all_of_it_or_an_error_and_never_passes_the_limit(data, places, limit):
    pieces = []
    try:
        for piece in grpc.payload(cut(framed(data, 1), places), limit)[0]:
            pieces.append(piece)
        content = b"".join(pieces)
    except ValueError:
        content = None
    assert content == inflated(data, limit)
    assert sum(map(len, pieces)) <= limit and all(len(piece) <= 2**16 for piece in pieces)


@fuzz
@given(any_bytes(compressed), cuts, limits)
@example(GZIPPED[:-10], [], LIMIT)
def test_a_damaged_message_is_not_made_whole_by_adding_to_it(data, places, limit):
    expected = inflated(data, limit)
    with room_of(1000) as room:
        message = spooled(room, cut(framed(data, 1), places))
        problem = unpaced(renaming.inflate(message, room, limit))
        if expected is None:
            assert isinstance(problem, Problem) and problem.code == "bad_message"
        else:
            assert problem is renaming.extend(message, b"more", room) is None
            assert message.read() == framed(expected + b"more")
        message.clear()


@fuzz
@given(st.sampled_from(grpc.Status), st.text())
def test_any_message_fits_in_a_trailer(status, message):
    trailers = grpc.trailers(status, message)
    text = dict(trailers)[b"grpc-message"].decode("ascii")
    assert text.isprintable() and unquote(text) == message
    assert grpc.status_in(trailers) is status
