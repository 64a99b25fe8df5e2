"""JSON that is read in steps gives what the json module gives, wherever the steps end."""

import json
from unittest.mock import patch

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from snakeline.inference import open_inference, prompts
from snakeline.inference.open_inference import Call
from snakeline.jobs import encoding
from snakeline.json_text import outline, small, values, writing
from snakeline.pacing import STEP, unpaced
from tests.support.fuzzing import any_bytes, any_text, fuzz

WORDS = (
    b"NaN",
    b"-0",
    b"1e999",
    b"\\ud83d",
    b"\\",
    b" " * 50,
    b"\xff",
    *(bytes([c]) for c in b'"[]{},:'),
)

steps = st.integers(16, 80)
texts = st.lists(any_text | st.sampled_from(["NaN", "],[", "\\"]), max_size=6).map("".join)
names = st.sampled_from(["model", "role", "content", "a"]) | texts
anything = st.recursive(
    st.none() | st.integers() | st.floats() | texts | st.lists(st.integers(0, 99), max_size=30),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(names, inner, max_size=4),
    max_leaves=12,
)


@st.composite
def written(draw, value):
    style = {"ensure_ascii": draw(st.booleans()), "indent": draw(st.sampled_from([None, 0, 9]))}
    return json.dumps(draw(value), **style).encode(errors="surrogatepass")


members = st.tuples(written(names), written(anything)).map(b":".join)
objects = st.lists(members, max_size=6).map(lambda each: b"{%b}" % b",".join(each))  # With repeats.
messages = st.fixed_dictionaries({"role": st.just("user"), "content": texts | anything})
chats = st.fixed_dictionaries(
    {},
    optional={"messages": st.lists(messages, max_size=4), "prompt": anything, "tools": anything},
)


def read(document, step):
    with patch.object(outline, "STEP", step):
        return unpaced(outline.read(document))


def loaded(document, **options):
    return json.loads(document.decode(errors="surrogatepass"), **options)


def in_order(value):
    return json.dumps(value, sort_keys=True).encode()


@fuzz
@given(any_bytes(written(anything) | objects, WORDS), steps)
@example(b"[%b1,]" % (b"1," * 20), 21)
@example(b"[1,%b]" % (b" " * 50), 16)
@example(b"[%b,1]" % (b" " * 50), 16)
@example(b"{%b}" % (b" " * 50), 16)
@example(b"[[[[[[1]]]]],[[[[[2]]]]],%b]" % (b"9" * 50), 30)
@example(b'["%b\\ud83d\\ude00", "%b\\ud83d"]' % (b"a" * 10, b"a" * 20), 16)
def test_it_is_checked_and_written_as_by_the_json_module(document, step):
    try:
        expected = loaded(document)
    except ValueError:
        with pytest.raises(ValueError):
            read(document, step)
        return
    value = read(document, step)
    assert unpaced(values.as_written(value)) == document.strip()
    assert b"".join(writing.canonical(value)) == in_order(expected)
    assert values.is_true(value) == bool(expected)
    assert in_order(small.load(document)) == in_order(expected)
    strict = b"".join(writing.strict(value))
    assert loaded(strict, parse_constant=str) == loaded(document, parse_constant=lambda _: None)


@fuzz
@given(objects, steps)
@example(b'{"model":"a","b":"%b","mod\\u0065l":"c"}' % (b"b" * 30), 20)
def test_members_are_found_and_replaced_wherever_they_are_repeated(document, step):
    value, pairs = read(document, step), loaded(document, object_pairs_hook=list)
    for first_wins in (False, True):
        found = unpaced(values.members(value, ["model"], first_wins=first_wins))
        texts = [unpaced(values.as_written(each)) for each in found.values()]
        expected = [each for name, each in pairs if name == "model"][:: 1 if first_wins else -1]
        assert repr([loaded(each, object_pairs_hook=list) for each in texts]) == repr(expected[:1])
    if found:
        renamed = b"".join(writing.with_member(value, "model", b'"new"'))
        assert in_order(loaded(renamed)) == in_order(loaded(document) | {"model": "new"})
        assert all(each == b'"new"' for name, each in small.pairs(renamed) if name == "model")


@fuzz
@given(written(chats), steps)
def test_a_prompt_has_the_same_keys_whether_or_not_it_is_large(document, step):
    def keys(value):
        prompt = unpaced(prompts.read_prompt(b"", unpaced(values.members(value, prompts.FIELDS))))
        return prompt and prompt.as_text()

    assert keys(read(document, step)) == keys(document)


def test_the_first_parameters_name_the_sequence_even_far_from_the_second():
    first, second = (b'"parameters":{"sequence_id":%d,"sequence_id":9}' % n for n in (2**70, 2))
    document = b'{"inputs":[%bNaN],%b,"b":"%b",%b}' % (b"0," * STEP, first, b"b" * STEP, second)
    assert unpaced(open_inference.with_json(Call("m"), document)).sequence == 2**70


@pytest.mark.parametrize("charset", ["utf-8", "utf-16", "utf-16-le", "shift_jis"])
def test_large_text_is_read_in_its_charset(charset):
    text = 'a"\n語' * STEP
    in_utf8 = unpaced(encoding.in_utf8(text.encode(charset), charset.removesuffix("-le")))
    assert json.loads(unpaced(encoding.quoted(in_utf8))) == text
    with pytest.raises(ValueError):
        unpaced(encoding.in_utf8(text.encode(charset)[:-1], charset))


def test_large_values_may_be_nested_deeply_throughout_without_a_search_for_each_level():
    tree = "a" * STEP
    for level in range(100):
        tree = {"before": ["]", {"n": [[level]]}], "children": [tree, '"{'], "later": level}
    document, in_vain = in_order([tree] * 8), []

    def search(window, real=outline._length_of_whole_items):
        length = real(window)
        in_vain.append(0 if length else len(window))
        return length

    with patch.object(outline, "_length_of_whole_items", search):
        assert b"".join(writing.canonical(unpaced(outline.read(document)))) == document
    assert sum(in_vain) < 10 * len(document)


@pytest.mark.parametrize("depth", [600, 5000])
def test_large_values_may_not_be_nested_without_end(depth):
    nested = b'%b"%b"%b' % (b"[" * depth, b"a" * STEP, b"]" * depth)
    with pytest.raises(ValueError, match="nested too deeply"):
        unpaced(outline.read(b"[%b]" % b",".join([nested] * 5)))
