"""Call a dispatcher's admin port."""

import re
from typing import Any

from snakeline.cli.keys import bearer
from snakeline.core.text import inert
from snakeline.settings.address import parse_worker_address
from snakeline.settings.errors import SetupError

DEFAULT_URL = "http://127.0.0.1:8081"


class AdminClient:
    def __init__(self, url: str, token: str | None) -> None:
        if url.strip().removeprefix(":").isdecimal():
            url = f"127.0.0.1:{url.strip().removeprefix(':')}"
        try:
            self._address = parse_worker_address(url).address
        except ValueError as error:
            raise SetupError(f"--admin-url: {error}") from None
        self._headers = bearer("--admin-token", token)

    def call(
        self, route: str, arguments: dict[str, Any] | None = None, patient: bool = False
    ) -> dict[str, Any]:
        """A `patient` call waits for as long as the answer takes."""
        import httpx  # Late, since the commands that serve do not need it.

        address = self._address
        base = "http://localhost" if address.path else str(address)
        timeout = httpx.Timeout(10, read=None if patient else 10)
        transport = httpx.HTTPTransport(uds=address.path or None)
        try:
            # Not the environment's proxy, which would be handed the token.
            with httpx.Client(transport=transport, trust_env=False, timeout=timeout) as client:
                method = "GET" if arguments is None else "POST"
                response = client.request(
                    method, base + route, json=arguments, headers=self._headers
                )
            found = response.json()
        except httpx.HTTPError as error:
            cause = re.sub(r"^\[Errno -?\d+\] ", "", str(error)) or "no answer"
            raise SetupError(
                f"cannot reach the admin port at {address}: {cause}; "
                "start snakeline, or give --admin-url"
            ) from None
        except ValueError:
            found = None
        if response.headers.get("Server") != "snakeline-admin" or not isinstance(found, dict):
            raise SetupError(f"{address} is not snakeline's admin port; check --admin-url")
        if response.is_error:
            raise SetupError(inert(found["error"]))
        return found
