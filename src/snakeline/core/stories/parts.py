"""Divide a record's time into parts by cause, so that they add up to the whole."""

from collections.abc import Iterator
from enum import StrEnum
from operator import sub
from typing import NamedTuple

from snakeline.core.counters import outage_until
from snakeline.core.reasons import Wait
from snakeline.core.record import JOB, Attempt, Record, WaitStep


class Cause(StrEnum):
    RECEIVING = "receiving"
    STORED = "stored"
    """A job is in the store, and has no ticket."""
    NO_WORKER = "no_worker"
    MODEL = "model"
    LOAD = "load"
    SEQUENCE = "sequence"
    SLOTS_FULL = "slots_full"
    PRIORITY = "priority"
    ORDER = "order"
    WARM_WORKER = "warm_worker"
    FASTER_WORKER = "faster_worker"
    CACHE_FULL = "cache_full"
    CONVERSATIONS = "conversations"
    TENANT_LIMIT = "tenant_limit"
    RESERVE = "reserve"
    WORK = "work"
    JOB = "job"
    """A request stores a job, and perhaps awaits its result."""
    OTHER = "other"


FOR_ROOM = (Wait.CACHE_FULL, Wait.CONVERSATIONS)
NOT_WAITS = (Cause.RECEIVING, Cause.WORK, Cause.JOB, Cause.OTHER)


class Part(NamedTuple):
    cause: Cause
    seconds: float
    step: WaitStep | Attempt | None = None
    others: int = 0
    """How many other tickets caused it."""


def divide(record: Record, now: float) -> list[Part]:
    """The parts are in order of time, except within one wait. Work past the end is left out."""
    end = min(record.ended, now)
    if record.job is not None and record.error in (None, "caller_left"):
        return [Part(Cause.JOB, end - record.received)]
    if record.need is None:
        return [Part(Cause.WORK if record.worker else Cause.OTHER, end - record.received)]
    is_job = record.kind == JOB
    reached = min(max(record.arrived, record.received), end)
    parts = [Part(Cause.STORED if is_job else Cause.RECEIVING, reached - record.received)]
    for step in record.steps:
        began = min(max(step.began, reached), end)
        parts.append(Part(Cause.STORED if is_job else Cause.OTHER, began - reached))
        reached = min(max(step.ended, began), end)
        if isinstance(step, Attempt):
            parts.append(Part(Cause.WORK, reached - began, step))
        else:
            parts += _divide_wait(record, step, reached - began)
    parts.append(Part(Cause.STORED if is_job else Cause.OTHER, end - reached))
    return [part for part in parts if part.seconds > 1e-9 or part.cause is Cause.WORK]


def _divide_wait(record: Record, wait: WaitStep, seconds: float) -> Iterator[Part]:
    assert record.need is not None
    if wait.before is None or wait.after is None or wait.wait is Wait.SEQUENCE:
        yield Part(Cause(wait.wait), seconds, wait)
        return
    unserved, workerless = (
        outage_until(after, wait.ended) - outage_until(before, wait.began)
        for before, after in (
            (wait.before.outage, wait.after.outage),
            (wait.before.outage_of_the_pool, wait.after.outage_of_the_pool),
        )
    )
    # A draining worker is out of service, and yet it takes a follow-up.
    unserved = 0.0 if record.need.follow_up else min(max(unserved, 0.0), seconds)
    workerless = unserved if record.need.model is None else min(max(workerless, 0.0), unserved)
    loading = 0.0
    if record.load is not None:
        overlap = min(record.load[1], wait.ended) - max(record.load[0], wait.began)
        loading = min(max(overlap, 0.0), unserved - workerless)
    yield Part(Cause.NO_WORKER, workerless, wait)
    yield Part(Cause.MODEL, unserved - workerless - loading, wait)
    yield Part(Cause.LOAD, loading, wait)

    # Each start is blamed for the time that follows it, and nobody for the time before the first.
    first, last = wait.before.starts, wait.after.starts
    end = wait.ended - outage_until(wait.after.outage, wait.ended)
    starts = list(map(sub, last.starts, first.starts))
    times = list(map(sub, last.seconds_until(end), first.seconds_until(end)))
    own, rest = record.hints.priority, seconds - unserved
    higher, later = sum(starts[:own]), max(starts[own] - wait.ahead, 0)
    for_higher = min(sum(times[:own]), rest) if higher else 0.0
    for_later = min(times[own] * later / starts[own], rest - for_higher) if later else 0.0
    cause = Cause(wait.wait) if wait.wait in (*FOR_ROOM, Wait.RESERVE) else Cause.SLOTS_FULL
    yield Part(cause, rest - for_higher - for_later, wait, wait.ahead)
    yield Part(Cause.PRIORITY, for_higher, wait, higher)
    yield Part(Cause.ORDER, for_later, wait, later)
