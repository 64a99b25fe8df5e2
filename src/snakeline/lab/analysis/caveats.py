"""Say what a log cannot show."""

from collections import defaultdict
from collections.abc import Iterator

from snakeline.lab.analysis import skew
from snakeline.lab.analysis.findings import Findings
from snakeline.lab.analysis.formats import SNAKELINE
from snakeline.lab.analysis.reading import Reading
from snakeline.settings.units import show_measured
from snakeline.settings.wording import counted, first_few


def notes_on(reading: Reading, findings: list[Findings]) -> list[str]:
    concerned = defaultdict(list)
    for found in findings:
        for note in _about(found, is_alone=len(findings) == 1):
            concerned[note].append(found.service.name)
    notes = list(reading.notes)
    for note, names in concerned.items():
        notes.append(note if len(names) == len(findings) else f"{first_few(names, 5)}: {note}")
    if reading.other_folded:
        notes.append(
            f"Ray folded other output into {counted(reading.other_folded, 'line')} marked "
            '"repeated", so do not count requests by that output; RAY_DEDUP_LOGS=0 shows it all'
        )
    return list(dict.fromkeys(notes))


def _about(found: Findings, is_alone: bool) -> Iterator[str]:
    service = found.service
    if service.hidden:
        yield (
            f"about {counted(service.hidden, 'more request')} ran, but Ray folded their lines "
            '("repeated"); set RAY_DEDUP_LOGS=0, or give the replicas\' own files, from '
            "session_latest/logs/serve"
        )
    if service.refused:
        yield f"{counted(service.refused, 'request')} failed without a worker"
    if service.vain_waits:
        yield (
            f"{counted(len(service.vain_waits), 'request')} waited and never got a worker, for up "
            f"to {show_measured(max(service.vain_waits))}; the mean and percentiles include them"
        )
    if found.spread or is_alone:
        yield from _about_workers(found)
    if found.spread is None:
        return
    if service.is_coarse:
        step = "whole seconds" if service.tick == 1 else f"steps of {show_measured(service.tick)}"
        usual = show_measured(service.usual_duration)
        yield (
            f"times are in {step} and a request takes about {usual}, "
            "so overlap and gain can only be bounded"
        )
    yield from _about_queue(found) if service.format == SNAKELINE else _about_waits(found)
    if found.spread.verdict != skew.BEYOND_CHANCE:
        if found.piled_up is not False:
            yield "even counts can hide overlap: what matters is who was busy at each arrival"
    elif not found.is_turnover:
        yield (
            "unequal counts are no fault in themselves: a worker that is faster, is given shorter "
            "requests or is there for longer rightly takes more"
        )


def _about_workers(found: Findings) -> Iterator[str]:
    seen = len(found.service.lanes)
    if found.silent:
        yield f"{counted(found.silent, 'worker')} logged no request, and counted as idle throughout"
    elif found.workers < seen:
        yield f"{seen:,} workers logged, more than the {found.workers:,} given; some were replaced"
    elif not found.are_workers_given and not found.is_folded:
        yield "a worker that never logged is not seen; if there were more, give --workers"
    if found.part_timers:
        yield (
            f"{counted(found.part_timers, 'worker')} logged in only a part of the time, as after "
            "a restart or scaling, and counted as idle only then; if all were there throughout, "
            "give --workers"
        )


def _about_waits(found: Findings) -> Iterator[str]:
    if found.unseen_waits:
        yield (
            f"{counted(found.unseen_waits, 'request')} began just as the one before ended on the "
            "same worker, while another was idle; Ray does not time the wait for a handler that "
            "blocks, so the overlap and the gain may be larger than shown"
        )
    if found.likely_slots > found.slots and found.are_slots_ruled_out:
        yield (
            "requests that overlapped took too little extra time to have waited in turn, which "
            f"suggests about {found.likely_slots:,} slots on each worker, or more; "
            + ("is --slots right?" if found.are_slots_given else "the replay takes that many")
        )
    slots = "" if found.are_slots_given else "; if workers run several at once, give --slots"
    yield (
        "a duration includes any wait inside the worker, and none before it, so pure work is "
        f"an estimate{slots}"
    )


def _about_queue(found: Findings) -> Iterator[str]:
    service = found.service
    if service.waited_for:
        reasons = ", ".join(f"{n:,} for {why}" for why, n in list(service.waited_for.items())[:6])
        yield (
            f"requests waited in the queue ({reasons}); the replay leaves those waits as they "
            "were, and snakeline simulate shows what more workers would do"
        )
    if (servers := len(set(service.server_of.values()))) > 1:
        yield f"these are {servers:,} dispatchers, each with its own queue and workers"
    if found.slots > 1 and not found.are_slots_given:
        yield (
            f"up to {found.slots:,} requests ran at once on a worker, which is taken for its "
            "slots; if it runs fewer, the rest waited inside it, and --slots shows that"
        )
