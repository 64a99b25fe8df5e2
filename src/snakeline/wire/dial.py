"""Open a connection to a worker."""

import asyncio
import os
from pathlib import Path

from snakeline.settings.address import Address
from snakeline.tuning import widen
from snakeline.wire import tls


async def dial(
    address: Address, protocol: asyncio.BaseProtocol, authority: Path | None, http2: bool
) -> asyncio.Transport:
    loop = asyncio.get_running_loop()
    if address.path:
        transport, _ = await loop.create_unix_connection(lambda: protocol, address.path)
        widen(transport.get_extra_info("socket"))
        return transport
    context = tls.for_workers(authority, "h2" if http2 else "http/1.1") if address.tls else None
    name = (address.server_name or address.host) if address.tls else None
    transport, _ = await loop.create_connection(
        lambda: protocol, address.host, address.port, ssl=context, server_hostname=name
    )
    return transport


def cause_of(error: OSError) -> str:
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return error.strerror or str(error) or "it timed out"
