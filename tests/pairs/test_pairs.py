"""The promise holds, and each feature stays in effect, under every pair of features."""

import asyncio
import os
import random
from contextlib import asynccontextmanager, closing
from itertools import combinations
from time import monotonic

import pytest

from snakeline.core.need import HIGH
from snakeline.core.reasons import Ending, Result
from tests.pairs.features import (
    FEATURES,
    CacheRoom,
    Group,
    Jobs,
    Keys,
    Reserve,
    Sequences,
    SlowWorker,
    TenantLimit,
)
from tests.pairs.world import CAPACITY, PATIENCE, Call, World, tokens_for
from tests.support.valkey import Valkey

SEEDS = range(int(os.environ.get("PAIRS_SEEDS", 1)))  # More make a longer search.
STEPS = 120


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with closing(Valkey(tmp_path_factory.mktemp("valkey"))) as valkey:
        yield valkey


class Run:
    def __init__(self, kinds, seed):
        self.chance = random.Random(f"{[kind.__name__ for kind in kinds]} {seed}")
        self.features = [kind() for kind in kinds]
        self.world = World()
        for feature in self.features:
            feature.set_up(self.world)
        self.has_known_slots = not self.world.servers[0].sheds

    async def play(self, store_url):
        await self.world.open(store_url)
        try:
            for feature in self.features:
                await feature.begin(self)
            await self.traffic()
            for feature in self.features:
                await self.finish_all()
                await feature.prove(self)
            await self.finish_all()
            assert not any(worker.leases for worker in self.workers)
            expected = {*Result, Ending.CALLER_LEFT, Ending.DEADLINE}
            assert {call.result for call in self.world.calls} <= expected
        finally:
            await self.world.close()

    async def traffic(self):
        """Arrivals outrun answers at first, so that the pool goes from idle to full and back."""
        world, chance = self.world, self.chance
        for step in range(STEPS):
            roll = chance.random()
            if roll < 0.15:
                await chance.choice(self.features).stir(self)
            elif roll < 0.3 and world.loads:
                await world.finish_load(chance.randrange(len(world.loads)))
            elif roll < (0.45 if step < STEPS / 2 else 0.75) and world.running:
                await world.finish(chance.choice(world.running))
            else:
                await world.send(self._call([f for f in self.features if chance.random() < 0.75]))

    @property
    def workers(self):
        return [worker for dispatcher in self.world.dispatchers for worker in dispatcher.workers]

    def _call(self, features, model=None):
        names = self.world.names
        number = self.chance.randrange(5) if model is None else model
        call = Call(names[number % len(names)] if names else "")
        for feature in features:
            feature.shape(call, self)
        return call

    # For the features' proofs

    def plain_call(self, model=None):
        """It uses every feature, but has no warm worker and no better place than another."""
        call = self._call(self.features, model)
        key = self.chance.randrange(10**9, 10**10)
        call.hints = call.hints._replace(priority=1, cost=min(call.hints.cost, 1.0))
        call.hints = call.hints._replace(key=call.hints.key and key)
        call.hints = call.hints._replace(
            tenant="one" * bool(call.hints.tenant or self.world.max_running)
        )
        call.prompt = call.prompt and (tokens_for(key, 8),)
        return call

    def plain_request(self, model=0):
        call = self.plain_call(model)
        call.sequence, call.ends, call.is_job, call.is_batched = 0, False, False, False
        return call

    def holders(self):
        names = self.world.names
        return [each for each in self.world.servers if not names or names[0] in each.models]

    async def send(self):
        await self.world.send(self.plain_call(model=0))
        while self.world.loads:
            await self.world.finish_load()

    async def serve(self, call):
        await self.world.send(call)
        await self.finish_all(end_sequences=False)
        return call

    async def fill(self, **hints):
        """Return False if the workers take whatever comes, so that nothing waits in snakeline."""
        if not self.has_known_slots:
            return False
        while self._free_slots() or not self.holders():
            call = self.plain_call(model=0)
            call.hints = call.hints._replace(**hints)
            call.is_job &= not hints  # Jobs have shares of their own.
            if "reserve" in self.world.settings and self._free_slots() <= 1:
                call.hints, call.is_job = call.hints._replace(priority=HIGH), False
            await self.world.send(call)
            while self.world.loads:
                await self.world.finish_load()
        return True

    def _free_slots(self):
        willing = [s for s in self.holders() if not (s.is_sick or s.is_drained)]
        return sum(max(CAPACITY - server.used, 0) for server in willing)

    async def prove_order(self, early, urgent, filler=None):
        """A later call with the `urgent` hints starts before an earlier one."""
        calls = [self.plain_call(model=0) for _ in range(2)]
        if calls[0].is_job:  # Jobs wait in their store, in order of arrival.
            calls[0].is_job = calls[1].is_job = False
        async with self.without_trials():
            if await self.fill(**filler or {}):
                for call, hints in zip(calls, (early, urgent), strict=True):
                    call.hints = call.hints._replace(**hints)
                    await self.world.send(call, member=0)
                await self.finish_all()
                assert self.world.started.index(calls[1]) < self.world.started.index(calls[0])

    @asynccontextmanager
    async def without_trials(self):
        """A sick server's trials would take calls at moments that the clock decides."""
        sick = [server for server in self.world.servers if server.is_sick]
        for server in sick:
            await self.world.drain(server)
        yield
        for server in sick:
            await self.world.drain(server, False)

    def idle_sequences(self):
        latest = {call.sequence: call for call in self.world.calls if call.sequence}
        done = [call for call in latest.values() if call.result is not None]
        return [call for call in done if call.server and call.sequence in call.server.sequences]

    async def go_on_with(self, last, ends):
        return await self.world.send(
            Call(last.model, last.hints, sequence=last.sequence, ends=ends)
        )

    async def finish_all(self, end_sequences=True):
        world = self.world
        if world.servers[1].is_drained and end_sequences:
            await world.drain(world.servers[1], False)
        while True:
            idle = self.idle_sequences() if end_sequences else []
            if world.loads:
                await world.finish_load()
            elif world.running:
                await world.finish(world.running[0])
            elif idle:
                await self.go_on_with(idle[0], ends=True)
            elif world.waiting:
                await self.until(lambda: world.loads or world.running or not world.waiting)
            else:
                return

    async def until(self, condition):
        give_up = monotonic() + PATIENCE
        while not condition():
            assert monotonic() < give_up, f"these wait for ever: {self.world.waiting}"
            await asyncio.sleep(0.001)
            await self.world.settle()


def named(kinds):
    return "+".join(kind.__name__ for kind in kinds) if len(kinds) < 4 else f"all {len(kinds)}"


WITH_KNOWN_SLOTS = [each for each in FEATURES if each.__name__ not in ("LearnedSlots", "Shedding")]
# A sequence tells the store of its slot in its own way. With all the features, its model is seldom
# on two healthy workers, so a key would stay at home even if the other member never heard of it.
TRIPLES = [
    (Keys, Sequences, Group),
    (CacheRoom, Jobs, Group),
    (TenantLimit, Jobs, Group),
    (Reserve, Jobs, Group),
]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "kinds", [*combinations(FEATURES, 2), *TRIPLES, WITH_KNOWN_SLOTS], ids=named
)
def test_the_promise_holds_and_no_feature_turns_another_off(kinds, seed, store, monkeypatch):
    run = Run(kinds, seed)
    run.world.clock.install(monkeypatch)
    asyncio.run(run.play(store.url))


def test_a_held_call_that_the_reserve_bars_hides_no_urgent_one(store, monkeypatch):
    run = Run((Reserve, SlowWorker), 38)
    run.world.clock.install(monkeypatch)
    asyncio.run(run.play(store.url))
