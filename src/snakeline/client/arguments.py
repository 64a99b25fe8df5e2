"""The form in which a call's arguments are sent."""

import json
from typing import Any

from snakeline.client import records, values
from snakeline.client.calling import Call, Options
from snakeline.client.endpoint import Endpoint
from snakeline.client.errors import Error
from snakeline.client.protocol import NEAR_JSON, VALUE
from snakeline.client.values import Buffer
from snakeline.client.waiting import BLOCKING, Waiter

_python_models: set[tuple[str, str]] = set()  # The URL and method of each that has said it is one.


def encode(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[bytes, list[Buffer]]:
    """Plain JSON wherever it will do, since any server takes that."""
    if arguments:
        return VALUE, values.Encoded([list(arguments), keywords]).buffers()
    whole = values.Encoded([[], keywords])
    if whole.is_all_json:
        return b"application/json", [whole.json.removeprefix(b"[[], ")[:-1]]
    return VALUE, whole.buffers()


async def send(
    endpoint: Endpoint,
    method: str,
    options: Options,
    waiter: Waiter,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Any:
    """Make a call, and return its result."""
    call = Call(endpoint, method, options, waiter)
    content_type, body = encode(arguments, keywords)
    if waiter is not BLOCKING:  # Other tasks may change an array while it is being sent.
        body = [bytes(buffer) for buffer in body]
    # Other servers take a tuple, a date or a model only as JSON has it, so that is offered first.
    is_in_doubt = content_type == VALUE and not arguments and endpoint.methods() is None
    if is_in_doubt and (endpoint.url, method) not in _python_models and (near := _near(keywords)):
        try:
            return await call.make(NEAR_JSON, [near])
        except Error as error:
            if error.status != 415 or VALUE.decode() not in str(error):
                raise
            _python_models.add((endpoint.url, method))
    return await call.make(content_type, body)


def _near(keywords: dict[str, Any]) -> bytes | None:
    """None if JSON would lose a key, or has no way to say one of the values."""

    def with_text_keys(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(with_text_keys, value))
        if not isinstance(value, dict):
            return value
        return dict(zip(records.text_keys(value), map(with_text_keys, value.values()), strict=True))

    try:
        return json.dumps(with_text_keys(records.plainer(keywords))).encode()
    except (TypeError, ValueError):
        return None
