"""What a BentoML service's threads, batch sizes and max_concurrency come to."""

import pytest

from snakeline.workers.bentoml import _capacity_of
from snakeline.workers.python_fleet import _capacity_of as capacity_of_a_model

APIS = {
    "s": {"is_async": False, "batch": 0},
    "a": {"is_async": True, "batch": 0},
    "b": {"is_async": False, "batch": 8},
    "c": {"is_async": False, "batch": 8},
    "ab": {"is_async": True, "batch": 8},
}


def summary(capacity):
    """The slots, the threads, and for each path its claims beyond a slot and its batch size."""
    needs = {}
    for path, need in capacity.needs.items():
        assert need.claims[0] == ("calls", 1)
        own = [resource for resource, _ in need.claims[1:]]
        assert all(name in capacity.resources for name in own if name.startswith("batch:"))
        size = [str(need.batching.most)] if need.batching else []
        needs[path.decode()] = " ".join(own + size)
    return capacity.slots.number, capacity.slots.threads, needs


@pytest.mark.parametrize(
    ("options", "slots", "threads", "needs"),
    [
        ({"threads": 3}, 3, None, {"s": ""}),
        ({}, None, None, {"a": ""}),
        ({"threads": 3}, 1, None, {"b": "8"}),
        ({}, 1, None, {"ab": "8"}),
        ({}, 1, None, {"s": "", "b": "8", "c": "8"}),
        ({"threads": 3}, 2, None, {"b": "batch:b 8", "c": "batch:c 8"}),
        ({}, 2, 1, {"s": "threads", "ab": "batch:ab 8"}),
        ({}, None, 1, {"a": "async_calls", "ab": "batch:ab 8"}),
        ({"threads": 2}, None, 2, {"s": "threads", "a": "async_calls", "b": "threads batch:b 8"}),
        ({"mounts_an_app": True}, None, 1, {"s": "threads", "": "async_calls"}),
        ({"threads": 3, "max_concurrency": 4}, 2, None, {"s": ""}),
        ({"max_concurrency": 10}, 1, None, {"s": "", "b": "5"}),
        ({"threads": 2, "max_concurrency": 18}, 2, None, {"s": "", "b": "batch:b 8"}),
        ({"threads": 2, "max_concurrency": 16}, 8, 2, {"s": "threads", "b": "async_calls"}),
        ({"max_concurrency": 40}, 20, 1, {"s": "threads", "a": "async_calls"}),
    ],
)
def test_a_service(options, slots, threads, needs):
    service = {"name": "S", "workers": 2, "threads": 1, "max_concurrency": None}
    service["apis"] = [APIS[name] | {"name": name, "path": name} for name in needs if name]
    capacity = _capacity_of(service | {"mounts_an_app": False} | options)
    assert summary(capacity) == (slots, threads, needs)


def test_a_python_model_with_blocking_and_async_methods():
    methods = {name: api | {"also": []} for name, api in APIS.items()}
    capacity = capacity_of_a_model({"name": "M", "methods": methods})
    batched = dict.fromkeys(("b", "c", "ab"), "threads 8")
    assert summary(capacity) == (None, 1, {"s": "threads", "a": "async_calls"} | batched)
