"""The request that a probe repeats, from curl-like flags. No error here quotes a secret."""

import base64
import json
import os
import re
import ssl
import sys
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from snakeline import __version__
from snakeline.settings.errors import SetupError
from snakeline.settings.units import show_size

LARGEST_BODY = 64 * 2**20
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
# A command copied from a browser has these, and each would spoil the measurement.
_OWN_HEADERS = {"connection", "content-length", "transfer-encoding", "accept-encoding"}
_JSON_TYPE = re.compile(r"[^;]*[/+]json\s*(;\s*charset=.?utf-?8.?)?$", re.IGNORECASE)
_SHORTEST_SECRET = 4


@dataclass(frozen=True)
class Request:
    method: str
    url: httpx.URL = field(repr=False)
    headers: httpx.Headers = field(repr=False)
    body: bytes = field(repr=False)
    tls: ssl.SSLContext | None
    worker_from: str | None
    secrets: list[str] = field(repr=False)
    notes: list[str]

    @property
    def shown_url(self) -> str:
        return without_secrets(self.url)

    def harmless(self, text: str, most: int = 200) -> str:
        """The server's words as one printable line, less any secret that it echoes."""
        for secret in self.secrets:
            text = text.replace(secret, "***")
        line = " ".join("".join(c if c.isprintable() else " " for c in text[: 8 * most]).split())
        return line if len(line) <= most else line[:most] + "..."


def without_secrets(url: httpx.URL) -> str:
    return str(url.copy_with(userinfo=b"", query=None, fragment=None))


def make_request(
    url: str,
    method: str | None = None,
    headers: list[str] | None = None,
    data: str | None = None,
    cacert: Path | None = None,
    worker_from: str | None = None,
) -> Request:
    address = _address(url)
    method = ("GET" if data is None else "POST") if method is None else method.upper()
    if not _TOKEN.fullmatch(method):
        raise SetupError("--method: give one word, such as POST")
    pairs = [_header(text, number) for number, text in enumerate(headers or (), 1)]
    pairs = [(name, value) for name, value in pairs if name.lower() not in _OWN_HEADERS]
    if address.userinfo and "authorization" not in (name.lower() for name, _ in pairs):
        login = base64.b64encode(f"{address.username}:{address.password}".encode())
        pairs.append(("Authorization", f"Basic {login.decode()}"))
    given = httpx.Headers([(name.encode(), os.fsencode(value)) for name, value in pairs])
    given["Accept-Encoding"] = "identity"
    given.setdefault("Accept", "*/*")
    given.setdefault("User-Agent", f"snakeline/{__version__} (probe)")

    body, notes = b"" if data is None else _read(data), []
    if data is not None and _JSON_TYPE.match(given.get("Content-Type", "application/json")):
        try:
            body = _clean_json(body)
            given.setdefault("Content-Type", "application/json")
        except (ValueError, RecursionError) as error:
            given.setdefault("Content-Type", "application/x-www-form-urlencoded")  # As curl does.
            if re.match(rb"[\xef\xbb\xbf\xff\xfe\0\s]*[{\[]", body):
                notes.append(f"--data is not valid JSON ({error}), so it is sent as it is")

    secrets = _secrets(address, pairs)
    tls = _trust(cacert) if cacert or address.scheme == "https" else None
    address = address.copy_with(userinfo=b"", fragment=None)
    return Request(method, address, given, body, tls, worker_from, secrets, notes)


def _address(text: str) -> httpx.URL:
    text = text.strip()
    try:
        url = httpx.URL(text if re.match(r"[\w+.-]+://", text) else f"http://{text}")
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16:
            return url
    except (httpx.InvalidURL, ValueError):
        pass
    raise SetupError("the URL must be HTTP or HTTPS, like http://127.0.0.1:3000/predict")


def _header(text: str, number: int) -> tuple[str, str]:
    name, colon, value = (part.strip() for part in text.partition(":"))
    if not colon or not _TOKEN.fullmatch(name) or re.search(r"[\0-\x08\n-\x1f\x7f]", value):
        raise SetupError(f"--header number {number}: write it on one line, as 'Name: value'")
    return name, value


def _read(data: str) -> bytes:
    if not data.startswith("@"):
        return os.fsencode(data)
    name = os.path.expanduser(data[1:])
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            body = file.read(LARGEST_BODY + 1)
    except OSError as error:
        raise SetupError(f"--data: cannot read {name!r}: {error.strerror}") from None
    if len(body) > LARGEST_BODY:
        raise SetupError(f"--data: {name!r} is over {show_size(LARGEST_BODY)}; give a smaller one")
    return body


def _clean_json(body: bytes) -> bytes:
    """As UTF-8 without a byte order mark, however it was saved."""
    encoding = json.detect_encoding(body)
    text = body.decode(encoding)
    # Without a mark, a small binary number can pass for a digit in UTF-16.
    if isinstance(json.loads(text), int) and encoding.endswith(("-le", "-be")):
        raise ValueError("binary")
    return text.encode()


def _secrets(url: httpx.URL, headers: list[tuple[str, str]]) -> list[str]:
    """Longest first, so that hiding a part leaves no remains of the whole."""
    values = [value for name, value in headers if name.lower() not in ("content-type", "accept")]
    parts = [part for value in values for part in re.split(r"[\s;=,]+", value) if len(part) >= 8]
    tokens = [value.split()[-1] for value in values if value]
    queried = [*url.params.values(), *re.split(r"[&=]", url.query.decode())]
    queried = [each for each in queried if len(each) >= 8]
    found = {*values, *parts, *tokens, *queried, url.username, url.password}
    found |= {json.dumps(each)[1:-1] for each in found}
    return sorted((each for each in found if len(each) >= _SHORTEST_SECRET), key=len, reverse=True)


def _trust(cacert: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=cacert)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise SetupError(f"--cacert: cannot use {cacert}: {cause}") from None
