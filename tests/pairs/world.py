"""Real dispatchers, and a real store if they are a group, before servers that the test plays.

The servers keep their own record of what they run, and the promise is judged by that alone. Nothing
finishes until the test says so, so no verdict depends on how fast the machine is. While slots are
being learned, the test moves the dispatchers' clock as well.
"""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from itertools import count, cycle
from math import inf
from time import monotonic

from snakeline.core.blocks import DRAINED
from snakeline.core.caches.cache import CacheSize
from snakeline.core.costs import Estimate
from snakeline.core.model import Model, resource_of
from snakeline.core.need import CALLS, HIGH, JOBS, NO_HINTS, Batching, Hints, Need
from snakeline.core.reasons import Ending, Result
from snakeline.core.record import Record
from snakeline.core.state import Ticket
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import Listing, LiveWorker, LlmServer, Slots
from snakeline.dispatch.sessions import Cookie
from snakeline.group.allowances import SharedAllowances
from snakeline.group.group import Group
from snakeline.group.pool import SharedPool
from snakeline.group.server import Server as Store
from snakeline.inference.open_inference import Call as Inference
from snakeline.inference.open_inference import Kind
from snakeline.proxy import tickets
from snakeline.proxy.inspection import Facts
from snakeline.proxy.routing import Destination
from snakeline.settings.address import Address
from snakeline.settings.schema import PoolSettings, ServerSettings
from snakeline.wire.descriptors import Descriptors
from snakeline.wire.message import Request
from snakeline.wire.spool import Room
from tests.pairs.clock import Clock
from tests.support import placement_invariants
from tests.support.engine_rig import prompt_of
from tests.support.invariants import violations

CAPACITY = 2
BATCH = Batching("embed", 3)
LONG_CALL = 60.0  # Calls are expected to take this long, so that no hold runs out by itself.
PATIENCE = 20  # Seconds for the store to pass news on. Only a failure waits that long.
_numbers = count(1)


@dataclass(eq=False)
class Server:
    name: str
    models: set = field(default_factory=set)
    slowness: float = 1.0
    llm: bool = False
    cache: CacheSize | None = None
    pulls: bool = False
    is_up: bool = True
    is_sick: bool = False
    is_hung: bool = False
    is_drained: bool = False
    sheds: bool = False
    inside: list = field(default_factory=list)  # The calls that it runs, or has queued itself.
    sequences: set = field(default_factory=set)
    refused: int = 0
    working_listeners: int = 0

    @property
    def used(self):
        slots = {call.slot for call in self.inside if not call.sequence} | self.sequences
        return len(slots) + self.working_listeners

    def would_hold(self, *calls, spare=0):
        tokens = sum(each.tokens + spare for each in [*self.inside, *calls])
        return self.cache is None or tokens <= self.cache.tokens


def tokens_for(name, length):
    return [name % 2**32] * length


@dataclass(eq=False)
class Call:
    """One request or job, and the owner of its ticket."""

    model: str = ""
    hints: Hints = NO_HINTS
    prompt: tuple = field(default=(), repr=False)  # The token ids of each message.
    timeout: float = inf
    is_job: bool = False
    is_task: bool = False  # Of BentoML. It is a job too, but one that no limit on jobs counts.
    is_spare: bool = False  # A line of a batch.
    is_batched: bool = False
    is_bad: bool = False
    is_refused: bool = False  # Its first worker turns it down, if there is another.
    refused_by: Server | None = None
    sequence: int = 0
    starts: bool = False
    ends: bool = False
    only_on: Server | None = None
    cookie: Cookie | None = None  # Of a sticky session.
    server: Server | None = None  # Of its latest attempt.
    result: Result | Ending | None = None
    due: float = inf  # When it is done, once it has had its turn while slots are learned.

    def start(self, lease, worker):
        self.lease, self.slot = lease, lease.batch or lease
        self.world.receive(self, self.world.servers[int(worker.name)])

    def refuse(self, ending):
        self.result = ending
        if self.ticket.lease is None:
            tickets.close(self.destination, self.ticket, None)

    def abandon(self): ...

    @property
    def is_waiting(self):
        return self.result is None and (self.server is None or self not in self.server.inside)

    @property
    def tokens(self):
        return sum(map(len, self.prompt)) if self.ticket.prompt else 0

    @property
    def could_be_a_get(self):
        return not (self.is_job or self.is_batched or self.sequence or self.only_on)

    @property
    def is_follow_up(self):
        is_at_home = self.cookie and self.ticket.need.worker
        return bool(self.only_on or is_at_home) or (bool(self.sequence) and not self.starts)


