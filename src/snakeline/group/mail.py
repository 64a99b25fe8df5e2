"""Letters from one dispatcher to another. One may be lost if either loses the store."""

import asyncio
import json
import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

from snakeline.group.connection import Away, OnReply, settle
from snakeline.group.group import Group

# The store hangs up on a subscriber that has too much to read, so larger bodies are fetched.
LARGEST_ENCLOSED = 2**16
PARCELS_KEPT_MS = 60_000

OnLetter = Callable[[str, dict[str, Any], bytes], None]


class Mail:
    def __init__(self, group: Group, on_letter: OnLetter) -> None:
        self._group, self._on_letter = group, on_letter
        group.listeners["mail"] = self._open

    def send(self, member: str, letter: dict[str, Any], body: bytes) -> asyncio.Future[Any]:
        """Raises Away, in time."""
        future = asyncio.get_running_loop().create_future()
        self.post(member, letter, body, partial(settle, future))
        return future

    def post(
        self, member: str, letter: dict[str, Any], body: bytes = b"", then: OnReply = lambda _: None
    ) -> None:
        bulk, server, parcel = self._group.bulk, self._group.server, None
        if bulk is None:
            then(Away("the store is away"))
            return
        if len(body) > LARGEST_ENCLOSED:
            parcel = f"{server.keys}parcel:{secrets.token_hex(8)}"
            bulk.send(lambda _: None, "SET", parcel, body, "PX", PARCELS_KEPT_MS)
        head = json.dumps([self._group.me, parcel, letter]).encode()
        text = head + b"\n" + (b"" if parcel else body)
        bulk.send(then, "PUBLISH", f"{server.channels}mail:{member}", text)

    def _open(self, text: bytes) -> None:
        head, _, body = text.partition(b"\n")
        sender, parcel, letter = json.loads(head)

        def unpack(fetched: object) -> None:
            if isinstance(fetched, bytes):
                self._on_letter(sender, letter, fetched)

        if parcel is None:
            unpack(body)
        elif self._group.bulk is not None:
            self._group.bulk.send(unpack, "GETDEL", parcel)
