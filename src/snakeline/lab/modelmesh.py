"""ModelMesh's rules for placing a load, as of its last commit, for models of equal size.

The instance that gets a miss decides, from records that the others published some time ago, and
reserves nothing. Left out are its second copies and proactive loads, which need free room, and its
churn guard, which would refuse loads and so leave nothing to compare.
"""

from collections import Counter, deque
from itertools import islice
from math import inf
from typing import NamedTuple

from snakeline.lab.balancers import Random
from snakeline.lab.early import Server
from snakeline.lab.outcome import Fleet

PUBLISH_EVERY = 40.0
LEAST_GAP = 2.0
LONGEST_SILENCE = 160.0
RPM_FOR_A_COPY = 2000
RPM_WINDOW = 390.0


class Record(NamedTuple):
    time: float
    models: int
    free: int
    oldest_use: float
    loads: int
    rpm: float

    @property
    def order(self) -> tuple[float, ...]:
        if self.free:
            return (0, self.models, -self.free, self.oldest_use, self.loads, self.rpm)
        return (1, self.oldest_use, self.models, 0, self.loads, self.rpm)


class ModelMesh(Random):
    """As written: walking the sorted list, a decider tests its own record for each peer's."""

    reads_peers = False

    def __init__(self, servers: list[Server], fleet: Fleet, seed: int) -> None:
        super().__init__(servers, fleet, seed)
        self._requests: list[deque[float]] = [deque() for _ in servers]
        self._records = [self._record(server, -inf) for server in servers]
        self._due = [self.chance.uniform(0, PUBLISH_EVERY) for _ in servers]
        self._minute = 0
        self._this_minute: Counter[str] = Counter()

    def choose(self, now: float) -> Server:
        chosen = self.choose_for_copy([], now)
        assert chosen is not None
        return chosen

    def choose_for_copy(self, holders: list[Server], now: float) -> Server | None:
        self._publish_those_due(now)
        decider = self.chance.choice(self.servers)
        own = self._record(decider, now)._replace(rpm=0)
        seen = [(own if s is decider else self._records[s.number], s) for s in self.servers]
        ranked = sorted((each for each in seen if each[1] not in holders), key=lambda e: e[0].order)
        if not ranked:
            return None
        best, shortlist = ranked[0][0], ranked[:1]
        for record, server in ranked[1:]:
            tested = record if self.reads_peers else best if server is decider else own
            if _ends_the_walk(best, tested, record.models, now):
                break
            shortlist.append((tested, server))
        if any(server is decider for _, server in shortlist):
            return decider
        most = 1.5 * max(100, min(record.rpm for record, _ in shortlist))
        return self.chance.choice([server for record, server in shortlist if record.rpm <= most])

    def note_request(self, server: Server, model: str, copies: int, now: float) -> bool:
        self._requests[server.number].append(now)
        if int(now / 60) != self._minute:
            self._minute, self._this_minute = int(now / 60), Counter()
        self._this_minute[model] += 1
        is_hot = self._this_minute[model] >= RPM_FOR_A_COPY * copies
        return is_hot and copies < max(len(self.servers) // 3, 2)

    def note_load(self, server: Server, now: float) -> None:
        self._publish(server, now, LEAST_GAP)

    def _publish_those_due(self, now: float) -> None:
        for server in self.servers:
            if (late := now - self._due[server.number]) >= 0:
                due = now - late % PUBLISH_EVERY
                self._publish(server, due, PUBLISH_EVERY - 1)
                self._due[server.number] = due + PUBLISH_EVERY

    def _publish(self, server: Server, now: float, least_gap: float) -> None:
        """An attempt that comes too soon is dropped, not put off."""
        old = self._records[server.number]
        if now - old.time >= least_gap and _is_news(old, new := self._record(server, now)):
            self._records[server.number] = new

    def _record(self, server: Server, now: float) -> Record:
        room, requests = self.fleet.models_per_worker, self._requests[server.number]
        while requests and requests[0] < now - RPM_WINDOW:
            requests.popleft()
        # ModelMesh counts a load, and evicts for it, as soon as that is queued.
        count = len(server.loaded) + len(server.awaited)
        oldest = next(islice(server.loaded.values(), max(count - room, 0), None), now)
        rpm = len(requests) * 60 / RPM_WINDOW
        return Record(now, min(count, room), max(room - count, 0), oldest, len(server.awaited), rpm)


class MendedModelMesh(ModelMesh):
    """As it was meant: the walk tests each peer's record."""

    reads_peers = True


def _ends_the_walk(best: Record, tested: Record, models: int, now: float) -> bool:
    if not best.free:
        newer = tested.oldest_use - best.oldest_use
        return newer > 45 and newer > (now - best.oldest_use) / 10
    crowded = models >= 10 and models > 1.25 * best.models
    return not tested.free or tested.free < best.free / 4 or crowded


def _is_news(old: Record, new: Record) -> bool:
    return (
        new.time - old.time > LONGEST_SILENCE
        or bool(old.free) != bool(new.free)
        or abs(new.oldest_use - old.oldest_use) >= min(20, (new.time - old.oldest_use) / 16)
        or abs(new.models - old.models) >= min(10, 0.15 * old.models)
        or abs(new.rpm - old.rpm) > min(100, 0.1 * old.rpm)
        or abs(new.loads - old.loads) >= 3
        or min(new.loads, 2) != min(old.loads, 2)
    )
