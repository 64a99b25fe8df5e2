"""What reading a request's body has found, for those who have only the request.

It is kept among the request's noted headers, under names that no header can have.
"""

from typing import Final

from snakeline.wire.message import Request

MODEL: Final = b"found model"
STREAM_OPTIONS: Final = b"found stream options"
"""As written, for a stream that does not ask for usage. Empty for any other body that was read."""
NO_OPTIONS: Final = b"none"
_LONGEST_NAME: Final = 512


def note_model(request: Request, name: str) -> None:
    if name:
        request.noted[MODEL] = name[:_LONGEST_NAME].encode(errors="replace")
