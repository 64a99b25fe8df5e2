"""What a Python caller is shown of a model or a dataclass, unless it made the Pool.

`model_dump` keeps bytes, arrays, keys and NaN, but skips a serializer that is only for JSON, which
may be there to redact. So each of those is kept only where JSON shows that same value.
"""

import json
from collections import deque
from functools import lru_cache
from typing import Any

from snakeline.client import records
from snakeline.client.records import JSON_LEAVES
from snakeline.client.values import Disclosure
from snakeline.runtime.model.results import as_json

_OWN_PACKAGES = ("pydantic", "snakeline")  # Their serializers only change a value's form.


def _dump(record: Any) -> Any:
    """Raises what the record's serializers raise."""
    if not _may_differ_in_json(record):
        return records.plainer(record)
    return _with_types(json.loads(as_json(record)), records.plainer(record))


PUBLIC = Disclosure(secrets=False, whole=(), dump=_dump)


def _may_differ_in_json(value: Any) -> bool:
    """The value is searched as well as its schema, since a field of `Any` may hold a model too."""
    if isinstance(value, dict):
        items: Any = value.values()
    elif isinstance(value, list | tuple | set | frozenset | deque):
        items = value
    elif records.is_record(value):
        kind: Any = type(value)
        if _has_a_json_serializer(kind):
            return True
        computed = getattr(kind, "__pydantic_computed_fields__", ())
        items = [*records.attributes_of(value)[0].values(), *(getattr(value, n) for n in computed)]
    else:
        return hasattr(value, "__next__")  # Searching an iterator would use it up.
    return not JSON_LEAVES.issuperset(map(type, items)) and any(map(_may_differ_in_json, items))


@lru_cache(256)
def _has_a_json_serializer(kind: Any) -> bool:
    """Whether its schema has one, at any depth, that runs only for JSON or is told the mode."""
    waiting = [getattr(kind, "__pydantic_core_schema__", None)]
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, list | tuple):
            waiting += schema
        elif isinstance(schema, dict):
            if _tells_json_apart(schema.get("serialization")):
                return True
            waiting += schema.values()
    return False


def _tells_json_apart(serializer: Any) -> bool:
    if not isinstance(serializer, dict):
        return False
    function = serializer.get("function")
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    if module.partition(".")[0] in _OWN_PACKAGES:
        return False
    return "json" in serializer.get("when_used", "") or bool(serializer.get("info_arg"))


def _with_types(shown: Any, exact: Any) -> Any:
    """`shown`, as read from JSON, with each part of `exact` that JSON writes in the same way."""
    if isinstance(shown, dict) and isinstance(exact, dict):
        keys = dict(zip(records.text_keys(exact), exact, strict=True))
        return {
            keys.get(text, text): _with_types(item, exact[keys[text]]) if text in keys else item
            for text, item in shown.items()
        }
    if isinstance(shown, list) and isinstance(exact, list) and len(shown) == len(exact):
        return list(map(_with_types, shown, exact))
    if isinstance(exact, bytes) and isinstance(shown, str) and shown.encode() == exact:
        return exact  # In a model, pydantic writes bytes as text unless its config says base64.
    return exact if _in_json(exact) == shown else shown


def _in_json(value: Any) -> Any:
    if type(value) in JSON_LEAVES and type(value) is not float:
        return value
    return json.loads(as_json(value))
