"""Inference requests and replies, read by hand and by protobuf's own library, and renamed."""

import base64
import gzip
import json
import sys
from urllib.parse import unquote

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError
from hypothesis import example, given
from hypothesis import strategies as st

from snakeline.inference import open_inference
from snakeline.inference.open_inference import Call, StreamReply
from snakeline.inference.protobuf import encode
from snakeline.pacing import unpaced
from snakeline.proxy import naming, renaming
from snakeline.proxy.streams.replies import ReplyFinder
from snakeline.wire.message import Request
from snakeline.wire.problem import Problem
from tests.support.fuzzing import (
    any_bytes,
    any_text,
    cut,
    cuts,
    fuzz,
    json_values,
    room_of,
    spooled,
    strict_json,
)

# A request and a response begin alike. Tensors are left as bytes, and the map as its entries.
PROTO = """
name: "inference.proto" syntax: "proto3"
message_type { name: "Parameter" oneof_decl { name: "choice" }
  field { name: "flag" number: 1 type: TYPE_BOOL oneof_index: 0 }
  field { name: "signed" number: 2 type: TYPE_UINT64 oneof_index: 0 }
  field { name: "text" number: 3 type: TYPE_STRING oneof_index: 0 }
  field { name: "real" number: 4 type: TYPE_DOUBLE oneof_index: 0 }
  field { name: "unsigned" number: 5 type: TYPE_UINT64 oneof_index: 0 } }
message_type { name: "Entry"
  field { name: "key" number: 1 type: TYPE_STRING }
  field { name: "value" number: 2 type_name: "Parameter" } }
message_type { name: "Infer"
  field { name: "model" number: 1 type: TYPE_STRING }
  field { name: "version" number: 2 type: TYPE_STRING }
  field { name: "id" number: 3 type: TYPE_STRING }
  field { name: "parameters" number: 4 type_name: "Entry" label: LABEL_REPEATED }
  field { name: "tensors" number: 5 type: TYPE_BYTES label: LABEL_REPEATED } }
"""
POOL = descriptor_pool.DescriptorPool()
POOL.Add(text_format.Parse(PROTO, descriptor_pb2.FileDescriptorProto()))
Infer = message_factory.GetMessageClass(POOL.FindMessageTypeByName("Infer"))

KEYS = ["sequence_id", "sequence_start", "sequence_end", "triton_enable_empty_final_response"]
FINAL = "triton_final_response"
names = st.text(min_size=1, max_size=8)
numbers = st.integers(0, 2**64 - 1)
choices = {"flag": st.booleans(), "signed": numbers, "text": names, "unsigned": numbers}
values = st.one_of(
    *(st.fixed_dictionaries({name: each}) for name, each in choices.items()), st.just({"real": 0.5})
)
entries = st.fixed_dictionaries({"key": st.sampled_from([*KEYS, FINAL, "other"]), "value": values})
infers = st.builds(
    Infer,
    model=names,
    version=st.sampled_from(["", "1"]),
    id=st.text(max_size=8),
    parameters=st.lists(entries, max_size=4),
    tensors=st.lists(st.binary(max_size=20), max_size=2),
)
serialized = infers.map(lambda infer: infer.SerializeToString())
chats = st.builds(
    lambda lead, model, rest: lead + json.dumps(rest | {"model": model}).encode(),
    st.sampled_from([b"", b" \r\n", b" " * 5000]),
    any_text,
    st.dictionaries(any_text, json_values(), max_size=3),
)


def parameters_of(infer):
    chosen = ((each, each.value.WhichOneof("choice")) for each in infer.parameters)
    return {each.key: getattr(each.value, kind) if kind else 0 for each, kind in chosen}


def call_of(infer):
    sequence, *flags = (parameters_of(infer).get(key, 0) for key in KEYS)
    sequence = 0 if isinstance(sequence, float) else sequence
    return Call(infer.model, infer.id.encode(), sequence, *map(bool, flags), version=infer.version)


def reading(pieces, head_only=False):
    try:
        return unpaced(open_inference.read_request(pieces, head_only))
    except ValueError as error:
        return str(error)


def sequence_id(*values):
    return encode(4, encode(1, b"sequence_id") + b"".join(encode(2, each) for each in values))


def framed(content, flag=0):
    return bytes([flag]) + len(content).to_bytes(4) + content


@fuzz
@given(infers, cuts, st.booleans())
def test_a_request_is_read_as_the_library_wrote_it(infer, places, head_only):
    assert reading(cut(infer.SerializeToString(), places), head_only) == call_of(infer)


@fuzz
@given(any_bytes(st.lists(serialized, min_size=1, max_size=2).map(b"".join)), cuts)
@example(sequence_id(encode(2, 7) + encode(3, b"last")), [])
@example(sequence_id(encode(2, 7) + encode(3, b"x") + encode(2, 8)), [])
@example(sequence_id(encode(2, 7) + b"\x21" + bytes(8)), [])
@example(sequence_id(encode(2, 7), b""), [])
@example(sequence_id(encode(2, 2**64 + 7)), [])
@example(sequence_id(encode(1, 2)), [])
def test_snakeline_and_a_worker_never_read_one_request_differently(data, places):
    call = reading([data])
    assert reading(cut(data, places)) == call
    assert reading(cut(data, places), True) == reading([data], True)
    try:
        infer = Infer.FromString(data)
    except DecodeError:
        return
    assert isinstance(call, str) or call == call_of(infer)


