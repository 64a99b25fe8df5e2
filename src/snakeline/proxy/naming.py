"""Find which model a request's headers or body name."""

import base64

from snakeline.pacing import STEP, Steps, holds_any, joined
from snakeline.wire.message import Request
from snakeline.wire.problem import Problem

# The first that is there wins. All but the first are ModelMesh's.
MODEL_HEADERS = (
    b"snakeline-model",
    b"mm-vmodel-id",
    b"mm-vmodel-id-bin",
    b"mm-model-id",
    b"mm-model-id-bin",
)


def in_headers(request: Request) -> str | Problem:
    """The name is empty if there is none."""
    given = {
        name.lower(): value for name, value in request.headers if name.lower() in MODEL_HEADERS
    }
    for header in MODEL_HEADERS if given else ():
        if value := given.get(header, b"").strip():
            try:
                is_binary = header.endswith(b"-bin")
                return (_from_base64(value) if is_binary else value).decode()
            except ValueError:
                return Problem(400, "bad_header", f"{header.decode()} is not a name in UTF-8")
    return ""


def json_text(request: Request, largest: int, marks: tuple[bytes, ...]) -> Steps[bytes]:
    """The body, if it may be a JSON object and holds one of the marks. Otherwise it is empty."""
    body = request.body
    if body is None or not marks or not 0 < body.size <= largest:
        return b""
    if next(iter(body)).lstrip()[:1] not in (b"{", b""):
        return b""
    text = body.read() if body.size <= STEP else (yield from joined(body, body.size))
    return text if (yield from holds_any(text, marks)) else b""


def unreadable(cause: object) -> Problem:
    return Problem(400, "bad_message", f"the inference request cannot be read: {cause}")


def _from_base64(value: bytes) -> bytes:
    """gRPC lets the padding be left off."""
    digits = value.rstrip(b"=")
    return base64.b64decode(digits + b"=" * (-len(digits) % 4), validate=True)
