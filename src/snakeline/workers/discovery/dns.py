"""Workers from the A and AAAA records of a name, such as a headless Service's."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from dns.asyncresolver import Resolver
from dns.exception import DNSException, Timeout
from dns.resolver import NXDOMAIN, NoResolverConfiguration

from snakeline.settings.address import WorkerAddress
from snakeline.settings.schema import PoolSettings
from snakeline.workers.discovery.source import Source


class DnsSource(Source):
    def __init__(
        self,
        name: WorkerAddress,
        on_change: Callable[[], None],
        settings: Callable[[], PoolSettings],
        resolv_conf: str = "/etc/resolv.conf",
    ) -> None:
        super().__init__(name, on_change)
        self._settings = settings
        self._resolv_conf = resolv_conf
        self._ipv6: list[str] = []

    async def _follow(self) -> None:
        while True:
            try:
                hosts = await self._look_up()
            except NXDOMAIN:
                self._complain("there is no such name")
            except Timeout:
                self._complain("the DNS server does not answer")
            except (DNSException, OSError) as error:
                self._complain(f"the look-up failed ({type(error).__name__})")
            else:
                if hosts:
                    self._report(hosts)
                else:
                    self._complain("the name has no address")
            await asyncio.sleep(self._settings().dns_interval)

    async def _look_up(self) -> list[str]:
        resolver = self._resolver()
        host = self._name.address.host
        ipv4 = await resolver.resolve(host, "A", search=True, raise_on_no_answer=False)
        # Some servers fail only these. It is asked of the name that the search list led to.
        with suppress(DNSException):
            ipv6 = await resolver.resolve(ipv4.qname, "AAAA", raise_on_no_answer=False)
            self._ipv6 = [record.to_text() for record in ipv6]
        return [record.to_text() for record in ipv4] + self._ipv6

    def _resolver(self) -> Resolver:
        server = self._settings().dns_server
        try:
            resolver = Resolver(self._resolv_conf)  # It brings the search list and ndots.
        except NoResolverConfiguration:
            if server is None:
                raise
            resolver = Resolver(configure=False)
        if server is not None:
            resolver.port = server.port
            resolver.nameservers = [server.host]
        return resolver
