"""Reach workers that have both an IPv4 and an IPv6 address by only one of the two."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping

Groups = Mapping[str, Collection[str]]
"""IP addresses. Within a group, those of one family stand for the same workers as the other's."""


class Families:
    """IPv4 is used wherever it works, so that the dispatchers of a group name a worker alike."""

    def __init__(self, listens: Callable[[str], Awaitable[bool]]) -> None:
        self._listens = listens
        self._groups: dict[str, tuple[list[str], list[str]]] = {}
        self._on_ipv6: set[str] = set()

    @property
    def hosts(self) -> dict[str, str]:
        """The addresses to use, each with the key of its group."""
        return {
            host: key
            for key, (ipv4, ipv6) in self._groups.items()
            for host in (ipv6 if key in self._on_ipv6 else ipv4)
        }

    def update(self, groups: Groups) -> None:
        """A group stays with its family for as long as it has such addresses."""
        self._groups = {
            key: ([h for h in hosts if not is_ipv6(h)], [h for h in hosts if is_ipv6(h)])
            for key, hosts in groups.items()
        }
        self._on_ipv6 = {
            key
            for key, (ipv4, ipv6) in self._groups.items()
            if ipv6 and (not ipv4 or key in self._on_ipv6)
        }

    async def choose(self) -> None:
        """Move each group that has a choice to the family on which its workers listen."""
        await asyncio.gather(*(self._choose(key, *both) for key, both in self._groups.items()))

    async def _choose(self, key: str, ipv4: list[str], ipv6: list[str]) -> None:
        if not (ipv4 and ipv6):
            return
        # IPv4 is tried again at the end, in case the server has only just begun to listen.
        works = await self._any_listens(ipv4)
        if not works and not await self._any_listens(ipv6):
            return
        works = works or await self._any_listens(ipv4)
        if all(self._groups.get(key, ((), ()))):  # The list may have changed meanwhile.
            (self._on_ipv6.discard if works else self._on_ipv6.add)(key)

    async def _any_listens(self, hosts: list[str]) -> bool:
        return any(await asyncio.gather(*map(self._listens, hosts)))


def is_ipv6(host: str) -> bool:
    return ":" in host
