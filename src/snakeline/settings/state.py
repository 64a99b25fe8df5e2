"""The address of the Valkey or Redis server that a group of dispatchers shares."""

from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from snakeline.settings.address import Address

_USES_TLS = {"redis": False, "valkey": False, "rediss": True, "valkeys": True, "unix": False}
_USUAL_PORT = 6379
# No message shows the text, as it may hold a password.
_FORM = (
    "write redis://[USER:PASSWORD@]HOST[:PORT][/DB], rediss://… for TLS, or unix:///PATH[?db=DB], "
    "with any of / ? # in a password percent-encoded"
)


@dataclass(frozen=True, slots=True)
class StateUrl:
    address: Address
    database: int
    user: str
    password: str = field(repr=False)

    def __str__(self) -> str:
        if self.address.path:
            return f"unix://{self.address.path}" + f"?db={self.database}" * bool(self.database)
        return f"redis{'s' * self.address.tls}://{self.address.name}/{self.database}"


def parse_state_url(value: object) -> StateUrl:
    try:
        url = urlsplit(str(value).strip())
        host, port = url.hostname, url.port
    except ValueError:
        raise ValueError(f"is not a URL; {_FORM}") from None
    if url.scheme not in _USES_TLS or url.fragment or port == 0:
        raise ValueError(f"is not the URL of a Valkey or Redis server; {_FORM}")
    options = dict(parse_qsl(url.query, keep_blank_values=True))
    database = options.pop("db", "0")
    if url.scheme == "unix":
        address, is_whole = Address(path=unquote(url.path)), bool(url.path) and not host
    else:
        address = Address(host or "", port or _USUAL_PORT, tls=_USES_TLS[url.scheme])
        database, is_whole = url.path.strip("/") or database, _is_a_host(host or "")
    if options or not (is_whole and database.isascii() and database.isdigit()):
        raise ValueError(f"has a part that is missing or not understood; {_FORM}")
    user, password = unquote(url.username or ""), unquote(url.password or "")
    if url.password is None:  # As valkey-cli reads it.
        user, password = "", user
    return StateUrl(address, int(database[:9]), user, password)


def _is_a_host(name: str) -> bool:
    try:
        return bool(name.encode("idna")) and name.isprintable() and " " not in name
    except UnicodeError:
        return False
