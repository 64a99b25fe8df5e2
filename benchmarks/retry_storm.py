"""Callers with a deadline who try again as soon as they are refused."""

import asyncio
import re
import time
from collections import Counter

from benchmarks import servers
from benchmarks.report import table, target

CALLERS, SECONDS, WARM_UP = 1000, 15, 3
WORKERS, WORK = 4, 0.02
BODY = b'{"seconds": %r}' % WORK
REQUEST = (
    b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    b"Snakeline-Timeout: 1s\r\nContent-Length: %d\r\n\r\n%b" % (len(BODY), BODY)
)


async def _call_again_and_again(port, began, statuses):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while time.monotonic() < began + WARM_UP + SECONDS:
        writer.write(REQUEST)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", head)[1]))
        if WARM_UP <= time.monotonic() - began < WARM_UP + SECONDS:
            statuses[int(head[9:12])] += 1
    writer.close()


async def _storm(port, callers):
    began, statuses = time.monotonic(), Counter()
    await asyncio.gather(*(_call_again_and_again(port, began, statuses) for _ in range(callers)))
    return statuses[200] / SECONDS, (statuses.total() - statuses[200]) / SECONDS


def served():
    rates = {}
    for callers in (4 * WORKERS, CALLERS):
        with (
            servers.timed_machines([("serial", 1)] * WORKERS) as ports,
            servers.snakeline_before(ports) as server,
        ):
            rates[callers] = asyncio.run(_storm(server.port, callers))
    rows = [[callers, *map(round, each)] for callers, each in rates.items()]
    table(["Callers", "Served in a second", "Refused in a second"], rows)
    target("Served in a second, of 200", rates[CALLERS][0], at_least=170)
