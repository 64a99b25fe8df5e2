"""Give results the types that the model's hints promise, which JSON has lost on the way."""

import dataclasses
from collections.abc import Callable
from typing import Any, get_args, get_origin

from snakeline.client.values import alike
from snakeline.runtime.methods import is_stream_hint

# These arrive as they were, or as near as their hints could tell.
_PLAIN = (Any, None, type(None), bool, int, float, str, bytes, list, dict)


def restorer(hint: Any, is_batched: bool) -> Callable[[Any], Any] | None:
    """None if there is nothing to restore. A result that does not fit its hint is left as it is."""
    if is_batched or is_stream_hint(hint):
        hint = (get_args(hint) or [Any])[0]
    if isinstance(hint, str) or _is_plain(hint):
        return None
    from pydantic import ValidationError

    from snakeline.runtime.model.parameters import list_adapter

    try:
        adapter = list_adapter(hint)
    except Exception:  # A result is never checked against its hint, so any hint will do.
        return None

    def restore(value: Any) -> Any:
        try:
            return _true_to(value, adapter.validate_python([value], strict=False)[0])
        except ValidationError:
            return value

    return restore


def _true_to(sent: Any, typed: Any) -> Any:
    """Undo what validation changed or dropped, since the model's validators have run already."""
    if isinstance(typed, set | frozenset) or alike(sent, typed):
        return typed
    if isinstance(sent, list) and isinstance(typed, list | tuple) and len(sent) == len(typed):
        items = map(_true_to, sent, typed)
        return getattr(typed, "_make", type(typed))(items)
    if isinstance(sent, dict) and isinstance(typed, dict) and len(sent) == len(typed):
        if sent.keys() == typed.keys():
            return {key: _true_to(item, typed[key]) for key, item in sent.items()}
        return dict(zip(typed, map(_true_to, sent.values(), typed.values()), strict=True))
    attributes = _attributes_by_key(typed)
    if not (isinstance(sent, dict) and attributes and sent.keys() <= attributes.keys()):
        return sent
    for key, item in sent.items():
        if name := attributes[key]:
            object.__setattr__(typed, name, _true_to(item, getattr(typed, name)))
    return typed


def _attributes_by_key(value: Any) -> dict[str, str | None]:
    """None for those that cannot be set."""
    if dataclasses.is_dataclass(value):
        return {field.name: field.name for field in dataclasses.fields(value)}
    if not hasattr(value, "model_fields_set"):
        return {}
    model = type(value)
    fields = {field.serialization_alias or name: name for name, field in model.model_fields.items()}
    computed = [field.alias or name for name, field in model.model_computed_fields.items()]
    return dict.fromkeys([*computed, *(value.model_extra or ())]) | fields


def _is_plain(hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is list or (origin is dict and arguments[:1] == (str,)):
        return all(map(_is_plain, arguments))
    return any(hint is each for each in _PLAIN) or (origin or hint).__module__.startswith("numpy")
