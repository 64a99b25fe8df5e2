"""The rule that a worker which fails fast is sent few requests while a peer serves such work."""

from bisect import bisect
from collections import Counter, defaultdict
from itertools import accumulate, chain, repeat, takewhile

from tests.chaos import rules

FAILURES_IN_A_ROW = 9  # Before it rests, in a pool that has bursts of bad input.
RESTS = (0.01, 0.04, 0.16, 0.64, 2.56, 10)  # The shortest before each trial. The last is repeated.
LATELY = 1.0


def violations(work, failures, told, rounds, counts):
    """Each dispatcher judges for itself, and each model is work of its own.

    One that restarts forgets what it knew, so it is left out for that round. So are jobs, since no
    record says which dispatcher sent them.
    """
    calls = {event["id"]: event for event in told if event["event"] in ("served", "failed")}
    peers = _Peers(work, calls)
    for each in rounds:
        restarted = {f["target"] for f in each["faults"] if f["way"] in ("kill", "stop")}
        for fault in (f for f in each["faults"] if f["way"] in rules.FAST_FAILURES):
            sent = Counter(
                (call["dispatcher"], call["model"])
                for failure in failures
                if fault["began"] <= failure["at"] <= fault["ended"]
                and failure["worker"] == fault["target"]
                and (call := calls.get(failure["id"]))
                and call["dispatcher"] not in restarted
                and peers.serve(call, failure)
            )
            most = most_requests(fault["ended"] - fault["began"])
            for (dispatcher, _), count in sent.items():
                counts["sicknesses that a dispatcher met while a peer served"] += 1
                counts["requests that those were sent meanwhile"] += count
                if count > most:
                    yield (
                        f"{dispatcher} sent {count} requests to {fault['target']}, which answered"
                        f" {fault['way']} from {fault['began']:.3f}; {most} are allowed"
                    )


def most_requests(seconds):
    """Enough to make it rest, those that were in its other slots by then, and the trials."""
    times = accumulate(chain(RESTS, repeat(RESTS[-1])))
    trials = len([*takewhile(lambda at: at <= seconds, times)])
    return FAILURES_IN_A_ROW + rules.SLOTS - 1 + trials


class _Peers:
    def __init__(self, work, calls):
        self._times = defaultdict(lambda: defaultdict(lambda: {"start": [], "end": []}))
        for event in work:
            if (call := calls.get(event["id"])) and call["event"] == "served":
                self._times[_work_of(call)][event["worker"]][event["event"]].append(event["at"])

    def serve(self, call, failure):
        """Whether one peer served such a call just before that failure, and another just after."""
        at = failure["at"]
        return any(
            _has_any(times["end"], at - LATELY, at) and _has_any(times["start"], at, at + LATELY)
            for worker, times in self._times[_work_of(call)].items()
            if worker != failure["worker"]
        )


def _work_of(call):
    return call["dispatcher"], call["kind"], call["model"]


def _has_any(times, earliest, latest):
    return bisect(times, earliest) < bisect(times, latest)
