"""Choose the faults of each round. Its lanes run side by side, and a lane's faults in turn."""

import random
from typing import NamedTuple

from tests.chaos import rules

# A dispatcher's link is that to the store, and a worker's is that from all the dispatchers.
OUTAGES = ("kill", "pause", "cut", "stall")
SICKNESSES = ("429", "500", "404", "hang", "poison")
WAYS = {
    "dispatcher": (*OUTAGES, "stop"),
    "store": ("kill", "pause"),
    "calls": (*OUTAGES, *SICKNESSES),
    "models": (*OUTAGES, *SICKNESSES),
    "chats": (*OUTAGES, *SICKNESSES, "503", "error event"),
    "pulled": ("kill", "pause"),
}  # The slow worker has none, since what is asked of it is that its slots outlast their dispatcher.
CHANCE_FOR_GROUP = 0.6  # That a round has a fault of a dispatcher, and likewise of the store.
CHANCE_FOR_POOL = 0.8
LENGTHS = (0.1, 0.5, 1.0, 2.0, 4.0, 6.0)  # On either side of each of the group's time limits.
SICK_LENGTHS = (0.5, 1.0, 2.0, 4.0)
HANG_LENGTHS = (1.0, 6.5)  # On either side of the shortest wait before a hang is judged.
LONGEST_DELAY = 1.5
LONGEST_GAP = 0.5
LONGEST_LANE = 8.0


class Fault(NamedTuple):
    target: str
    way: str
    after: float
    seconds: float
    is_awaited: bool = False
    """It goes on after that, until calls have been answered in spite of it."""


# These two are enough to show every planted fault.
BARE_SICKNESS = [[Fault("calls-0", "500", 0, 0, is_awaited=True)]]
BARE_OUTAGE = [[Fault("store", "kill", 0, 0, is_awaited=True)]]


def rounds(count, seed):
    chance = random.Random(seed)
    while count > 0:
        lanes = []
        for part in chance.sample(sorted(WAYS), len(WAYS)):
            is_pool = part in rules.WORKERS
            if chance.random() < (CHANCE_FOR_POOL if is_pool else CHANCE_FOR_GROUP) and count:
                lanes.append([*_lane(part, chance)][: count if is_pool else 1])
                count -= len(lanes[-1])
        if lanes:
            yield lanes


def _lane(part, chance):
    """No process has two faults in a round, so the checker can tell what each one did."""
    count = rules.WORKERS.get(part, rules.DISPATCHERS)
    targets = ["store"] if part == "store" else [f"{part}-{number}" for number in range(count)]
    taken = 0
    for target in chance.sample(targets, len(targets)):
        way = chance.choice(WAYS[part])
        lengths = SICK_LENGTHS if way in (*rules.FAST_FAILURES, "poison") else LENGTHS
        seconds = chance.choice(HANG_LENGTHS if way == "hang" else lengths)
        after = chance.uniform(0, LONGEST_GAP if taken else LONGEST_DELAY)
        if taken + after + seconds <= LONGEST_LANE:
            taken += after + seconds
            is_awaited = part == "store" and seconds == max(LENGTHS)
            yield Fault(part if way == "poison" else target, way, after, seconds, is_awaited)
