"""Rounds of faults under load. In each, a dispatcher, a worker and the store may fail together."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import NamedTuple

from tests.chaos import rules
from tests.chaos.clients import Clients
from tests.chaos.records import Record
from tests.chaos.stage import Stage

WORKERS = [f"{pool}-{number}" for pool, count in rules.WORKERS.items() for number in range(count)]
WORKERS.remove("slow-0")  # What is asked of it is that its slots outlast their dispatcher.
# A dispatcher's link is that to the store, and a worker's is that from all the dispatchers.
WAYS = {
    "dispatcher": (rules.DISPATCHER_NAMES, ("kill", "stop", "pause", "cut", "stall")),
    "worker": (WORKERS, ("kill", "pause", "cut", "stall")),
    "store": (["store"], ("kill", "pause")),
}
LENGTHS = (0.1, 0.5, 1.0, 2.0, 4.0, 6.0)  # On either side of each of the group's time limits.
CALM = 1.0


class Fault(NamedTuple):
    target: str
    way: str
    after: float
    seconds: float
    is_awaited: bool = False
    """The store stays away after that, until the dispatchers have been seen to serve without it."""


BARE_OUTAGE = [Fault("store", "kill", 0, 0, is_awaited=True)]


def rounds(count, seed):
    chance = random.Random(seed)
    while count > 0:
        faults = []
        for part in chance.sample(sorted(WAYS), min(chance.choice((1, 1, 2, 2, 3)), count)):
            targets, ways = WAYS[part]
            target = chance.choice(targets)
            way = chance.choice(ways[:2] if target.startswith("pulled") else ways)
            after, seconds = chance.uniform(0, 1.5), chance.choice(LENGTHS)
            is_awaited = part == "store" and seconds == max(LENGTHS)
            faults.append(Fault(target, way, after, seconds, is_awaited))
        count -= len(faults)
        yield faults


def run(directory, count, seed, plants=(), tell=lambda _: None, patience=rules.PATIENCE):
    """With a count of zero there are no slow calls, and the store is away once, briefly."""
    with Stage() as stage, closing(Record(directory, "faults")) as record:
        stage.set_up(directory, plants)
        stage.until_whole()
        with closing(Clients(directory, stage.ports, seed, count > 0, patience)) as clients:
            # A lost dispatcher's slots are held for as long as such work has been seen to take.
            clients.until_served(http=30, slow=int(count > 0))
            for faults in rounds(count, seed) if count else [BARE_OUTAGE]:
                time.sleep(CALM)
                tell(", ".join(f"{f.way} {f.target} for {f.seconds}s" for f in faults))
                targets = {fault.target for fault in faults}
                spared = [
                    at for at, name in enumerate(rules.DISPATCHER_NAMES) if name not in targets
                ]
                with ThreadPoolExecutor() as threads:
                    ended = list(threads.map(partial(_inflict, stage, clients, spared), faults))
                stage.until_whole()
                record.write("round", faults=ended)
            clients.stop()
            clients.ask_after_jobs()
            for at in range(rules.DISPATCHERS):
                clients.fill_every_slot("http", at, f"fill{at}", rules.QUICK_SLOTS)
                clients.call_for_everything(at)
            clients.fill_every_slot("slow", 0, "fillslow", rules.SLOTS)


def _inflict(stage, clients, spared, fault):
    process, links = stage.processes[fault.target], stage.links.get(fault.target)
    if (fault.target, fault.way) == ("store", "kill") and fault.after > 0.75:
        process.ask("BGREWRITEAOF")  # It then comes back with an old count, and else with none.
    time.sleep(fault.after)
    began = time.monotonic()
    for part in links if fault.way in ("cut", "stall") else [process]:
        getattr(part, fault.way)()
    time.sleep(fault.seconds)
    if fault.is_awaited:
        clients.call_while_alone(spared)
    ended = time.monotonic()
    if fault.way in ("cut", "stall"):
        for link in links:
            link.mend()
    elif fault.way == "pause":
        process.resume()
    else:
        process.start()
    return fault._asdict() | {"began": began, "ended": ended}
