"""Gather what was read into services, telling apart the workers that share a name."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, pairwise, takewhile
from math import inf
from pathlib import PurePath
from statistics import median

from snakeline.lab.analysis.formats import BENTOML, SNAKELINE
from snakeline.lab.analysis.reading import Lane, Place, Reading

Span = tuple[float, float]
HANDOVER = 0.01
"""snakeline gives a slot to the next request before it logs the last, so the two seem to meet."""
_ROTATION = re.compile(r"(?:\.gz|(?<=\.log)[-._][\d._T-]+(?:\.gz)?)$")


@dataclass
class Service:
    name: str
    format: str
    lanes: dict[str, Lane] = field(default_factory=dict)
    server_of: dict[str, str] = field(default_factory=dict)
    """By worker, where workers are numbered within a server."""
    silent: int = 0
    """Workers that are known of, and logged no request."""
    hidden: int = 0
    """Requests on lines that were folded away."""
    refused: int = 0
    vain_waits: list[float] = field(default_factory=list)
    waited_for: dict[str, int] = field(default_factory=dict)

    @cached_property
    def counts(self) -> dict[str, int]:
        return {name: len(lane.ends) for name, lane in self.lanes.items()}

    @cached_property
    def requests(self) -> int:
        return sum(self.counts.values())

    @cached_property
    def tick(self) -> float:
        return max(lane.tick for lane in self.lanes.values())

    @property
    def slack(self) -> float:
        """How much later than it seems a request may have begun, its duration being rounded too."""
        return self.tick + min(self.tick, 1e-4) + HANDOVER * (self.format == SNAKELINE)

    @cached_property
    def usual_duration(self) -> float:
        return median(chain.from_iterable(lane.durations for lane in self.lanes.values()))

    @property
    def is_coarse(self) -> bool:
        """Whether the clock's step is too long to put the requests side by side."""
        return self.tick > max(self.usual_duration / 10, 0.0011)

    @cached_property
    def active(self) -> dict[str, Span]:
        return {
            name: (min(lane.starts()), max(lane.ends) + self.tick)
            for name, lane in self.lanes.items()
        }

    @cached_property
    def span(self) -> Span:
        return _around(list(self.active.values()))

    def presence(self) -> dict[str, Span]:
        """When each worker was there: throughout, unless a long silence says that it came or went.

        A server's workers come and go together, so one that starves is not taken for absent.
        """
        groups = defaultdict(list)
        for name in self.lanes:
            groups[self.server_of.get(name), None if name in self.server_of else name].append(name)
        present: dict[str, Span] = {}
        for names in groups.values():
            first, last = _around([self.active[name] for name in names])
            requests = sum(self.counts[name] for name in names)
            gap = (last - first) / (requests - 1) if requests > 1 else inf
            patience = 3 + 10 * gap + 20 * self.usual_duration
            came = first if first - self.span[0] > patience else self.span[0]
            went = last if self.span[1] - last > patience else self.span[1]
            present |= dict.fromkeys(names, (came, went))
        return present


def gather(reading: Reading) -> list[Service]:
    places: dict[tuple[str, str], list[Place]] = defaultdict(list)
    for place in reading.lanes:
        places[place.service, place.format].append(place)
    namesakes, hidden = Counter(name for name, _ in places), Counter[str]()
    for name, count in reading.folded.values():
        hidden[name] += count
    services = []
    for (name, format), own in places.items():
        service = Service(f"{name} ({format})" if namesakes[name] > 1 else name, format)
        _fill(service, own, reading)
        if format == SNAKELINE:
            service.refused = reading.refused[name]
            service.vain_waits = reading.vain_waits.get(name, [])
            waits = reading.waited_for.most_common()
            service.waited_for = {reason: n for (pool, reason), n in waits if pool == name}
        service.hidden = hidden[name]
        if service.lanes:
            services.append(service)
    return sorted(services, key=lambda each: (-len(each.lanes), -each.requests, each.name))


def _fill(service: Service, places: list[Place], reading: Reading) -> None:
    servers = _servers([place for place in places if _is_numbered(place)], reading)
    is_shared = len(set(servers.values())) > 1
    lanes: dict[str, Lane] = defaultdict(Lane)
    indexes: dict[str, set[int]] = defaultdict(set)
    for place in places:
        server = servers.get(place)
        name = f"{server}/{place.worker}" if server and is_shared else place.worker
        lanes[name].absorb(reading.lanes.pop(place))
        if server is not None and place.format == BENTOML:
            service.server_of[name] = server
            indexes[server].add(int(place.worker))
        elif server is not None and is_shared:
            service.server_of[name] = server
    service.lanes = {name: lanes[name] for name in sorted(lanes, key=_natural) if lanes[name].ends}
    if indexes:  # They count from 1, so a gap is a worker too.
        service.silent = max(sum(map(max, indexes.values())) - len(service.lanes), 0)


def _is_numbered(place: Place) -> bool:
    if place.format == SNAKELINE:
        stem, _, index = place.worker.rpartition("-")
        return stem in ("worker", place.service) and index.isdigit()
    return place.format == BENTOML


def _servers(places: list[Place], reading: Reading) -> dict[Place, str]:
    """A prefix names a server. Files are one server if they follow each other, else one each."""
    prefixes: dict[str, Counter[str]] = defaultdict(Counter)
    for place in places:
        prefixes[place.path][place.origin] += len(reading.lanes[place].ends)
    origins = {place: _mended(place.origin, prefixes[place.path]) for place in places}
    spans: dict[str, list[Span]] = {}
    for place in places:
        if not origins[place]:
            ends = reading.lanes[place].ends
            spans.setdefault(place.path, []).extend([(min(ends), max(ends))] if ends else [])
    files = _files({path: _around(each) for path, each in spans.items() if each}, reading.notes)
    named = {origin for origin in origins.values() if origin}
    pods = Counter(origin.partition("/")[0] for origin in named)
    labels = {each: pod if pods[pod := each.partition("/")[0]] == 1 else each for each in named}
    # A file without requests, such as one of the start-up alone, adds nothing but indexes.
    spare = next(iter(files.values() or labels.values()), "")
    return {p: labels.get(origins[p]) or files.get(p.path, spare) for p in places}


def _mended(origin: str, counts: Counter[str]) -> str:
    """The prefix that a line had before the head of its file was cut off."""
    if counts[origin] > 1 or len(counts) == 1:
        return origin
    fuller = [each for each, _ in counts.most_common() if each != origin and each.endswith(origin)]
    return fuller[0] if fuller else origin


def _files(spans: dict[str, Span], notes: list[str]) -> dict[str, str]:
    if _in_turn(list(spans.values())):
        if len({_ROTATION.sub("", path) for path in spans}) > 1:
            notes.append("files that follow each other in time are taken for one server's")
        return dict.fromkeys(spans, _ROTATION.sub("", min(spans, default="")))
    families = defaultdict(list)
    for path in spans:
        families[_ROTATION.sub("", path)].append(path)
    names = {
        path: stem if _in_turn([spans[each] for each in paths]) else path
        for stem, paths in families.items()
        for path in paths
    }
    folders = zip(*(PurePath(name).parts[:-1] for name in names.values()), strict=False)
    shared = sum(1 for _ in takewhile(lambda each: len(set(each)) == 1, folders))
    return {path: "/".join(PurePath(name).parts[shared:]) for path, name in names.items()}


def _in_turn(spans: list[Span]) -> bool:
    return all(a[1] <= b[0] and a != b for a, b in pairwise(sorted(spans)))


def _around(spans: list[Span]) -> Span:
    return min(first for first, _ in spans), max(last for _, last in spans)


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
