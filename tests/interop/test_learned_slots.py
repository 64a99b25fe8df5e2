"""With no flags, snakeline finds how many calls a real server runs at once, and keeps to that."""

import asyncio
from concurrent.futures import as_completed
from contextlib import ExitStack, closing, suppress
from itertools import islice, takewhile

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


def teach(running, path, is_right, callers, seconds, most_calls):
    """Keeps the callers busy until each worker's slots are right."""
    slots = []

    def is_still_wrong(number):
        # Asking for the status before every call would slow the callers down.
        if number % callers == 0:
            slots[:] = [worker["slots"] for worker in running.workers().values()]
        return not all(map(is_right, slots))

    async def load():
        with Client(running.port) as client:
            numbers = takewhile(is_still_wrong, range(most_calls + 1))
            await closed_loop(
                lambda _: client.post(path, **body(seconds=seconds)), numbers, callers
            )

    asyncio.run(load())
    assert all(map(is_right, slots)), f"the slots are {slots} after {most_calls} calls"


def open_gate(gate, server):
    gate.with_name(f"{gate.name}.{server.name}").touch()


@pytest.mark.parametrize(
    ("kind", "slots", "callers", "seconds", "most_calls"),
    [
        ("uvicorn-blocking", 1, 12, 0.03, 240),
        ("uvicorn-middleware", 1, 12, 0.03, 240),
        ("uvicorn-def", 40, 120, 0.25, 1800),
        ("gunicorn-sync", 1, 12, 0.03, 240),
        ("gunicorn-threads", 4, 24, 0.06, 480),
        ("mlserver", 1, 12, 0.03, 240),
    ],
)
def test_a_server_is_sent_what_it_can_run(
    two_servers, proxy, background, tmp_path, kind, slots, callers, seconds, most_calls
):
    servers = two_servers(kind)
    running, path = proxy(servers), servers[0].path
    teach(running, path, lambda found: found == slots, callers, seconds, most_calls)

    # A blocked server cannot count the calls in its sockets. So one is held at a gate while the
    # other works off a burst, and whatever the first then answers had piled up on it.
    for held, free in (servers, reversed(servers)):
        gate = tmp_path / f"gate-{held.port}"
        open_gate(gate, free)
        call = body(seconds=seconds, gate=str(gate))
        burst = [background(running.http.post, path, json=call) for _ in range(callers)]
        with suppress(TimeoutError):  # The count below then says how many piled up.
            list(islice(as_completed(burst, timeout=15), callers - slots - 1))
        open_gate(gate, held)
        served_by = [each.result().json()["parameters"]["server"] for each in burst]
        assert served_by.count(held.name) <= slots + 1


def test_an_async_server_is_sent_every_call_at_once(two_servers, proxy, background, tmp_path):
    servers, callers = two_servers("uvicorn-async"), 16
    running, path = proxy(servers), servers[0].path
    teach(running, path, lambda found: found >= callers, callers, seconds=0.05, most_calls=480)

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
