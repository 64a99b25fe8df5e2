"""The page for trying a Python model. It is the same for all models, and so holds no secret."""

from functools import cache
from pathlib import Path

CONTENT_TYPE = b"text/html; charset=utf-8"


@cache
def page() -> bytes:
    return Path(__file__).with_name("page.html").read_bytes()
