"""Slots are learned on workers whose models come and go."""

from contextlib import ExitStack, closing

import pytest

from tests.support.learning import UnconfiguredRepository, call_until, make_serial, slots_of
from tests.support.raw import post
from tests.support.repository import RepositoryStandIn, _reply
from tests.support.running import until
from tests.support.standin import StandIn

NAMES = {"a", "b", "c", "d"}
PLACED = ("--models-per-worker", 4)


class WithOneUnstated(RepositoryStandIn):
    """Model d is decoupled, so its configuration gives no count."""

    def _answer(self, call):
        if call.target.startswith("/v2/models/d/config"):
            return _reply(call, 200, {"model_transaction_policy": {"decoupled": True}})
        if call.target.startswith("/v2/models/d/infer"):
            return StandIn._answer(self, call)
        return super()._answer(call)


@pytest.fixture
def server(gates):
    with ExitStack() as stack:
        yield lambda kind: stack.enter_context(closing(kind(gates, NAMES)))


def test_the_backlog_stays_in_the_queue(proxy, server, raw, background):
    worker = make_serial(server(UnconfiguredRepository))
    running = proxy(worker, *PLACED)
    infer = running.http.post
    call_until(background, lambda: infer("/v2/models/a/infer"), lambda: slots_of(running) == [1])
    for name in "ab" * 6:
        raw(running, post(f"/v2/models/{name}/infer?gate=never"))
    until(lambda: worker.running and running.pool()["waiting"] >= 10)
    assert worker.running <= 2


def test_models_with_slots_of_their_own_do_not_wait_for_each_other(proxy, server, raw):
    worker = server(RepositoryStandIn)
    worker.instances = 8
    running = proxy(worker, *PLACED)
    for name in sorted(NAMES) * 9:
        raw(running, post(f"/v2/models/{name}/infer?gate=never"))
    until(lambda: len(worker.calls) == 32, timeout=20)  # Silence alone would take longer.
    running.until_pool(running=32, waiting=4)


def test_a_model_that_states_none_is_learned_by_itself(proxy, server, raw, background):
    worker = make_serial(server(WithOneUnstated))
    running = proxy(worker, *PLACED)
    running.http.post("/v2/models/a/infer").raise_for_status()

    def is_learned():
        return running.workers()[worker.name]["slot_counts"]["model:d"]["limit"] == 1

    call_until(background, lambda: running.http.post("/v2/models/d/infer"), is_learned)
    for _ in range(12):
        raw(running, post("/v2/models/d/infer?gate=never"))
    until(lambda: worker.running and running.pool()["waiting"] >= 10)
    running.http.post("/v2/models/a/infer").raise_for_status()
    assert worker.running <= 2


def test_a_backlog_on_a_serial_worker_gets_a_second_copy(proxy, server, background):
    workers = [make_serial(server(UnconfiguredRepository)) for _ in range(2)]
    running = proxy(workers, *PLACED)
    call_until(
        background,
        lambda: running.http.post("/v2/models/a/infer").raise_for_status(),
        lambda: all(each.calls for each in workers) and slots_of(running) == [1, 1],
        callers=12,
    )


def test_the_autoscaler_goes_on_once_a_model_that_states_its_slots_is_loaded(proxy, gates, raw):
    with closing(RepositoryStandIn(gates, {"a"})) as worker:
        running = proxy(worker, "--models-per-worker", 4, "--max-workers", 8)
        running.http.post("/v2/models/a/infer").raise_for_status()
        callers = [raw(running, post("/v2/models/a/infer?gate=go")) for _ in range(40)]
        until(lambda: running.pool()["scaling"]["wanted_workers"] > 1)
        gates.open("go")
        assert {caller.answer().status for caller in callers} == {200}