class Loader:
    """Carries out one dispatcher's loads, each when the world lets it."""

    def __init__(self, world, dispatcher):
        self.world, self.dispatcher = world, dispatcher

    def start(self, lease, worker):
        server, load = self.world.servers[int(worker.name)], lease.ticket
        victims = {copy.model.name for copy in load.victims}
        in_use = {call.model for call in server.inside}
        in_use |= {self.world.sequence_models[each] for each in server.sequences}
        self.world.expect(not victims & in_use, f"{server.name} unloads a model that is in use")
        server.models -= victims
        self.world.loads.append((self.dispatcher, server, load))

    def refuse(self, ending): ...
    def abandon(self): ...
    def read_names(self): ...
    def survey_again(self, worker): ...
    def close(self): ...


class World:
    def __init__(self):
        self.servers = [Server(str(number)) for number in range(4)]
        self.settings = {"slots": CAPACITY, "affinity_wait": "60s"}
        self.names = []  # Of the models that calls may name.
        self.has_lists = False  # Whether the servers also list their models as LLM servers do.
        self.has_conversations = False  # Whether any may be keeping their room.
        self.members = 1
        self.max_running = {}  # By tenant.
        self.clock = Clock()
        self.is_learning = False  # Until that is over, a worker may be sent too much or too little.
        self.is_timed = False  # Whether the times of its calls are learned from.
        self.calls, self.started, self.loads, self.faults = [], [], [], []
        self.sequence_models = {}
        self._quick_answers = []
        self._turn = count()

    async def open(self, store_url):
        settings = PoolSettings(**self.settings)
        name = f"pairs-{next(_numbers)}"
        self.groups, self.dispatchers, self.destinations = [], [], []
        for _ in range(self.members):
            if self.members > 1:
                self.groups.append(Group(Store(ServerSettings(state=store_url, group=name))))
                await self.groups[-1].start()
            dispatcher = Dispatcher("pool", settings)
            dispatcher.scheduler.costs.overall.mean = LONG_CALL
            if manager := dispatcher.model_manager:
                manager.attach(Loader(self, dispatcher))
                manager.placement.add_names(self.names)
            tenants = dispatcher.scheduler.quotas.tenants
            tenants.configure({name: (most, None) for name, most in self.max_running.items()})
            if self.groups:
                SharedPool(self.groups[-1], dispatcher, SharedAllowances(self.groups[-1], tenants))
            for server in self.servers:
                self._add(dispatcher, server, settings)
            room = Room(2**20, 0, None)
            self.dispatchers.append(dispatcher)
            self.destinations.append(
                Destination(dispatcher, settings, Descriptors(1), 1, room, (), {})
            )
        await self.settle()

    async def close(self):
        for dispatcher in self.dispatchers:
            dispatcher.shut_down()
        for group in self.groups:
            await group.close()

    def _add(self, dispatcher, server, settings):
        worker = LiveWorker(server.name, Address(), Slots(settings.slots, "the test"))
        worker.is_shared = bool(self.groups)
        dispatcher.add(worker)
        if not settings.places_models:
            dispatcher.set_models(worker, dict.fromkeys(server.models, Model()))
        if self.has_lists and not settings.places_models:
            ids = tuple(sorted(server.models))
            dispatcher.listings.set_listing(worker, Listing(ids, frozenset(ids)))
        dispatcher.set_llm_server(worker, LlmServer("vLLM") if server.llm else None)
        dispatcher.set_cache_size(worker, server.cache)
        worker.slowness = worker.latency_weight = server.slowness
        dispatcher.mark_ready(worker)
        self._ask(server, [dispatcher])

    def configure(self, **changes):
        self.settings |= changes
        for dispatcher in self.dispatchers:
            dispatcher.configure(PoolSettings(**self.settings))

    async def pass_time(self, until):
        """Move the stopped clock on, but no further than to the next timer."""
        timers = [dispatcher.scheduler.timers.next_due for dispatcher in self.dispatchers]
        self.clock.stopped_at = max(min(until, *timers), self.clock())
        for dispatcher in self.dispatchers:
            dispatcher._tick()  # This also sets its loop's timer afresh, by the new time.
        await self.settle()

    async def skip(self, seconds):
        self.clock.stop()
        until = self.clock() + seconds
        while self.clock() < until:
            await self.pass_time(until)
        self.clock.go_on()

    def stop_learning(self):
        """The learned limits stay as they are, and all else that the times taught is forgotten."""
        self.is_learning = False
        self.clock.go_on()
        for dispatcher in self.dispatchers:
            scheduler = dispatcher.scheduler
            scheduler.learned.learners.clear()
            scheduler.learned.in_doubt.clear()
            scheduler.costs.overall = Estimate()
            scheduler.costs.overall.mean = LONG_CALL
        for server in self.servers:
            for dispatcher, worker in self.workers_for(server):
                worker.slowness = worker.latency_weight = server.slowness
                dispatcher.set_capacity(worker, {})

    def workers_for(self, server):
        return [(each, each.scheduler.index.workers[server.name]) for each in self.dispatchers]

    # What callers, servers and operators do

    async def send(self, call, member=None):
        """The dispatchers of a group take turns, as behind a plain balancer."""
        member = next(self._turn) % self.members if member is None else member
        call.world, call.destination = self, self.destinations[member]
        dispatcher = call.destination.dispatcher
        record = Record(b"id", b"POST", b"/", self.clock())
        record.hints = call.hints
        facts = Facts(Kind.INFER, 0)
        facts.call = Inference(call.model, b"", call.sequence, call.starts, call.ends)
        facts.model = call.model
        facts.is_routed_by_name = self.has_lists and not call.sequence
        facts.need = Need(batching=BATCH if call.is_batched else None)
        is_strict = any(each.cache and each.cache.is_strict for each in self.servers)
        has_none = call.sequence or (call.is_batched and is_strict)  # llama.cpp takes no batches.
        if dispatcher.reads_prompts and call.prompt and not has_none:
            roles = cycle(["user", "assistant"])
            messages = [{"role": next(roles), "content": ids} for ids in call.prompt]
            facts.prompt = prompt_of(messages=messages, max_tokens=1)
            facts.prompt.is_tokenized = True
        if call.is_job:
            claims = ((CALLS, 1),) if call.is_task else ((CALLS, 1), (JOBS, 1))
            usual = Need(claims, batching=facts.need.batching, background=True)
            hints = Hints(key=call.hints.key, tenant=call.hints.tenant)
            catalog = dispatcher.catalog
            need_of = (
                catalog.listed_need if self.has_lists and catalog.goes_by_lists else catalog.need_of
            )
            ticket = Ticket(None, need_of(call.model, usual), hints=hints)
            ticket.prompt, ticket.is_spare = facts.prompt, call.is_spare
        else:
            only_on, deadline = call.only_on and call.only_on.name, self.clock() + call.timeout
            ticket = tickets.make(call.destination, Request(b"/"), facts, record, deadline, only_on)
        assert isinstance(ticket, Ticket), ticket
        call.ticket, ticket.owner = ticket, call
        if call.cookie:
            call.session = call.destination.sessions.enter(call.cookie)
            call.destination.sessions.pin(call.session, ticket)
        # Once slots are known, answers come whenever the test likes, and their times teach nothing.
        ticket.kind = 0 if (self.is_learning or self.is_timed) and ticket.parent is None else None
        self.calls.append(call)
        if call.sequence:
            self.sequence_models[call.sequence] = call.model
        tickets.submit(call.destination, ticket)
        await self.settle()
        return call

    def receive(self, call, server):
        expect = self.expect
        expect(server.is_up, f"{server.name} got work while down")
        expect(call.is_follow_up or not server.is_drained, f"{server.name} got work while drained")
        expect(not call.model or call.model in server.models, f"{server.name} lacks the model")
        expect(call.only_on in (None, server), "a stream's request went to another worker")
        expect(server is not call.refused_by or not call.ticket.need.avoids, "it was sent back")
        if call.sequence and not call.starts:
            expect(call.sequence in server.sequences, "a step went to another worker")
        is_strict = server.cache and server.cache.is_strict
        expect(not is_strict or server.would_hold(call), f"{server.name} has too many tokens")
        before, call.server = server.used, server
        server.inside.append(call)
        self.started.append(call)
        server.sequences |= {call.sequence} - {0}
        tenant = call.hints.tenant
        expect(self.run_for(tenant) <= self.max_running.get(tenant, inf), f"{tenant} runs too much")
        retries = call.destination.dispatcher.scheduler.retries
        if call.is_refused and not call.refused_by and retries.has_another_worker(call.lease):
            call.refused_by = server
            self._quick_answers.append(call)
        elif server.is_sick:
            self._quick_answers.append(call)
        elif server.used > max(before, CAPACITY):
            if server.sheds:
                call.lease.was_shed, server.refused = True, server.refused + 1
                self._quick_answers.append(call)
            elif not self.is_learning:
                expect(False, f"{server.name} was sent more than it can run")

    async def finish(self, call):
        self._answer(call)
        await self.settle()

    async def finish_load(self, number=0):
        dispatcher, server, load = self.loads.pop(number)
        placement = dispatcher.scheduler.placement
        placement.unloaded(load, self.clock())
        if load.copy is not None:
            server.models.add(load.copy.model.name)
            self.expect(len(server.models) <= self.settings["models_per_worker"], "overbooked")
            placement.loaded(load, 2**30, self.clock())
        dispatcher.settle()
        self._ask(server, self.dispatchers)  # The load has used up one of its requests for work.
        await self.settle()

    async def leave(self, call):
        waits = call.ticket.lease is None
        call.destination.dispatcher.leave(call.ticket)
        if waits:
            call.refuse(Ending.CALLER_LEFT)
        await self.settle()

    async def cancel(self, call):
        """Its caller leaves, and its server stops the work."""
        call.destination.dispatcher.leave(call.ticket)
        self._answer(call, is_cancelled=True)
        await self.settle()

    async def dismiss(self, call):
        """It has turned out to be no work, and goes on without its place or its slot."""
        server = None if call.is_waiting else call.server
        if server is not None:
            server.inside.remove(call)
        call.result = Result.OK
        tickets.close(call.destination, call.ticket, None)
        call.destination.dispatcher.dismiss(call.ticket)
        if server is not None:
            self._ask(server, self.dispatchers)
        await self.settle()

    async def restart(self, server):
        """It must have nothing in hand."""
        server.is_up = False
        for dispatcher, worker in self.workers_for(server):
            dispatcher.mark_down(worker, "the test stopped it", quietly=True)
        await self.settle()
        server.is_up = True
        for dispatcher, worker in self.workers_for(server):
            worker.went_down.clear()
            dispatcher.mark_ready(worker)
        await self.settle()

    async def drain(self, server, is_drained=True):
        server.is_drained = is_drained
        for dispatcher, worker in self.workers_for(server):
            dispatcher.set_block(worker, DRAINED, is_drained)
        await self.settle()

    def _answer(self, call, is_cancelled=False):
        server, was_shed = call.server, call.lease.was_shed
        server.inside.remove(call)
        if call.is_refused and call.refused_by is server:
            call.is_refused = False
            self.started.remove(call)
            call.destination.dispatcher.finish(call.lease, Result.REFUSED)
            self._ask(server, self.dispatchers)
            return
        failed = server.is_sick or call.is_bad
        result = Result.FAILED if failed else Result.OK
        result = Result.INCONCLUSIVE if was_shed or is_cancelled else result
        if call.ends or (call.starts and was_shed):
            server.sequences.remove(call.sequence)
        call.result = result
        call.destination.dispatcher.finish(call.lease, result)
        tickets.close(call.destination, call.ticket, result)
        self._ask(server, self.dispatchers)

    def _ask(self, server, dispatchers):
        for dispatcher in dispatchers if server.pulls else ():
            worker = dispatcher.scheduler.index.workers[server.name]
            dispatcher.set_asks(worker, 2 * CAPACITY + 2)

    # The verdict

    def expect(self, holds, fault):
        """A dispatcher would catch an exception in an owner, so faults are raised later."""
        if not holds:
            self.faults.append(fault)

    @property
    def running(self):
        return [call for server in self.servers for call in server.inside]

    @property
    def waiting(self):
        return [call for call in self.calls if call.is_waiting]

    def run_for(self, tenant):
        """An open sequence counts once, whether or not a step of it runs."""
        if tenant not in self.max_running:
            return 0
        own = [call for call in self.calls if call.hints.tenant == tenant]
        sequences = {
            c.sequence for c in own if any(c.sequence in s.sequences for s in self.servers)
        }
        return len(sequences) + sum(not c.sequence and c in self.running for c in own)

    def _is_kept_back(self, call, free):
        """By its tenant's limit, or because the slots that it could have are the reserve."""
        if call.sequence and not call.starts:
            return False
        # A turn is kept for a call, or a sequence, that has missed a slot and still waits.
        tenants = (each.scheduler.quotas.tenants for each in self.dispatchers)
        quotas = (each.quotas.get(call.hints.tenant) for each in tenants)
        owed = {quota.owed for quota in quotas if quota is not None}
        waiting = {each.ticket.parent or each.ticket for each in self.waiting}
        kept = len(owed & waiting - {call.ticket.parent or call.ticket})
        if self.run_for(call.hints.tenant) + kept >= self.max_running.get(call.hints.tenant, inf):
            return True
        is_urgent = call.hints.priority == HIGH and not call.is_job
        slots = sum(CAPACITY - each.used for each in free if not each.is_drained)
        return not is_urgent and 0 < self.settings.get("reserve", 0) >= slots

    async def settle(self):
        """Alone, the promise must hold at once. A group first has to hear from its store."""
        give_up = monotonic() + PATIENCE
        while True:
            while self._quick_answers:
                self._answer(self._quick_answers.pop(0))
            for _ in range(2 if self.groups else 0):
                await asyncio.gather(*map(_round_trip, self.groups))
            assert not self.faults, self.faults
            if not (broken := self._broken_promises() or self._quick_answers or self._unsettled()):
                break
            # A limit that refusals have set is raised again by a timer.
            may_mend = self.groups or any(each.sheds for each in self.servers)
            assert may_mend and monotonic() < give_up, broken
            await asyncio.sleep(0.001)
        for dispatcher in self.dispatchers:
            assert not (found := list(violations(dispatcher.scheduler))), found
            if dispatcher.scheduler.placement and not self.groups:
                placement = dispatcher.scheduler.placement
                found = list(placement_invariants.violations(placement, self.clock()))
                assert not found, found
            ejected = {each.name for each in dispatcher.workers if each.is_ejected}
            assert ejected <= {each.name for each in self.servers if each.is_sick or each.is_hung}

    def _unsettled(self):
        """Whether the members of a group have yet to agree on who holds what."""
        for server in self.servers if self.groups else ():
            workers = [worker for _, worker in self.workers_for(server)]
            here = [worker.used_here(CALLS) for worker in workers]
            if any(worker.used[CALLS] != sum(here) for worker in workers):
                return [f"the members count {server.name} differently"]
            if not all(lease.confirmed for worker in workers for lease in worker.leases):
                return ["the store has not answered"]
        return []

    def _able(self, call):
        for server in self.servers:
            is_willing = server.is_up and not (server.is_sick or server.is_hung)
            is_willing &= server is not call.refused_by and not self._is_a_doubted_canary(server)
            is_willing &= call.is_follow_up or not server.is_drained
            is_willing &= (
                not (call.cookie and call.ticket.need.worker)
                or call.ticket.need.worker == server.name
            )
            if is_willing and call.only_on in (None, server):
                if call.sequence and not call.starts:
                    yield from [server] * (call.sequence in server.sequences)
                elif not call.model or self._serves(server, call.model):
                    yield server

    def _serves(self, server, model):
        """A model that is giving way finishes its calls, and takes no more."""
        workers = [worker for _, worker in self.workers_for(server)]
        is_closed = all(resource_of(model) not in each.capacity for each in workers)
        is_in_use = any(call.model == model for call in server.inside)
        is_in_use |= any(self.sequence_models[each] == model for each in server.sequences)
        is_giving_way = is_closed and is_in_use and "models_per_worker" in self.settings
        return model in server.models and not is_giving_way

    def _is_a_doubted_canary(self, server):
        """It has failed calls that had bad input, and waits for the others to try the next."""
        ended = [c for c in self.calls if c.server is server and c.result is not None]
        is_limited = any("canary" in w.limits.get(CALLS, {}) for _, w in self.workers_for(server))
        return is_limited and sum(call.is_bad for call in ended) >= 2

    def _is_reason_to_park(self, server):
        """Some call that waits for it does not fit, and none may pass that one."""
        calls = [c for c in self.waiting if c.ticket.need.awaits and server in self._able(c)]
        is_full = not all(server.would_hold(call, spare=4) for call in calls)
        return is_full or self.has_conversations

    def _broken_promises(self):
        broken, held = [], Counter()
        for call in () if self.is_learning else self.waiting:
            free = [
                s for s in self._able(call) if s.used < CAPACITY or call.sequence in s.sequences
            ]
            if self._is_kept_back(call, free):
                continue
            scheduler = call.destination.dispatcher.scheduler
            hold = scheduler.queue.held.get(call.ticket.parent or call.ticket)
            if hold is not None:
                held[scheduler, hold.target] += 1
                better = self.servers[int(hold.worker.name)]
                has_reason = call.hints.key or call.prompt or hold.wait == "faster_worker"
                is_open = better in free and better.would_hold(call, spare=4)
                is_open = is_open and not self._is_reason_to_park(better)
                free = [better] if is_open or not has_reason else []
            is_behind = call.ticket in scheduler.queue.aside and scheduler.queue.parked
            if call.ticket.need.awaits or is_behind:
                free = [server for server in free if not self._is_reason_to_park(server)]
            if free:
                broken.append(f"{call} waits while {free[0].name} could serve it")
        if max(held.values(), default=0) > 2 * len(self.servers) * CAPACITY * BATCH.most:
            broken.append("too many calls are held for one worker")
        return broken


async def _round_trip(group):
    """When the store answers a member, that has read all that the others had said before."""
    answered = asyncio.get_running_loop().create_future()
    group.enqueue(["give", "nothing"], answered.set_result)
    await asyncio.wait_for(answered, PATIENCE)
