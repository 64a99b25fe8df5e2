"""Where snakeline listens, and where its workers are."""

import ipaddress
import re
from dataclasses import dataclass
from urllib.parse import SplitResult, parse_qsl, urlsplit

_HOST = re.compile(r"(?:[\w-]{1,63}\.)*[\w-]{1,63}\.?|[0-9a-f:.]+(?:%\w+)?", re.ASCII)
_LONGEST_SOCKET_PATH = 103  # The limit on macOS; Linux allows four bytes more.
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True, slots=True)
class Address:
    """A host and port, or the path of a Unix socket."""

    host: str = ""
    port: int = 0
    path: str = ""
    tls: bool = False

    @property
    def name(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        """What to put in a Host header."""
        return "localhost" if self.path else self.name

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach it."""
        return bool(self.path) or is_loopback(self.host)

    def __str__(self) -> str:
        return self.name if self.path else f"{'https' if self.tls else 'http'}://{self.name}"


@dataclass(frozen=True, slots=True)
class WorkerAddress:
    address: Address
    slots: int | None = None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_listen_address(value: object) -> Address:
    text = str(value).strip()
    if text.startswith("unix:"):
        return _unix_address(text)
    if text.isdecimal():
        text = f"127.0.0.1:{text}"
    elif text.startswith(":"):
        text = f"0.0.0.0{text}"
    url = _split(text, example="127.0.0.1:8080")
    if url.scheme != "http" or url.port is None or url.path.strip("/") or url.query:
        raise ValueError(f"cannot listen on {_shown(text)}; write HOST:PORT, as in 127.0.0.1:8080")
    return Address(url.hostname or "", url.port)


def parse_worker_address(value: object) -> WorkerAddress:
    text, _, options = str(value).strip().partition("?")
    if text.startswith("unix:"):
        return WorkerAddress(_unix_address(text), _slots(text, options))
    if text.isdecimal():
        raise ValueError(f"{text!r} has no host; write it like 127.0.0.1:{text}")
    url = _split(text, example="http://10.0.0.5:8000")
    if url.scheme not in _DEFAULT_PORTS:
        raise ValueError(f"{text!r} has an unknown scheme; use http://, https:// or unix:PATH")
    if url.path.strip("/") or url.fragment:
        raise ValueError(f"{text!r} has a path; leave it off, as each request keeps its own")
    if url.port == 0 or (url.port is None and "://" not in text):
        raise ValueError(f"{text!r} has no port; write it like {url.hostname}:8000")
    port = url.port or _DEFAULT_PORTS[url.scheme]
    address = Address(url.hostname or "", port, tls=url.scheme == "https")
    return WorkerAddress(address, _slots(text, options))


def _split(text: str, example: str) -> SplitResult:
    if "@" in text:  # Not shown back, since it holds a password.
        raise ValueError("an address cannot hold a user or password; callers send Authorization")
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        url.port  # noqa: B018 (reading it checks it)
    except ValueError:
        raise ValueError(
            f"{_shown(text)} has a bad host or port; write it like {example}"
        ) from None
    if not _HOST.fullmatch(url.hostname or ""):
        raise ValueError(f"{_shown(text)} has no valid host; write it like {example}")
    return url


def _shown(text: str) -> str:
    return repr(text.partition("?")[0])


def _unix_address(text: str) -> Address:
    path = text.removeprefix("unix:").removeprefix("//")
    if not path.isprintable() or not 0 < len(path.encode()) <= _LONGEST_SOCKET_PATH:
        raise ValueError(f"{text!r} needs a socket path of 1 to {_LONGEST_SOCKET_PATH} bytes")
    return Address(path=path)


def _slots(address: str, options: str) -> int | None:
    slots = None
    for key, value in parse_qsl(options, keep_blank_values=True):
        if key != "slots":
            raise ValueError(f"{address!r} has the unknown option {key!r}; only ?slots=N is known")
        if not value.isdecimal() or int(value) < 1:
            raise ValueError(f"{address!r} has slots={value!r}; give a whole number from 1")
        slots = int(value)
    return slots
