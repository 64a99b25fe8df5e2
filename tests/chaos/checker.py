"""Judge a campaign by the records of its workers and clients, and by nothing of snakeline's."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.chaos import records, rules
from tests.chaos.windows import SILENCE, kind_of, windows

TIME_TO_NOTICE = 1.0  # A caller's own connection may come back this much after the dispatcher.


class Verdict(NamedTuple):
    violations: list
    counts: Counter


def check(directory):
    work, told = records.read(directory, "worker-*"), records.read(directory, "clients")
    rounds = records.read(directory, "faults")
    counts = Counter(f"faults: {f['way']} {kind_of(f)}" for each in rounds for f in each["faults"])
    counts.update(f"{e['event']} {e.get('kind', 'job')}" for e in told if e["event"] != "report")
    found = {
        "caps": _caps(work, [window for each in rounds for window in windows(each)], counts),
        "once": _once(work, rounds),
        "jobs": _jobs(work, told),
        "failures": _failures(told, rounds),
        "slots": _slots(work),
        "progress": [*_progress(told), *_progress_without_the_store(told, rounds)],
        "tracebacks": _tracebacks(directory),
    }
    return Verdict([(name, words) for name, each in found.items() for words in each], counts)


def _caps(work, open_windows, counts):
    running = Counter()
    for event in work:
        key = event["worker"], event["pid"], event["resource"]
        running[key] += 1 if event["event"] == "start" else -1
        if event["event"] != "start":
            continue
        amounts = {event["resource"]: (running[key], rules.CAPS[event["resource"]])}
        if "holds" in event:
            amounts["holds"] = event["holds"], rules.MODELS_PER_WORKER
        for what, (amount, cap) in amounts.items():
            counts[f"starts that reached the cap on {what}"] += amount == cap
            if amount > cap:
                now = [w for w in open_windows if w.began <= event["at"] <= w.ended]
                now = [w for w in now if event["worker"].startswith(w.worker) and what in w.extra]
                if amount <= cap + sum(window.extra[what] for window in now):
                    counts[f"starts past a cap, in the window: {now[0].name}"] += 1
                else:
                    yield f"{event['worker']} had {amount} of {cap} {what} at {event['at']:.3f}"


def _once(work, rounds):
    """A job may run again, if a fault came between its start and the next."""
    latest = {}
    for event in (e for e in work if (e["event"], e["resource"]) == ("start", "calls")):
        id_, at = event["id"], event["at"]
        if id_ in latest and not (
            id_.startswith("job")
            and any(
                fault["began"] <= at and latest[id_] <= each["at"] + TIME_TO_NOTICE
                for each in rounds
                for fault in each["faults"]
            )
        ):
            yield f"{id_} ran again at {at:.3f}"
        latest[id_] = at


def _jobs(work, told):
    done = {event["id"] for event in work if event["event"] == "end"}
    reports = {event["id"]: event for event in told if event["event"] == "report"}
    for id_ in (event["id"] for event in told if event["event"] == "acknowledged"):
        status, output = reports[id_]["status"], reports[id_]["output"]
        if (status, output) != ("COMPLETED", {"id": id_}) or id_ not in done:
            yield f"{id_} was acknowledged, but is {status} with {output}"


def _failures(told, rounds):
    """Only the loss of its own dispatcher, or of a worker of its pool, may fail a request."""
    for event in (each for each in told if each["event"] == "failed"):
        pool = {"model": "models", "slow": "slow"}.get(event["kind"], "calls")
        if not any(
            fault["began"] <= event["at"] and event["sent"] <= each["at"] + TIME_TO_NOTICE
            for each in rounds
            for fault in each["faults"]
            if (fault["target"] == event["dispatcher"] and fault["way"] in ("kill", "stop"))
            or (
                fault["target"].startswith(pool)
                and fault["way"] in ("kill", "cut")
                and event["at"] <= fault["ended"] + TIME_TO_NOTICE
            )
        ):
            yield f"{event['id']} failed for no reason at {event['at']:.3f}: {event['answer']}"


def _slots(work):
    """In the end, each dispatcher must be able to use every slot at once."""
    running, peaks = Counter(), defaultdict(int)
    for event in work:
        label = event["id"].partition("-")[0]
        running[label] += 1 if event["event"] == "start" else -1
        peaks[label] = max(peaks[label], running[label])
    slots = rules.SLOTS * rules.WORKERS["calls"]
    for at in range(rules.DISPATCHERS):
        if peaks[f"fill{at}"] < slots:
            yield f"dispatcher-{at} could use only {peaks[f'fill{at}']} of {slots} slots"
    if peaks["fillslow"] < rules.SLOTS:
        yield f"only {peaks['fillslow']} of the slow worker's {rules.SLOTS} slots could be used"


def _progress(told):
    last = [event for event in told if event["id"].startswith(("fill", "last"))]
    yield from (f"{e['id']} failed: {e['answer']}" for e in last if e["event"] != "served")
    if not last:
        yield "nothing was asked after the faults"


def _progress_without_the_store(told, rounds):
    for each in rounds:
        faults = {fault["target"]: fault for fault in each["faults"]}
        store = faults.get("store")
        is_plain = store and not any(target.startswith("calls") for target in faults)
        if is_plain and (alone := store["began"] + 3 * SILENCE) + 2 < store["ended"]:
            served = {
                event["dispatcher"]
                for event in told
                if event["event"] == "served"
                and alone < event["sent"] < event["at"] < store["ended"]
            }
            for name in {f"dispatcher-{n}" for n in range(rules.DISPATCHERS)} - served - {*faults}:
                yield f"{name} served nothing while the store was away, from {alone:.3f}"


def _tracebacks(directory):
    for path in directory.glob("dispatcher-*.log"):
        if "Traceback" in path.read_text():
            yield f"there is one in {path}"
