"""Rounds of faults under load. In each, a dispatcher, a worker and the store may fail together."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

from tests.chaos import rules
from tests.chaos.clients import Clients
from tests.chaos.records import Record
from tests.chaos.stage import Stage

DISPATCHERS = [f"dispatcher-{number}" for number in range(rules.DISPATCHERS)]
WORKERS = [f"{pool}-{number}" for pool, count in rules.WORKERS.items() for number in range(count)]
WORKERS.remove("slow-0")  # What is asked of it is that its slots outlast their dispatcher.
# A dispatcher's link is that to the store, and a worker's is that from all the dispatchers.
WAYS = {
    "dispatcher": (DISPATCHERS, ("kill", "stop", "pause", "cut", "stall")),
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


def rounds(count, seed):
    chance = random.Random(seed)
    while count > 0:
        faults = []
        for part in chance.sample(sorted(WAYS), min(chance.choice((1, 1, 2, 2, 3)), count)):
            targets, ways = WAYS[part]
            target = chance.choice(targets)
            way = chance.choice(ways[:2] if target.startswith("pulled") else ways)
            faults.append(Fault(target, way, chance.uniform(0, 1.5), chance.choice(LENGTHS)))
        count -= len(faults)
        yield faults


def run(directory, count, seed, plants=(), tell=lambda _: None):
    with Stage() as stage, closing(Record(directory, "faults")) as record:
        stage.set_up(directory, plants)
        stage.until_whole()
        with closing(Clients(directory, stage.ports, seed, slow_work=count > 0)) as clients:
            time.sleep(CALM + (rules.SLOW_WORK if count else CALM))  # Until its length is known.
            for faults in rounds(count, seed):
                tell(", ".join(f"{f.way} {f.target} for {f.seconds}s" for f in faults))
                with ThreadPoolExecutor() as threads:
                    ended = list(threads.map(lambda fault: _inflict(stage, fault), faults))
                stage.until_whole()
                record.write("round", faults=ended)
                time.sleep(CALM)
            clients.stop()
            clients.ask_after_jobs()
            if count:
                time.sleep(5)  # As long as a lost dispatcher's slots may be held.
            for at in range(rules.DISPATCHERS):
                clients.fill_every_slot(at)
            clients.fill_every_slow_slot()


def _inflict(stage, fault):
    process, links = stage.processes[fault.target], stage.links.get(fault.target)
    if (fault.target, fault.way) == ("store", "kill") and fault.after > 0.75:
        process.ask("BGREWRITEAOF")  # It then comes back with an old count, and else with none.
    time.sleep(fault.after)
    began = time.monotonic()
    for part in links if fault.way in ("cut", "stall") else [process]:
        getattr(part, fault.way)()
    time.sleep(fault.seconds)
    if fault.way in ("cut", "stall"):
        for link in links:
            link.mend()
    elif fault.way == "pause":
        process.resume()
    else:
        process.start()
    return {"target": fault.target, "way": fault.way, "began": began, "ended": time.monotonic()}
