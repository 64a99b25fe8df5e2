"""Made-up endpoints on virtual time, which answer a probe's plan with the records it would get."""

import heapq
import itertools
import random
from dataclasses import dataclass

from snakeline.lab.probe.plan import gap, plan
from snakeline.lab.probe.records import Call, Records, Round


@dataclass
class Endpoint:
    kind: str
    """One of: queue, turns, random (by request); dealt, shared (by connection)."""
    workers: int = 4
    slots: int = 1
    work: float = 0.2
    spread: float = 0.03
    network: float = 0.001
    stalls: float = 0.0
    """The chance that a call is held up for most of a call's length."""
    named: bool = False
    closes: bool = False

    def probed(self, seed, concurrency=8):
        self._random = random.Random(seed)
        self._free = [[0.0] * self.slots for _ in range(self.workers)]
        self._turn = itertools.count()
        # On a shared socket, some workers are much keener to accept than others.
        self._weights = [self._random.uniform(1, 4) for _ in self._free]
        records, connections, now = Records(concurrency), {}, 0.0
        for step in plan(concurrency):
            connections = connections if step.leaves_open else {}
            record, unsent = Round(step), step.calls - len(step.clients)
            apart = gap(self.work + self.network, len(step.clients))
            due = [(now + place * apart, client, True) for place, client in enumerate(step.clients)]
            while due:
                now, client, is_first = heapq.heappop(due)
                if is_first or (unsent := unsent - 1) >= 0:
                    record.calls.append(self._call(client, now, connections))
                    heapq.heappush(due, (record.calls[-1].ended, client, False))
                    if self.closes or not step.keep_alive:
                        del connections[client]
            connections = connections if step.leaves_open else {}
            record.calls.sort(key=lambda call: call.ended)
            records.rounds.append(record)
        records.sent, records.elapsed = len(records.calls), now
        return records

    def _call(self, client, now, connections):
        if connected := client not in connections:
            connections[client] = self._choose() if self.kind in ("dealt", "shared") else None
        worker = self._choose() if connections[client] is None else connections[client]
        slots = self._free[worker]
        ended = max(now, heapq.heappop(slots))
        ended += self.work * self._random.lognormvariate(0, self.spread)
        ended += 0.8 * self.work * (self._random.random() < self.stalls)
        heapq.heappush(slots, ended)
        name = f"worker-{worker}" if self.named else None
        return Call(client, now, ended + self.network, connected, name)

    def _choose(self):
        workers = range(self.workers)
        if self.kind == "queue":
            return min(workers, key=lambda worker: self._free[worker][0])
        if self.kind in ("turns", "dealt"):
            return next(self._turn) % self.workers
        return self._random.choices(workers, self._weights if self.kind == "shared" else None)[0]
