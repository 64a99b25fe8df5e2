"""What a probe must not print: the request's secrets, and a server's control characters."""

import json
import re

import httpx

from snakeline.core.text import one_line

_SHORTEST = 4
_SHORTEST_PART = 8
"""Shorter parts of a value are mostly ordinary words, such as `Bearer` and `true`."""
_SECRET_FIELD = re.compile(
    r"""(?:key|token|secret|password|auth)\w{0,20}(?:"\s*:\s*"|=)([^"&\s]{1,4096})""", re.IGNORECASE
)
_SEARCHED_OF_BODY = 2**16


def without_secrets(url: httpx.URL) -> str:
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))


def secrets_in(url: httpx.URL, headers: list[tuple[str, str]], body: bytes) -> list[str]:
    """Longest first, so that hiding a part leaves no remains of the whole."""
    values = [value for name, value in headers if name.lower() not in ("content-type", "accept")]
    query = url.query.decode()
    parts = [*re.split(r"[\s;=,&]+", " ".join([*values, query])), *url.params.values()]
    fields = f"{query} {body[:_SEARCHED_OF_BODY].decode(errors='replace')}"
    found = {url.username, url.password, query, *values, *_SECRET_FIELD.findall(fields)}
    found |= {value.split()[-1] for value in values if value}
    found |= {part for part in parts if len(part) >= _SHORTEST_PART}
    found |= {json.dumps(each)[1:-1] for each in found}
    return sorted((each for each in found if len(each) >= _SHORTEST), key=len, reverse=True)


def harmless(text: str, secrets: list[str], most: int = 200) -> str:
    """The server's words as one printable line, less any secret that it echoes."""
    for secret in secrets:
        text = text.replace(secret, "***")
    return one_line(text, most)
