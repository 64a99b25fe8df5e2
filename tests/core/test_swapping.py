"""Placement of whole servers, on virtual time."""

import random

import pytest

from snakeline.core.order.quota import Tenants
from snakeline.core.placement.rules import Rules
from tests.support.swap_rig import TIME_TO_STOP, Call, Spec, SwapRig


def any_spec(chance, cards):
    size = chance.choice([2, 6, 11, 13, 20, 24])
    return Spec(
        size,
        start=chance.uniform(0.5, 3),
        span=chance.choice([1, 1, chance.randint(1, cards)]),
        slots=chance.choice([1, 4]),
        copies=chance.choice([1, 1, 3]),
        asleep=chance.choice([None, 1]),
    )


def stream(chance, names, count, rate):
    time, weights = 0.0, [1 / rank for rank in range(1, len(names) + 1)]
    return [
        Call(time := time + chance.expovariate(rate), name, chance.expovariate(5))
        for name in chance.choices(names, weights, k=count)
    ]


@pytest.mark.parametrize("seed", range(40))
def test_any_traffic_and_faults_overbook_no_card_and_strand_nothing(seed):
    chance = random.Random(seed)
    cards = chance.randint(1, 4)
    specs = {f"m{number}": any_spec(chance, cards) for number in range(chance.randint(2, 8))}
    rules = Rules(loads_per_worker=chance.choice([1, 3]), swap_after=chance.choice([0.5, 10]))
    rig = SwapRig([24] * cards, specs, rules, fails=lambda: chance.random() < 0.05)
    calls = stream(chance, list(specs), 400, chance.choice([0.5, 5, 20]))
    for call in calls if seed % 2 else ():
        call.is_a_line = call.model == "m1" or chance.random() < 0.2
    for _ in range(10):
        rig.at(chance.uniform(0, calls[-1].arrival), rig.crash, chance.choice(list(specs)))
    rig.run(calls)
    for card in rig.cards:
        assert card.memory == sum(size for cards, size in rig.held.values() if card in cards)
        assert card.reserved_for is None


@pytest.mark.parametrize("seed", range(10))
def test_a_model_that_needs_every_card_gets_its_turn_amid_endless_small_ones(seed):
    chance = random.Random(seed)
    specs = {f"m{n}": Spec(13, chance.uniform(1, 2), slots=8, copies=2) for n in range(6)}
    rig = SwapRig([24] * 3, specs | {"wide": Spec(20, span=3)}, Rules(swap_after=2))
    wide = [Call(time, "wide", 0.1) for time in (20, 50, 80)]
    calls = rig.run(stream(chance, list(specs), 3000, 25) + wide)
    # Each model that is ahead has one turn: its start, and the requests that it was started for.
    assert max(call.wait for call in calls) < 2 + len(rig.specs) * 4


def test_a_batch_gives_way_at_once_and_comes_back_only_after_a_pause():
    rig = SwapRig([24], {"live": Spec(20, start=1), "batch": Spec(20, start=1)})
    lines = [Call(0, "batch", 0.5, is_a_line=True) for _ in range(200)]
    live = [Call(5.2 + 3 * turn, "live", 0.1) for turn in range(10)]
    rig.run(lines + live)
    assert live[0].wait < 0.5 + TIME_TO_STOP + 1 and not any(call.wait for call in live[1:])
    back = min(line.started for line in lines if line.started > live[0].arrival)
    assert 10 < back - live[-1].arrival < 13 and rig.starts == {"batch": 2, "live": 1}


def test_one_batch_does_not_take_its_card_from_another():
    rig = SwapRig([24], {"a": Spec(20), "b": Spec(20)})
    rig.run([Call(number / 10, "ab"[number % 2], 1, is_a_line=True) for number in range(600)])
    assert rig.starts == {"a": 1, "b": 1}


def limit_tenants(rig, max_running):
    (tenants := Tenants()).configure(dict.fromkeys("ab", (max_running, None)))
    for name, pool in rig.pools.items():
        pool.quotas.share(tenants, name)


def test_a_limited_tenants_batches_run_model_by_model():
    rig = SwapRig([24], {"a": Spec(20, slots=2), "b": Spec(20, slots=2)})
    limit_tenants(rig, 1)
    rig.run([Call(0, name, 1, is_a_line=True, tenant="a") for name in "ab" for _ in range(250)])
    assert rig.starts == {"a": 1, "b": 1}


@pytest.mark.parametrize("max_running", [None, 1])
def test_two_tenants_batches_take_long_turns_on_a_card(max_running):
    rig = SwapRig([24], {"a": Spec(20, slots=1), "b": Spec(20, slots=1)})
    limit_tenants(rig, max_running)
    lines = [Call(0, name, 1, is_a_line=True, tenant=name) for name in "ab" for _ in range(250)]
    rig.run(lines)
    assert 100 < lines[250].wait < 110 and rig.starts == {"a": 3, "b": 3}


def test_a_server_that_keeps_time_is_started_just_before_it_is_due():
    rig = SwapRig([24], {"a": Spec(20, start=5), "b": Spec(20, start=5)})
    calls = rig.run([Call(60.0 * turn, "ab"[turn % 2], 1) for turn in range(20)])
    assert [call.wait for call in calls[8:]] == [0] * 12


def test_loading_ahead_stops_when_the_calls_do():
    rig = SwapRig([24], {"a": Spec(20), "b": Spec(20)})
    periodic = [Call(60.0 * turn, "a", 1) for turn in range(8)]
    rig.run(periodic + [Call(30.0 + 60 * turn + turn % 2 * 20, "b", 1) for turn in range(40)])
    assert rig.starts["a"] == len(periodic) + 1
