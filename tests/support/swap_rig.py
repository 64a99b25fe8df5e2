"""Run placement over whole servers on virtual time, and check the cards by the servers' own use."""

from collections import Counter
from dataclasses import dataclass, replace
from heapq import heappop, heappush
from itertools import count
from math import inf

from snakeline.core.blocks import DOWN
from snakeline.core.build import FullScheduler
from snakeline.core.commands import Refuse, Settle, Start
from snakeline.core.model import need_of
from snakeline.core.need import CALLS, UNLIMITED, Hints, Need
from snakeline.core.placement.demand import ServerDemand
from snakeline.core.placement.records import ASLEEP, READY, Load, Servers
from snakeline.core.placement.rules import Rules
from snakeline.core.reasons import BROKE, OK
from snakeline.core.state import Ticket, Worker
from tests.support.rig import PATIENT

TIME_TO_STOP = 0.1


@dataclass(frozen=True)
class Spec:
    size: int
    """On each of its cards."""
    start: float = 1.0
    span: int = 1
    slots: int = 1
    copies: int = 1
    asleep: int | None = None


@dataclass(eq=False)
class Call:
    arrival: float
    model: str
    work: float
    is_a_line: bool = False
    tenant: str = ""
    started: float = inf
    refused: bool = False

    @property
    def wait(self):
        return self.started - self.arrival


class SwapRig:
    def __init__(self, cards, specs, rules=None, fails=lambda: False):
        """`cards` are their sizes. `fails` says whether a start does."""
        self.specs, self.fails = specs, fails
        self.now, self.starts = 0.0, Counter()
        self.held = {}  # By worker: its cards, and what it really uses on each.
        self._events, self._order = [], count()
        self.host = FullScheduler(PATIENT, rules or Rules())
        self.placement = self.host.placement
        self.placement.add_names(specs)
        self.cards = [self._add_card(number, size) for number, size in enumerate(cards)]
        self.pools = {name: self._add_pool(name, spec) for name, spec in specs.items()}
        self.settle(self.host)

    def _add_card(self, number, size):
        self.host.add_worker(worker := Worker(f"GPU {number}", {CALLS: 1}), 0.0)
        self.host.set_block(worker, DOWN, False, 0.0)
        card = self.placement.inventory.of[worker]
        card.capacity, card.is_a_card = size, True
        return card

    def _add_pool(self, name, spec):
        pool, model = (
            FullScheduler(replace(PATIENT, starts_on_demand=True)),
            self.placement.model(name),
        )
        model.control, model.size, model.servers = (
            pool,
            spec.size,
            Servers(self.placement.models.values()),
        )
        model.servers.cards, model.servers.span = self.cards, spec.span
        model.servers.size_asleep = spec.asleep
        pool.add_plugins(ServerDemand(model, self.placement))
        for number in range(spec.copies):
            model.servers.workers.append(Worker(f"{name}-{number}", {CALLS: spec.slots}))
            pool.add_worker(model.servers.workers[-1], 0.0)
        return pool

    def at(self, when, action, *arguments):
        heappush(self._events, (when, next(self._order), action, arguments))

    def run(self, calls):
        for call in calls:
            self.at(call.arrival, self._arrive, call)
        while self._events or any(call.started == inf and not call.refused for call in calls):
            scheduler = min([self.host, *self.pools.values()], key=lambda s: s.timers.next_due)
            due = scheduler.timers.next_due
            if self._events and self._events[0][0] <= due:
                self.now, _, action, arguments = heappop(self._events)
                action(*arguments)
            else:
                assert due < inf, "requests wait for ever"
                self.now = max(due, self.now)
                scheduler.tick(self.now)
                self.settle(scheduler)
        return calls

    def crash(self, name):
        model, pool = self.placement.models[name], self.pools[name]
        for copy in [each for each in model.copies.values() if each.state in (READY, ASLEEP)]:
            pool.set_block(copy.worker, DOWN, True, self.now)
            for lease in list(copy.worker.leases):
                pool.finish(lease, BROKE, self.now)
            del self.held[copy.worker]
            self.placement.lose(copy, "", self.now)
        self.settle(pool)
        self.settle(self.host)

    def settle(self, scheduler):
        scheduler.settle(self.now)
        while scheduler.commands:
            match scheduler.commands.popleft():
                case Settle(control=other):
                    self.settle(other)
                case Refuse(ticket=ticket):
                    ticket.owner.refused = True
                case Start(lease=lease) if isinstance(load := lease.ticket, Load):
                    assert not any(each.worker.leases for each in load.victims), "work is cut"
                    self.at(self.now + TIME_TO_STOP * bool(load.victims), self._evict, load)
                case Start(lease=lease):
                    call = lease.ticket.owner
                    assert self.held[lease.worker][1] == self.specs[call.model].size
                    call.started = self.now
                    self.at(self.now + call.work, self._finish, scheduler, lease)

    def _arrive(self, call):
        pool = self.pools[call.model]
        need = need_of(call.model, Need(background=call.is_a_line), is_placed=True)
        ticket = Ticket(call, need, hints=Hints(tenant=call.tenant))
        ticket.is_spare = call.is_a_line
        pool.submit(ticket, self.now)
        self.settle(pool)

    def _finish(self, pool, lease):
        pool.finish(lease, OK, self.now)
        self.settle(pool)

    def _evict(self, load):
        for victim in load.victims:
            victim.model.control.set_block(victim.worker, DOWN, True, self.now)
            del self.held[victim.worker]
            if victim in load.sleepers:
                self._hold(victim, load.sleepers[victim])
        self.placement.unloaded(load, self.now, load.sleepers)
        if (copy := load.copy) is not None:
            spec, wakes = self.specs[copy.model.name], copy.worker in self.held
            assert not wakes or self.held[copy.worker][0] == copy.devices
            self._hold(copy, spec.size)
            self.starts[copy.model.name] += not wakes
            self.at(self.now + spec.start / (10 if wakes else 1), self._come_up, load)
        self.settle(self.host)

    def _come_up(self, load):
        copy = load.copy
        if self.fails():
            del self.held[copy.worker]
            self.placement.load_failed(load, "it exited", self.now)
        else:
            copy.model.control.set_block(copy.worker, DOWN, False, self.now)
            self.settle(copy.model.control)
            self.placement.loaded(load, UNLIMITED, self.now)
        self.settle(self.host)

    def _hold(self, copy, size):
        self.held[copy.worker] = copy.devices, size
        for card in copy.devices:
            used = sum(size for cards, size in self.held.values() if card in cards)
            assert used <= card.capacity, f"{card.worker.name} is overbooked"
