"""Run a balancer that binds early: each request gets its worker on arrival, and queues there.

With models, a request goes to a worker that has or is loading its model. On a miss the balancer
chooses one, which loads in order of arrival and evicts what it has used least recently.
"""

import random
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from heapq import heappop, heappush
from itertools import count
from math import inf

from snakeline.lab.outcome import Fleet, Outcome
from snakeline.lab.workload import Workload


class Server:
    def __init__(self, number: int) -> None:
        self.number = number
        self.connections = 0  # Requests that wait or run here.
        self.running = 0
        self.queue: deque[int] = deque()
        self.loaded: OrderedDict[str, float] = OrderedDict()  # Last uses, the oldest first.
        self.in_use: dict[str, int] = {}
        self.awaited: dict[str, list[int]] = {}  # Models to come, and the requests for each.
        self.load_queue: deque[str] = deque()
        self.loading = 0


class Balancer(ABC):
    """A balancer here sees the servers as they are now, which flatters any real one."""

    def __init__(self, servers: list[Server], fleet: Fleet, seed: int) -> None:
        self.servers = servers
        self.fleet = fleet
        self.chance = random.Random(f"choices {seed}")

    @abstractmethod
    def choose(self, now: float) -> Server: ...

    def note_request(self, server: Server, model: str, copies: int, now: float) -> bool:
        """Return whether the model should gain a copy."""
        return False

    def choose_for_copy(self, holders: list[Server], now: float) -> Server | None:
        return None

    def spill(self, waited: float) -> Server | None:
        """A free server that is to load a further copy, and serve this request with it.

        `waited` is how long the shortest queue at the model's copies has stood.
        """
        return None

    def note_load(self, server: Server, now: float) -> None:
        """Called when the server is given a model to load."""
        return


class EarlyRun:
    def __init__(self, workload: Workload, fleet: Fleet, kind: type[Balancer], seed: int) -> None:
        self._workload = workload
        self._fleet = fleet
        self._balancer = kind([Server(number) for number in range(fleet.workers)], fleet, seed)
        self._holders: dict[str, list[Server]] = {}
        self._endings: list[tuple[float, int, Server, int | str]] = []  # A request's, or a load's.
        self._order = count()
        self._outcome = Outcome([0.0] * len(workload), [0] * fleet.workers)

    def run(self) -> Outcome:
        for request, now in enumerate(self._workload.arrivals):
            self._pass_time(now)
            self._arrive(request, now)
        self._pass_time(inf)
        return self._outcome

    def _pass_time(self, until: float) -> None:
        endings, models = self._endings, self._workload.models
        while endings and endings[0][0] <= until:
            now, _, server, what = heappop(endings)
            if isinstance(what, str):
                server.loading -= 1
                server.loaded[what] = now
                server.queue.extend(server.awaited.pop(what))
            else:
                server.running -= 1
                server.connections -= 1
                if models:
                    server.in_use[models[what]] -= 1
            self._work(server, now)

    def _arrive(self, request: int, now: float) -> None:
        if self._workload.models:
            server = self._route(request, self._workload.models[request], now)
        else:
            server = self._balancer.choose(now)
            server.queue.append(request)
        server.connections += 1
        self._outcome.served[server.number] += 1
        self._work(server, now)

    def _route(self, request: int, model: str, now: float) -> Server:
        holders = self._holders.setdefault(model, [])
        if not holders:
            self._order_load(self._balancer.choose(now), model, now)
        arrivals = self._workload.arrivals
        waited = min(now - arrivals[each.queue[0]] if each.queue else 0.0 for each in holders)
        if server := self._balancer.spill(waited):
            self._order_load(server, model, now)
        else:
            server = min(holders, key=lambda each: (model not in each.loaded, each.connections))
        server.in_use[model] += 1
        if model in server.loaded:
            self._outcome.hits += 1
            server.loaded[model] = now
            server.loaded.move_to_end(model)
            server.queue.append(request)
        else:
            server.awaited[model].append(request)
        wants_copy = self._balancer.note_request(server, model, len(holders), now)
        if wants_copy and (other := self._balancer.choose_for_copy(holders, now)):
            self._order_load(other, model, now)
            self._work(other, now)
        return server

    def _order_load(self, server: Server, model: str, now: float) -> None:
        self._holders[model].append(server)
        server.awaited[model], server.in_use[model] = [], 0
        server.load_queue.append(model)
        self._outcome.loads[server.number, int(now)] += 1
        self._balancer.note_load(server, now)

    def _work(self, server: Server, now: float) -> None:
        fleet, workload = self._fleet, self._workload
        while server.queue and server.running < fleet.slots:
            request = server.queue.popleft()
            server.running += 1
            self._outcome.waits[request] = now - workload.arrivals[request]
            self._end_at(now + workload.works[request], server, request)
        while server.load_queue and server.loading < fleet.loads_per_worker:
            if len(server.loaded) + server.loading >= fleet.models_per_worker:
                victim = next((name for name in server.loaded if not server.in_use[name]), None)
                if victim is None:
                    return
                del server.loaded[victim], server.in_use[victim]
                self._holders[victim].remove(server)
            server.loading += 1
            self._end_at(now + fleet.load_time, server, server.load_queue.popleft())

    def _end_at(self, when: float, server: Server, what: int | str) -> None:
        heappush(self._endings, (when, next(self._order), server, what))
