"""With no flags, snakeline finds how many calls a real server runs at once, and keeps to that."""

import asyncio
from concurrent.futures import as_completed
from contextlib import ExitStack, closing, suppress
from itertools import islice

import pytest

from benchmarks.calls import Client, closed_loop
from tests.support.running import until
from tests.support.timed_servers import TimedServer, body


@pytest.fixture
def two_servers(services):
    with ExitStack() as stack:

        def start(kind):
            servers = [stack.enter_context(closing(TimedServer(kind, services))) for _ in range(2)]
            for server in servers:
                server.until_it_answers()
            return servers

        yield start


def teach(running, path, is_right, callers, seconds):
    """Keeps the callers busy until each worker's count is right. Noise can only add rounds."""

    async def one_round():
        with Client(running.port) as client:
            calls = range(3 * callers)
            await closed_loop(lambda _: client.post(path, **body(seconds=seconds)), calls, callers)

    def is_taught():
        asyncio.run(one_round())
        return all(is_right(count) for count in counts_of(running))

    until(is_taught, timeout=90)


def counts_of(running):
    return [worker["slot_counts"]["calls"]["count"] for worker in running.workers().values()]


def open_gate(gate, server):
    gate.with_name(f"{gate.name}.{server.name}").touch()


@pytest.mark.parametrize(
    ("kind", "slots", "callers", "seconds"),
    [
        ("uvicorn-blocking", [1], 8, 0.1),
        ("uvicorn-middleware", [1], 8, 0.1),
        ("uvicorn-def", range(38, 49), 120, 0.4),  # It has 40 threads.
        ("gunicorn-sync", [1], 8, 0.1),
        ("gunicorn-threads", [4], 24, 0.2),
        ("mlserver", [1], 8, 0.1),
    ],
)
def test_a_server_is_sent_what_it_can_run(
    two_servers, proxy, background, tmp_path, kind, slots, callers, seconds
):
    held, free = two_servers(kind)
    running, path = proxy([held, free]), held.path
    teach(running, path, lambda found: found in slots, callers, seconds)

    # A blocked server cannot count the calls in its sockets. So one is held at a gate while the
    # other works off a burst, and whatever the first then answers had piled up on it.
    most, gate = max(slots) + 1, tmp_path / "gate"
    open_gate(gate, free)
    call = body(seconds=seconds / 2, gate=str(gate))
    burst = [background(running.http.post, path, json=call) for _ in range(callers)]
    with suppress(TimeoutError):  # The count below then says how many piled up.
        list(islice(as_completed(burst, timeout=15), callers - most))
    open_gate(gate, held)
    served_by = [each.result().json()["parameters"]["server"] for each in burst]
    assert served_by.count(held.name) <= most


def test_an_async_server_is_sent_every_call_at_once(two_servers, proxy, background, tmp_path):
    servers, callers = two_servers("uvicorn-async"), 16
    running, path = proxy(servers), servers[0].path
    teach(running, path, lambda found: found >= callers, callers, seconds=0.05)

    gate, began = tmp_path / "gate", tmp_path / "gate.began"
    began.touch()
    call = body(seconds=0, gate=str(gate))
    burst = [background(running.http.post, path, json=call) for _ in range(callers)]
    try:
        until(lambda: len(began.read_text().splitlines()) == callers)
    finally:
        for server in servers:
            open_gate(gate, server)
    assert {each.result().status_code for each in burst} == {200}