def test_fields_inside_fields_count_towards_the_limit():
    assert reading([encode(4, encode(9, 0) * 1000) * 101]) == "it has too many fields"


@fuzz
@given(st.lists(infers, max_size=3), cuts)
def test_tritons_replies_are_read_as_the_library_wrote_them(sent, places):
    stream = b"".join(framed(encode(2, each.SerializeToString())) for each in sent)
    finder = ReplyFinder()
    found = [r for piece in cut(stream, places) for _, r, ends in finder.feed(piece, True) if ends]
    finals = [bool(parameters_of(each).get(FINAL, True)) for each in sent]
    assert found == [
        StreamReply(each.id.encode(), each.model, final, not each.tensors)
        for each, final in zip(sent, finals, strict=True)
    ]


@fuzz
@given(any_bytes(serialized.map(lambda each: framed(encode(2, each)) * 2)), cuts, st.booleans())
def test_any_replies_pass_unchanged_however_they_are_cut(stream, places, from_triton):
    def passed(pieces):
        finder = ReplyFinder()
        found = [each for piece in pieces for each in finder.feed(piece, from_triton)]
        return b"".join(each[0] for each in found), [reply for _, reply, ends in found if ends]

    assert passed(cut(stream, places)) == passed([stream])
    assert stream.startswith(passed([stream])[0])


@fuzz
@given(infers, names, st.booleans(), cuts, st.sampled_from([10, 2**20]))
def test_renaming_a_message_changes_only_its_model(infer, name, compress, places, memory):
    content = infer.SerializeToString()
    message = framed(gzip.compress(content), 1) if compress else framed(content)
    with room_of(memory) as room:
        spool = spooled(room, cut(message, places))
        assert unpaced(renaming.rename_in_message(spool, name, room, 2**20)) is None
        renamed = spool.read()
        spool.clear()
    infer.model = name
    assert renamed == framed(renamed[5:]) and Infer.FromString(renamed[5:]) == infer


@fuzz
@given(any_bytes(chats), names, cuts, st.sampled_from([1, 2**20]))
@example(b' {"model": "a"}', "b", [1], 1)
@example(b'{"model": ""}', "b", [], 1)
@example(b'{"model": "a", "n": [1e999, -1e999], "text": "Infinity"}', "b", [], 2**20)
def test_renaming_json_changes_only_its_model(body, name, places, memory):
    request = Request(b"/")
    with room_of(memory) as room:
        request.body = spooled(room, cut(body, places))
        assert unpaced(renaming.rename_as_written(request, b"/", name, room)) is None
        renamed = request.body.read()
        request.drop_body()
    assert len(renamed) <= 6 * (len(body) + 2 * len(name))
    try:
        expected = strict_json(body)
    except (ValueError, AssertionError):
        return
    if isinstance(expected, dict) and isinstance(expected.get("model"), str):
        expected["model"] = expected["model"] and name  # An empty one names no model.
    assert strict_json(renamed) == expected


def test_json_of_any_depth_is_renamed_refused_or_left_alone():
    request = Request(b"/")
    with room_of(2**20) as room:
        for depth in range(sys.getrecursionlimit() - 200, sys.getrecursionlimit()):
            request.body = spooled(room, [b'{"model":"a","b":%b}' % (b"[" * depth + b"]" * depth)])
            before = request.body.read()
            problem = unpaced(renaming.rename_as_written(request, b"/", "c", room))
            after = request.body.read()
            assert after == before or (not problem and after.startswith(b'{"model":"c"'))
            request.drop_body()


@fuzz
@given(st.dictionaries(st.sampled_from(KEYS) | any_text, json_values(), max_size=4))
@example({"sequence_id": 7, "\ud800": 0})
def test_a_sequence_is_found_among_any_json_parameters(parameters):
    document = json.dumps({"parameters": parameters}).encode()
    call = unpaced(open_inference.with_json(Call("m"), document))
    sequence = parameters.get("sequence_id")
    assert call.sequence == (sequence if isinstance(sequence, int | str) else 0)
    assert call.ends == bool(parameters.get("sequence_end"))


@fuzz
@given(names, st.binary(max_size=8))
def test_a_name_stays_inside_its_segment_of_the_path(name, query):
    request = Request(b"/v2/models/old/infer?" + query)
    renaming.rename_in_path(request, name)
    path, _, kept = request.target.partition(b"?")
    assert unquote(path.decode("ascii")) == f"/v2/models/{name}/infer" and kept == query
    assert open_inference.call_at(path).model == name


@fuzz
@given(any_bytes(names.map(lambda name: base64.b64encode(name.encode()))), st.booleans())
@example(b"!!!", True)
@example(b"YQ==, Yg==", True)
def test_a_binary_header_is_read_whole_or_refused(value, is_padded):
    request = Request(b"/")
    request.add_header(b"MM-Model-Id-Bin", value if is_padded else value.rstrip(b"="))
    name, digits = naming.in_headers(request), request.headers[0][1].strip().rstrip(b"=")
    try:
        expected = base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True).decode()
    except ValueError:
        assert isinstance(name, Problem) and name.code == "bad_header"
    else:
        assert (name or "") == expected
