"""The tenants of sequences."""

from contextlib import closing

import pytest

from tests.support.repository import RepositoryStandIn

KEYS = ("--tenant-key", "a:low=a", "--tenant-key", "b=b")


@pytest.fixture
def server(gates):
    with closing(RepositoryStandIn(gates, {"m"})) as started:
        started.states, started.stateful, started.instances = {"m": "READY"}, {"m"}, 2
        yield started


def step(running, key, id_, **flags):
    body = {"parameters": {"sequence_id": id_, **flags}}
    return running.http.post("/v2/models/m/infer", json=body, headers={"X-API-Key": key})


def test_a_sequence_waits_for_its_slot_at_its_keys_priority(proxy, server, background):
    running = proxy(server, *KEYS)
    for id_ in (1, 2):
        step(running, "b", id_, sequence_start=True)
    low = background(step, running, "a", 3, sequence_start=True)
    running.until_pool(waiting=2)  # The sequence, and its first request.
    normal = background(step, running, "b", 4, sequence_start=True)
    running.until_pool(waiting=4)
    step(running, "b", 1, sequence_end=True)
    running.until_pool(waiting=2)
    assert normal.result(10).is_success and not low.done()


def test_a_bypass_route_is_no_way_into_anothers_sequence(proxy, server):
    running = proxy(server, *KEYS, "--bypass", "/v2/*")
    assert step(running, "a", 7, sequence_start=True).status_code == 200
    assert [step(running, key, 7).status_code for key in "ba"] == [403, 200]


def test_of_two_tenants_that_start_one_id_on_two_dispatchers_one_gets_it(group, server, background):
    members = dict(zip("ab", group(2, server, *KEYS), strict=True))
    for id_ in (1, 2):
        step(members["b"], "b", id_, sequence_start=True)
    starts = {key: background(step, members[key], key, 7, sequence_start=True) for key in "ab"}
    for running in members.values():
        running.until_pool(waiting=2)
    for id_ in (1, 2):
        step(members["b"], "b", id_, sequence_end=True)
    keys = {start.result().status_code: key for key, start in starts.items()}
    assert keys.keys() == {200, 409}
    for running in members.values():
        assert [step(running, keys[status], 7).status_code for status in (409, 200)] == [403, 200]
