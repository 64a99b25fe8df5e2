"""What snakeline reads by itself: protobuf fields, gRPC framing, and model configurations."""

import contextlib
import gzip

import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from hypothesis import given
from hypothesis import strategies as st

from snakeline.core.model import Model
from snakeline.inference import open_inference, protobuf
from snakeline.inference.model_config import model_from
from snakeline.pacing import unpaced
from snakeline.proxy.streams.replies import ReplyFinder
from snakeline.settings.schema import ServerSettings
from snakeline.wire import grpc
from snakeline.wire.grpc_messages import Deframer, Messages
from snakeline.wire.spool import Room
from tests.support.raw_http2 import message
from tests.support.seeded import seeded

quick = seeded(200)
steps = st.sampled_from([1, 2, 7, 5000, 10**6])
contents = st.lists(st.one_of(st.binary(max_size=20), st.just(bytes(20_000))), max_size=50)


def cut(data, step):
    return [data[start : start + step] for start in range(0, len(data), step)]


@quick
@given(st.text(), st.integers(0, 2**31 - 1), st.text(), steps)
def test_fields_read_as_protobufs_own_library_wrote_them(name, number, skipped, step):
    data = FieldDescriptorProto(name=name, number=number, type_name=skipped).SerializeToString()
    schema = {1: protobuf.Field("name", bytes), 3: protobuf.Field("number", int)}
    assert protobuf.decode(cut(data, step), schema) == {"name": name.encode(), "number": number}
    with pytest.raises(ValueError, match="cut short"):
        protobuf.decode(cut(data[:-1], step), schema)


@quick
@given(st.binary(max_size=60), st.booleans())
def test_any_bytes_give_a_reading_or_a_value_error(data, flag):
    with contextlib.suppress(ValueError):
        assert isinstance(unpaced(open_inference.read_request([data], flag)).model, str)
    assert isinstance(open_inference.read_stream_reply(data, flag, True).final, bool)


def test_a_small_message_cannot_inflate_without_bound():
    bomb = gzip.compress(bytes(5_000_000))
    content, _ = grpc.payload([b"\1" + len(bomb).to_bytes(4), bomb], limit=1_000_000)
    with pytest.raises(ValueError, match="--body-limit"):
        list(content)


@quick
@given(contents, st.sampled_from([3, 5000, 10**6]))
def test_messages_are_found_however_the_bytes_are_cut(sent, step):
    stream = b"".join(map(message, sent[:8] if step == 3 else sent))
    room, messages, found = Room(30_000, 2**24, None), Messages(), []
    deframer = Deframer(messages, ServerSettings(), room)
    for piece in cut(stream, step if len(stream) < 5000 else max(step, 5000)):
        deframer.feed(piece, end=False)
    deframer.feed(b"", end=True)
    while (whole := messages.pop()) is not None:
        found.append(whole.read())
        whole.clear()
        deframer.cut()
    assert found == [message(each) for each in (sent[:8] if step == 3 else sent)]
    assert messages.finished and (room.memory_used, room.disk_used) == (0, 0)
    room.close()

    finder = ReplyFinder()
    pieces = [
        each
        for piece in cut(stream, max(step, len(stream) // 500))
        for each in finder.feed(piece, True)
    ]
    assert b"".join(piece for piece, _, _ in pieces) == stream
    assert sum(ends for _, _, ends in pieces) == len(found)


TWO_GPUS = {"instance_group": [{"count": 2, "gpus": [0, 1]}, {"count": 9, "passive": True}]}


@pytest.mark.parametrize(
    ("config", "slots", "sequence_idle"),
    [
        ({}, 4, None),
        ({"max_batch_size": 8}, 4, None),
        ({"max_batch_size": 8, "dynamic_batching": {}}, 64, None),
        ({"max_batch_size": 8, "sequence_batching": {}}, 32, 1.0),
        ({"sequence_batching": {"oldest": {"max_candidate_sequences": 5}}}, 20, 1.0),
        ({"sequence_batching": {"max_sequence_idle_microseconds": "250000"}}, 4, 0.25),
        ({"model_transaction_policy": {"decoupled": True}}, None, None),
        ({"ensemble_scheduling": {}}, None, None),
    ],
)
def test_slots_follow_the_configuration(config, slots, sequence_idle):
    model = model_from(TWO_GPUS | config, versions=("1",))
    assert isinstance(model, Model) and (model.slots, model.sequence_idle) == (slots, sequence_idle)
