"""How the example BentoML service spreads its calls, with and without snakeline."""

import asyncio
import statistics
import time

from benchmarks import servers
from benchmarks.calls import Client, shown, spread, warm_up
from benchmarks.report import table, target

ROUNDS = 3


async def _call_in_turn(port, times, seconds, keep_alive=True):
    client = Client(port, keep_alive)
    answers = [await client.predict(seconds) for _ in range(times)]
    client.close()
    return answers


def sequential():
    rows, widest = [], 0
    with servers.stock_bentoml() as stock, servers.snakeline("serve", servers.SERVICE) as ours:
        for name, server in (("stock BentoML", stock), ("snakeline serve", ours)):
            counts = [
                spread(asyncio.run(_call_in_turn(server.port, 202, 0.02, keep_alive)))
                for keep_alive in (True, False)
            ]
            rows.append([name, *map(shown, counts)])
            if server is ours:
                widest = max(max(each) - min(each) for each in counts)
    table(["202 calls from one client", "One connection", "A connection for each call"], rows)
    target("largest difference between workers", widest, at_most=1)


async def _four_clients(ports):
    for port in set(ports):
        await warm_up(port)

    async def client(number, port):
        # Connections made in the same instant would all go to one of stock BentoML's workers.
        await asyncio.sleep(0.01 * number)
        return await _call_in_turn(port, 40, 0.2)

    began = time.monotonic()
    each = await asyncio.gather(*(client(*numbered) for numbered in enumerate(ports)))
    answers = [answer for answers in each for answer in answers]
    return len(answers) / (time.monotonic() - began), spread(answers)


def concurrent():
    with (
        servers.bentoml_workers() as direct,
        servers.stock_bentoml() as stock,
        servers.snakeline("serve", servers.SERVICE) as ours,
    ):
        setups = {
            "each client wired to its own worker": direct,
            "snakeline serve": [ours.port] * 4,
            "stock BentoML": [stock.port] * 4,
        }
        results = {name: [] for name in setups}
        for _ in range(ROUNDS):
            for name, ports in setups.items():
                results[name].append(asyncio.run(_four_clients(ports)))
    rates = {name: statistics.median(rate for rate, _ in runs) for name, runs in results.items()}
    ideal = rates["each client wired to its own worker"]
    table(
        ["4 clients, 0.2 s a call", "Calls/s", "Of direct", "Calls per worker in each round"],
        [
            [
                name,
                f"{rate:.2f}",
                f"{rate / ideal:.3f}",
                "; ".join(shown(counts) for _, counts in results[name]),
            ]
            for name, rate in rates.items()
        ],
    )
    target("rate against direct wiring", rates["snakeline serve"] / ideal, at_least=0.97)
