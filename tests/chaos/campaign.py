"""Rounds of faults under load, in which a dispatcher, the store and workers may fail together."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain

from tests.chaos import plan, rules
from tests.chaos.clients import Clients
from tests.chaos.records import Record
from tests.chaos.stage import Stage

CALM = 0.5


def run(directory, count, seed, plants=(), tell=lambda _: None, patience=rules.PATIENCE):
    """With a count of zero there are no slow calls, and only two brief faults."""
    with Stage() as stage, closing(Record(directory, "faults")) as record:
        stage.set_up(directory, plants)
        stage.until_whole()
        with closing(Clients(directory, stage.ports, patience)) as clients:
            if not count:  # With no other calls, a sick worker's share does not depend on timing.
                _play(plan.BARE_SICKNESS, stage, clients, record)
            clients.start(seed, has_slow_work=count > 0)
            # A lost dispatcher's slots are held for as long as such work has been seen to take.
            clients.until_served(http=30, slow=int(count > 0))
            for lanes in plan.rounds(count, seed) if count else [plan.BARE_OUTAGE]:
                time.sleep(CALM)
                tell(", ".join(f"{f.way} {f.target} for {f.seconds}s" for f in chain(*lanes)))
                _play(lanes, stage, clients, record)
            clients.stop_slow_work()  # It ends while the workers are let back.
            stage.until_healed()  # Trials need calls.
            clients.stop()
            clients.ask_after_jobs()
            for at in range(rules.DISPATCHERS):
                for kind, slots in rules.QUICK_SLOTS.items():
                    clients.fill_every_slot(kind, at, f"fill{kind}{at}", slots)
                clients.call_for_everything(at)
            clients.fill_every_slot("slow", 0, "fillslow", rules.SLOTS)


def _play(lanes, stage, clients, record):
    targets = {fault.target for fault in chain(*lanes)}
    spared = [at for at, name in enumerate(rules.DISPATCHER_NAMES) if name not in targets]
    inflict = partial(_inflict, stage, clients, spared)
    with ThreadPoolExecutor(len(lanes)) as threads:
        ended = [*chain(*threads.map(lambda lane: [*map(inflict, lane)], lanes))]
    stage.until_whole()
    record.write("round", faults=ended)


def _inflict(stage, clients, spared, fault):
    if (fault.target, fault.way) == ("store", "kill") and fault.after > 0.75:
        # It then comes back with an old count, and else with none.
        stage.processes["store"].ask("BGREWRITEAOF")
    time.sleep(fault.after)
    began = time.monotonic()
    if fault.way == "poison":
        clients.send_poison(fault.target, fault.seconds)
        return fault._asdict() | {"began": began, "ended": time.monotonic()}
    with stage.suffering(fault.target, fault.way):
        time.sleep(fault.seconds)
        if fault.is_awaited and fault.target == "store":
            clients.call_while_alone(spared)
        elif fault.is_awaited:
            clients.call_in_turn(spared[0])
        ended = time.monotonic()
    return fault._asdict() | {"began": began, "ended": ended}
