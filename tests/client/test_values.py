"""The encoding between Python peers."""

import contextlib
import datetime
import enum

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from snakeline import File
from snakeline.client import values
from tests.support.seeded import seeded

SEEDED = seeded(200)
plain = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
    | st.builds(File, st.binary(), st.text(), st.text()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


def packed(value):
    return bytearray().join(values.Encoded(value).buffers())


@SEEDED
@given(plain)
def test_values_come_back_equal(value):
    assert values.decode(packed(value)) == value


@SEEDED
@given(
    arrays.arrays(
        arrays.scalar_dtypes() | arrays.unicode_string_dtypes(min_len=1) | arrays.array_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_arrays_come_back_equal_writable_and_aligned(array):
    _, back = values.decode(packed([b"odd", array.T]))
    assert (back.dtype, back.shape, back.tobytes()) == (
        array.dtype,
        array.T.shape,
        array.T.tobytes(),
    )
    assert back.flags.writeable and back.flags.aligned


def two_parts():
    """Each part fills its 16 bytes, so no padding follows it."""
    return packed({"one": np.arange(16, dtype=np.uint8), "two": File(bytes(range(16, 32)))})


def test_a_value_that_is_cut_short_is_a_value_error():
    data = two_parts()
    for length in range(len(data)):
        with pytest.raises(ValueError):
            values.decode(data[:length])


@SEEDED
@given(st.integers(0, 31), st.integers(0, 255))
def test_damage_to_a_part_changes_only_that_byte(position, byte):
    data = two_parts()
    data[position - 32] = byte
    found = values.decode(data)
    assert found["one"].tobytes() + found["two"].content == data[-32:]


@pytest.mark.parametrize(
    ("true", "false"),
    [(b"[0, 16", b"[-1,16"), (b"[16, 16", b"[16, 17"), (b"[16]", b"[17]"), (b'"file"', b'"fire"')],
)
def test_a_false_description_of_a_part_is_a_value_error(true, false):
    with pytest.raises(ValueError):
        values.decode(two_parts().replace(true, false))


@SEEDED
@given(st.integers(0, 255), st.integers(0, 255))
def test_damage_anywhere_is_a_value_error_or_keeps_the_shape(position, byte):
    data = two_parts()
    data[position % len(data)] = byte
    with contextlib.suppress(ValueError):
        assert len(values.decode(data).keys()) == 2


def test_numbers_of_numpys_go_as_pythons_and_an_unknown_enum_as_its_value():
    colour = enum.Enum("Colour", {"RED": "red"}).RED
    data = packed({np.int64(3): np.float32(0.5), datetime.date(2026, 1, 2): {colour}})
    assert values.decode(data) == {3: 0.5, datetime.date(2026, 1, 2): {colour}}
    assert repr(values.decode(data.replace(b"Colour", b"Absent"))) == (
        "{3: 0.5, datetime.date(2026, 1, 2): {'red'}}"
    )
    with pytest.raises(TypeError, match="type object cannot be sent"):
        packed([object()])
