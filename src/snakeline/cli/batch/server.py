"""Call the callers' port, and ride out a restart of it."""

import re
import time
from typing import Any, Self
from urllib.parse import quote, urlsplit

import httpx

from snakeline.cli.keys import bearer
from snakeline.core.text import inert
from snakeline.settings.address import parse_worker_address
from snakeline.settings.errors import SetupError

PATIENCE = 60.0  # For a server that has answered before.
_PAUSE = 0.5


class Server:
    def __init__(self, url: str, pool: str | None, api_key: str | None) -> None:
        self._pool, self._has_answered = pool, False
        try:
            path = "" if url.startswith("unix:") else urlsplit("//" + url.split("://")[-1]).path
            self._address = address = parse_worker_address(url.removesuffix(path)).address
        except ValueError as error:
            raise SetupError(f"--url: {error}") from None
        # OpenAI's base URL ends in /v1, and so does each line's own url begin.
        route = f"/jobs/{quote(pool, safe='')}" if pool else path.rstrip("/").removesuffix("/v1")
        self._client = httpx.Client(
            base_url=("http://localhost" if address.path else str(address)) + route,
            headers=bearer("--api-key", api_key),
            transport=httpx.HTTPTransport(
                uds=address.path or None, limits=httpx.Limits(max_connections=None)
            ),
            timeout=httpx.Timeout(None, connect=10),
            trust_env=False,  # The environment's proxy would be handed the key.
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def takes_batches(self) -> bool:
        """With Max-Forwards, no worker is asked. Only the routes of batches refuse this method."""
        answer = self.call("OPTIONS", "/v1/batches", headers={"Max-Forwards": "0"})
        if answer.headers.get("Snakeline-Error") == "wrong_method":
            return True
        if self._pool and "Snakeline-Error" not in answer.headers:
            raise SetupError("--pool is for a pool that takes jobs; add --jobs, or give its --url")
        if answer.status_code == 401 or self._pool:
            raise self.refusal(answer)
        return False

    def call(self, method: str, path: str, stream: bool = False, **more: Any) -> httpx.Response:
        give_up = time.monotonic() + PATIENCE
        while True:
            try:
                request = self._client.build_request(method, path, **more)
                answer = self._client.send(request, stream=stream)
            except httpx.HTTPError as error:
                if not self._has_answered or time.monotonic() > give_up:
                    raise self.unreachable(error) from None
            else:
                self._has_answered = True
                is_away = answer.headers.get("Snakeline-Error") in ("store_failed", "shutting_down")
                if not is_away or time.monotonic() > give_up:
                    return answer
                answer.close()
            time.sleep(_PAUSE)

    def ask(self, method: str, path: str, **more: Any) -> dict[str, Any]:
        answer = self.call(method, path, **more)
        if answer.is_error:
            raise self.refusal(answer)
        return dict(answer.json())

    def refusal(self, answer: httpx.Response) -> SetupError:
        if answer.status_code == 401:
            return SetupError(f"{self._address} asks for a valid key; give --api-key")
        answer.read()
        is_ours = "Snakeline-Error" in answer.headers
        said = answer.json()["detail"] if is_ours else f"status {answer.status_code}"
        return SetupError(f"{self._address} says: {inert(said)}")

    def unreachable(self, error: Exception) -> SetupError:
        cause = re.sub(r"^\[Errno -?\d+\] ", "", str(error)) or "no answer"
        cure = "run this again to go on" if self._has_answered else "start snakeline, or give --url"
        return SetupError(f"cannot reach {self._address}: {cause}; {cure}")
