"""Read a few fields of a protobuf message without its .proto file, and pass over the rest."""

import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_LARGEST_FIELD_READ = 2**20
_MOST_FIELDS = 100_000  # A message made of tiny fields must not hold up the loop.


class Field(NamedTuple):
    name: str
    kind: "type[int] | type[float] | type[bytes] | type[str] | Schema"
    """A whole number or flag, a double, bytes, text, or a message of its own."""
    repeated: bool = False


Schema = Mapping[int, Field]


def decode(pieces: Iterable[bytes], schema: Schema, stop_at: int = 0) -> dict[str, Any]:
    """The fields that the schema names, in the order of their last values. Raises ValueError.

    With `stop_at`, a field of that number or higher ends the reading, once field 1 has been read.
    """
    return _merge({}, _Reader(pieces), schema, iter(range(_MOST_FIELDS)), stop_at)


def encode(number: int, value: bytes | int) -> bytes:
    if isinstance(value, int):
        return _varint(number * 8 + _VARINT) + _varint(value)
    return _varint(number * 8 + _BYTES) + _varint(len(value)) + value


def _merge(
    found: dict[str, Any], reader: "_Reader", schema: Schema, turns: Iterator[int], stop_at: int = 0
) -> dict[str, Any]:
    """Each field takes a turn, at whatever depth."""
    for _ in turns:
        if reader.at_end():
            return found
        number, wire_type = divmod(reader.varint(), 8)
        if 0 < stop_at <= number and schema[1].name in found:
            return found
        field = schema.get(number)
        value = _read(reader, number, wire_type, field)
        if field is None:
            continue
        earlier = None if field.repeated else found.pop(field.name, None)
        if isinstance(field.kind, Mapping):
            value = _merge(earlier or {}, _Reader([value]), field.kind, turns)
        if field.repeated:
            found.setdefault(field.name, []).append(value)
        else:
            found[field.name] = value
    raise ValueError("it has too many fields")


def _read(reader: "_Reader", number: int, wire_type: int, field: Field | None) -> Any:
    kind = None if field is None else field.kind
    expected = _VARINT if kind is int else _FIXED64 if kind is float else _BYTES
    if not number or wire_type not in (_VARINT, _FIXED64, _BYTES, _FIXED32):
        raise ValueError("it is not protobuf")
    if field is not None and wire_type != expected:
        raise ValueError(f"field {number} is of the wrong type")
    if wire_type == _VARINT:
        return reader.varint()
    size = reader.varint() if wire_type == _BYTES else 8 if wire_type == _FIXED64 else 4
    if field is None:
        reader.skip(size)
        return None
    if size > _LARGEST_FIELD_READ:
        raise ValueError(f"field {number} is over 1 MiB")
    data = reader.take(size)
    if kind is float:
        return struct.unpack("<d", data)[0]
    return data.decode() if kind is str else data


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


class _Reader:
    """Takes the message in pieces, since a large one is never in memory all at once."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        self._pieces = iter(pieces)
        self._piece = b""
        self._position = 0

    def at_end(self) -> bool:
        while self._position >= len(self._piece):
            piece = next(self._pieces, None)
            if piece is None:
                return True
            self._position -= len(self._piece)
            self._piece = piece
        return False

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            if self.at_end():
                raise ValueError("it is cut short")
            byte = self._piece[self._position]
            self._position += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value & 0xFFFF_FFFF_FFFF_FFFF
        raise ValueError("a number in it never ends")

    def skip(self, size: int) -> None:
        self._position += size
        if self.at_end() and self._position > len(self._piece):
            raise ValueError("it is cut short")

    def take(self, size: int) -> bytes:
        parts = []
        while size:
            if self.at_end():
                raise ValueError("it is cut short")
            parts.append(self._piece[self._position : self._position + size])
            self._position += len(parts[-1])
            size -= len(parts[-1])
        return b"".join(parts)
