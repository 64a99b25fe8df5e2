"""Give results the types that the model's hints promise, which JSON has lost on the way."""

from collections.abc import Callable
from typing import Any, get_args, get_origin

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
            return adapter.validate_python([value], strict=False)[0]
        except ValidationError:
            return value

    return restore


def _is_plain(hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is list or (origin is dict and arguments[:1] == (str,)):
        return all(map(_is_plain, arguments))
    return any(hint is each for each in _PLAIN) or (origin or hint).__module__.startswith("numpy")
