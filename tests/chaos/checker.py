"""Judge a campaign by the records of its workers and clients, and by nothing of snakeline's."""

from collections import Counter, defaultdict
from itertools import product
from typing import NamedTuple

from tests.chaos import records, rules
from tests.chaos.windows import kind_of, windows

LAG = 0.5  # From a dispatcher's decision until the worker records the start.
FIRST_PAUSE = 5.0  # After a failed load, as in docs/models.md.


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
        "failures": _failures(work, told, rounds),
        "slots": _slots(work),
        "progress": _progress(told),
        "shares": _shares(told, rounds),
        "tracebacks": _tracebacks(directory),
    }
    return Verdict([(name, words) for name, each in found.items() for words in each], counts)


def _caps(work, all_windows, counts):
    running = defaultdict(list)
    for event in work:
        starts = running[event["worker"], event["pid"], event["resource"]]
        if event["event"] == "end":
            starts.remove(next(each for each in starts if each["id"] == event["id"]))
            continue
        starts.append(event)
        amounts = {event["resource"]: (starts, rules.CAPS[event["resource"]])}
        if "holds" in event:
            amounts["holds"] = [event] * event["holds"], rules.MODELS_PER_WORKER
        for what, (held, cap) in amounts.items():
            counts[f"starts that reached the cap on {what}"] += len(held) == cap
            if len(held) > cap:
                excused = [
                    window.name
                    for window in all_windows
                    if window.began <= event["at"] and event["worker"].startswith(window.worker)
                    for _ in _begun_in(window, held)[: window.extra.get(what, 0)]
                ]
                if len(held) <= cap + len(excused):
                    counts[f"starts past a cap, in the window: {excused[0]}"] += 1
                else:
                    yield f"{event['worker']} had {len(held)} of {cap} {what} at {event['at']:.3f}"


def _begun_in(window, starts):
    return [start for start in starts if start["at"] <= window.ended + LAG]


def _once(work, rounds):
    """A job may run again, if a fault came between its start and the next."""
    latest = {}
    for event in (e for e in work if (e["event"], e["resource"]) == ("start", "calls")):
        id_, at = event["id"], event["at"]
        if id_ in latest and not (
            id_.startswith("job")
            and any(
                fault["began"] <= at and latest[id_] <= each["at"] + 2 * LAG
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


def _failures(work, told, rounds):
    """Only the loss of its own dispatcher or worker may fail a request, or a load that one broke.

    A dispatcher may be paused before it can report a loss, so the time of the report is no guide.
    It knows of the loss by the end of the round, and so a request that is sent later is safe.
    """
    starts = [event for event in work if event["event"] == "start"]
    workers = {event["id"]: event["worker"] for event in starts}
    losses = [
        fault | {"known": each["at"]}
        for each in rounds
        for fault in each["faults"]
        if fault["way"] in ("kill", "cut" if kind_of(fault) == "worker" else "stop")
    ]
    for event in (each for each in told if each["event"] == "failed"):
        pool = {"model": "models", "slow": "slow"}.get(event["kind"], "calls")
        worker = workers.get(event["id"], pool)  # If none has a record of it, it may be any.
        is_refused = "failed to load: the worker closed the connection" in str(event["answer"])
        if not any(
            event["sent"]
            <= loss["known"] + (_pause(event["model"], loss, losses, work) if is_refused else 0)
            for loss in losses
            if loss["began"] <= event["at"]
            and loss["target"].startswith(pool if is_refused else (worker, event["dispatcher"]))
        ):
            yield f"{event['id']} failed for no reason at {event['at']:.3f}: {event['answer']}"


def _pause(model, loss, losses, work):
    """It doubles with each loss that may have broken a load since the model last was loaded."""
    ends = (e["at"] for e in work if (e["event"], e["id"]) == ("end", model))
    loaded = max((at for at in ends if at < loss["began"]), default=0)
    earlier = [e for e in losses if e["target"].startswith("models") and e["began"] < loss["began"]]
    return FIRST_PAUSE * 2 ** sum(loaded < each["began"] for each in earlier)


def _slots(work):
    """In the end, each dispatcher must be able to use every slot at once."""
    running, peaks = Counter(), defaultdict(int)
    for event in work:
        label = event["id"].partition("-")[0]
        running[label] += 1 if event["event"] == "start" else -1
        peaks[label] = max(peaks[label], running[label])
    slots = rules.QUICK_SLOTS
    for at in range(rules.DISPATCHERS):
        if peaks[f"fill{at}"] < slots:
            yield f"dispatcher-{at} could use only {peaks[f'fill{at}']} of {slots} slots"
    if peaks["fillslow"] < rules.SLOTS:
        yield f"only {peaks['fillslow']} of the slow worker's {rules.SLOTS} slots could be used"


def _progress(told):
    """In the end, each dispatcher must serve gRPC and every model."""
    last = [event for event in told if event["event"] == "served" and "last" in event["id"]]
    served = {(event["dispatcher"], event["model"] or event["kind"]) for event in last}
    for name, what in product(rules.DISPATCHER_NAMES, ("grpc", *rules.MODELS)):
        if (name, what) not in served:
            yield f"{name} did not serve {what} after the faults"


def _shares(told, rounds):
    """An awaited outage lasts until each spared dispatcher has answered a call, or is overdue."""
    calls = [event for event in told if event["id"].startswith("alone")]
    for each in rounds:
        spared = set(rules.DISPATCHER_NAMES) - {fault["target"] for fault in each["faults"]}
        for store in (fault for fault in each["faults"] if fault["is_awaited"]):
            began, ended = store["began"], store["ended"]
            answered = {c["dispatcher"] for c in calls if began < c["sent"] and c["at"] < ended}
            for name in sorted(spared - answered):
                yield f"{name} served nothing while the store was away, from {began:.3f}"


def _tracebacks(directory):
    for path in directory.glob("dispatcher-*.log"):
        if "Traceback" in path.read_text():
            yield f"there is one in {path}"
