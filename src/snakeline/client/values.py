"""Values between Python peers: JSON, with bytes, files and arrays beside it in binary.

    a mark (8 bytes) | the JSON's length (8) | the JSON | the parts, each aligned to 16 bytes

In the JSON, a part stands as an object whose only key is the mark. The mark is random, so that no
value of the user's is taken for a part, and all zeros if there is none. Nothing is ever pickled.

In a stream, each item is a kind (1 byte), a length (8), and then a value or an error's JSON.
"""

import dataclasses
import json
import os
import sys
from typing import Any

from snakeline.client.file import File

Buffer = bytes | bytearray | memoryview

ITEM, ERROR = b"v", b"e"
FRAME_HEAD = 9
_HEAD = 16
_NO_MARK = bytes(8)
_ALIGNMENT = 16


class Encoded:
    """Raises TypeError for a value that cannot be sent."""

    def __init__(self, value: object) -> None:
        self._parts: list[Buffer] = []
        self._size = 0
        self._mark = _NO_MARK
        try:
            self.json = json.dumps(value, default=self._stand_in).encode()
        except TypeError:  # json takes only some types as keys.
            self._parts, self._size = [], 0
            self.json = json.dumps(self._with_plain_keys(value), default=self._stand_in).encode()

    @property
    def is_all_json(self) -> bool:
        return not self._parts

    def buffers(self) -> list[Buffer]:
        """Arrays are not copied."""
        padding = b" " * (-len(self.json) % _ALIGNMENT)
        length = len(self.json) + len(padding)
        return [self._mark + length.to_bytes(8) + self.json + padding, *self._parts]

    def _stand_in(self, value: Any) -> Any:
        if isinstance(value, Buffer):
            return self._part(bytes(value), "bytes")
        if isinstance(value, File):
            return self._part(value.content, "file", value.name, value.content_type)
        if (array := as_array(value)) is not None:
            return self._array(array)
        return _plainer(value)

    def _array(self, array: Any) -> Any:
        import numpy as np

        if array.dtype.hasobject or isinstance(array, np.generic):
            return array.tolist()
        if array.dtype.kind == "V" and not array.dtype.names:
            raise TypeError(f"an array of {array.dtype} cannot be sent; convert it to float32")
        flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return self._part(
            flat.data, "array", np.lib.format.dtype_to_descr(array.dtype), array.shape
        )

    def _part(self, content: Buffer, kind: str, *details: object) -> dict[str, list[object]]:
        if self._mark is _NO_MARK:
            self._mark = os.urandom(8)
        start, padding = self._size, bytes(-len(content) % _ALIGNMENT)
        self._parts += (content, padding)
        self._size += len(content) + len(padding)
        return {self._mark.hex(): [start, len(content), kind, *details]}

    def _with_plain_keys(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                self._with_plain_keys(key): self._with_plain_keys(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return tuple(map(self._with_plain_keys, value))
        if value is None or isinstance(value, str | int | float):
            return value
        return self._with_plain_keys(self._stand_in(value))


class _Outline(Encoded):
    """Its parts are told apart by their sizes alone."""

    def _part(self, content: Buffer, kind: str, *details: object) -> dict[str, list[object]]:
        return {kind: [len(content), *details]}


def alike(one: object, other: object) -> bool:
    """Whether they would be sent as the same JSON."""
    try:
        return _Outline(one).json == _Outline(other).json
    except TypeError:
        return False


def as_array(value: Any) -> Any:
    """NumPy's own values, and tensors such as PyTorch's and JAX's. None for anything else."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.generic):
        return value
    if not (hasattr(value, "__array__") and hasattr(value, "__dlpack__")):
        return None
    import numpy as np

    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy()
    return np.asarray(value)


def _plainer(value: Any) -> Any:
    from pydantic import BaseModel
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset):
        return list(value)
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError:
        raise unsendable(value) from None


def unsendable(value: object) -> TypeError:
    return TypeError(
        f"a value of type {type(value).__qualname__} cannot be sent; "
        "use JSON's types, a pydantic model, a dataclass, bytes, a snakeline.File or an array"
    )


def has_parts(data: bytearray) -> bool:
    return data[:8] != _NO_MARK


def decode(data: bytearray) -> Any:
    """Arrays share the data's memory. Raises ValueError."""
    end = _HEAD + int.from_bytes(data[8:_HEAD])
    mark, parts = data[:8].hex(), memoryview(data)[end:]

    def revive(found: dict[str, Any]) -> Any:
        return _part_from(parts, *found[mark]) if mark in found else found

    try:
        return json.loads(data[_HEAD:end], object_hook=revive if has_parts(data) else None)
    except (TypeError, LookupError, OverflowError, RecursionError, SyntaxError) as error:
        raise ValueError(str(error)) from None


def _part_from(parts: memoryview, start: int, size: int, kind: str, *details: Any) -> Any:
    if not 0 <= start <= start + size <= len(parts):
        raise ValueError("a part lies outside the body")
    content = parts[start : start + size]
    if kind == "bytes":
        return bytes(content)
    if kind == "file":
        return File(bytes(content), *map(str, details))
    try:
        import numpy as np
    except ImportError:
        raise ValueError(f"it holds an array, and {sys.executable} has no NumPy") from None
    description, shape = details
    dtype = np.lib.format.descr_to_dtype(_with_titles(description))
    if dtype.hasobject:
        raise ValueError("arrays of objects are not taken")
    return np.frombuffer(content, dtype).reshape(shape)


def _with_titles(description: Any) -> Any:
    """A field's (title, name) must be a tuple, and JSON has made it a list."""
    if isinstance(description, str):
        return description
    return [
        (name if isinstance(name, str) else tuple(name), _with_titles(kind), *shape)
        for name, kind, *shape in description
    ]


def frame(kind: bytes, buffers: list[Buffer]) -> list[Buffer]:
    return [kind + sum(map(len, buffers)).to_bytes(8), *buffers]
