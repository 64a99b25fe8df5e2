"""The URLs at which a worker's own HTTP clients reach other pools, and what their requests carry.

No port is opened for them. Their host exists only in this process, where `http_clients` sends its
requests to the switchboard.
"""

import os
from collections.abc import Iterable
from math import inf
from time import monotonic
from urllib.parse import unquote, urlsplit

from snakeline.client.protocol import POOL_VARIABLE
from snakeline.client.serving import current
from snakeline.settings.units import parse_duration

_DOMAIN = "snakeline.invalid"  # DNS never resolves it.
# The random part keeps a caller from naming the host to a worker that fetches URLs for its callers.
HOST = f"{os.urandom(16).hex()}.{_DOMAIN}"

Headers = list[tuple[bytes, bytes]]
_REPLACED = (b"host", b"snakeline-from", b"snakeline-timeout")


def pool_at(url: str) -> tuple[str, str] | None:
    """The pool's name and the path after it, if the URL is one of these."""
    parts = urlsplit(url)
    if parts.hostname != HOST:
        return None
    name, slash, rest = parts.path.strip("/").partition("/")
    return unquote(name), slash + rest


def without_the_host(text: str) -> str:
    """HTTP clients put the URL in their errors, and a worker's callers are shown those."""
    return text.replace(HOST, _DOMAIN)


def with_the_context(own: Iterable[tuple[bytes, bytes]]) -> Headers:
    """A request's own headers may give another id, tenant or priority, or a shorter time."""
    own, parent = list(own), current()
    given = {name.lower(): value for name, value in own}
    following = {
        b"x-request-id": next(iter(parent.request_ids), ""),
        b"snakeline-tenant": parent.tenant,
        b"snakeline-priority": parent.priority,
    }
    headers = [(b"host", b"localhost"), (b"snakeline-from", os.getenv(POOL_VARIABLE, "").encode())]
    headers += [(name, value) for name, value in own if name.lower() not in _REPLACED]
    headers += [(n, value.encode()) for n, value in following.items() if value and n not in given]
    if b"traceparent" not in given:
        lines = (line.partition(b": ") for line in parent.trace.splitlines())
        headers += [(name, value) for name, _, value in lines]
    seconds = parent.deadline - monotonic()
    if b"snakeline-timeout" in given:
        seconds = min(seconds, parse_duration(given[b"snakeline-timeout"].decode("latin-1")))
    if seconds != inf:
        headers.append((b"snakeline-timeout", b"%dms" % max(seconds * 1000, 0)))
    return headers
