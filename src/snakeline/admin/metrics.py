"""The page at /metrics, made from plain counters each time it is asked for."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from time import monotonic

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.process_collector import ProcessCollector
from prometheus_client.registry import Collector

from snakeline import __version__
from snakeline.admin.view import View
from snakeline.core.ticket import CALLS, Wait
from snakeline.dispatch.demand import demand_on
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.gauges import GroupState
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.dispatch.tally import BOUNDS, Durations, Tally

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_Reading = tuple[str, str, Callable[[LiveWorker], float]]
_WORKER_GAUGES: tuple[_Reading, ...] = (
    ("worker_up", "1 if the worker is being given work.", lambda w: w.in_service),
    ("worker_slots", "Requests that the worker may run at once.", lambda w: w.slots),
    ("worker_running_requests", "Slots in use.", lambda w: w.used_here(CALLS)),
    ("worker_slowness", "Its times against the fastest workers'.", lambda w: w.slowness),
    ("worker_websockets", "Open WebSockets.", lambda w: w.websockets),
)
_WORKER_COUNTERS: tuple[_Reading, ...] = (
    ("worker_requests", "Requests that have held a slot.", lambda w: w.requests),
    ("worker_busy_seconds", "Time that its slots were held.", lambda w: w.busy_until(monotonic())),
    ("worker_failures", "Requests that ended in a 5xx or a break.", lambda w: w.failed),
    ("worker_restarts", "Times that the process was started again.", lambda w: w.restarts),
)


class Metrics(Collector):
    """No label takes a caller's text, so callers cannot make the page grow."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def page(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        pools = self._view.dispatchers()
        yield from _answers({"": self._view.unrouted} | {pool.name: pool.tally for pool in pools})
        yield from _queues(pools)
        yield from _reasons(pools)
        yield from _demand(pools)
        yield from _jobs(pools)
        yield from _models(pools)
        yield _affinity(pools)
        yield from _workers(pools)
        if (group := self._view.group()) is not None:
            yield from _group(group, pools)

        build = GaugeMetricFamily("snakeline_build_info", "Its version.", labels=["version"])
        build.add_metric([__version__], 1)
        yield build
        usage = self._view.usage()
        yield GaugeMetricFamily(
            "snakeline_connections", "Open connections from callers.", usage.connections
        )
        held = GaugeMetricFamily("snakeline_held_bytes", "Bodies held.", labels=["kind", "place"])
        held.add_metric(["request", "memory"], usage.body_memory)
        held.add_metric(["request", "disk"], usage.body_disk)
        held.add_metric(["response", "memory"], usage.response_memory)
        held.add_metric(["response", "disk"], usage.response_disk)
        yield held


def _group(group: GroupState, pools: list[Dispatcher]) -> Iterator[Metric]:
    meaning = "Times that another dispatcher did not take its turn."
    passed = CounterMetricFamily("snakeline_passed_over", meaning, labels=["pool"])
    for pool in pools:
        if (others := pool.scheduler.others) is not None:
            passed.add_metric([pool.name], others.times_passed_over)
    yield passed
    yield GaugeMetricFamily("snakeline_state_up", "1 if the count is shared.", not group.trouble)
    yield CounterMetricFamily("snakeline_state_outages", "Times the store was away.", group.outages)
    yield GaugeMetricFamily("snakeline_group_members", "Dispatchers.", len(group.members))


def _answers(tallies: dict[str, Tally]) -> Iterator[Metric]:
    requests = CounterMetricFamily(
        "snakeline_requests", "Finished requests, by status.", labels=["pool", "code"]
    )
    errors = CounterMetricFamily(
        "snakeline_errors", "Requests that snakeline itself ended.", labels=["pool", "error"]
    )
    for name, tally in tallies.items():
        for status, count in tally.statuses.items():
            requests.add_metric([name, str(status)], count)
        for error, count in tally.errors.items():
            errors.add_metric([name, error], count)
    yield from (requests, errors)


def _queues(pools: list[Dispatcher]) -> Iterator[Metric]:
    waiting = GaugeMetricFamily("snakeline_waiting_requests", "Queue length.", labels=["pool"])
    limit = GaugeMetricFamily("snakeline_queue_limit", "Most that may wait.", labels=["pool"])
    waits = HistogramMetricFamily(
        "snakeline_wait_seconds", "Time that requests waited for their slot.", labels=["pool"]
    )
    works = HistogramMetricFamily(
        "snakeline_work_seconds", "Time that requests held their slot.", labels=["pool"]
    )
    for pool in pools:
        waiting.add_metric([pool.name], pool.scheduler.requests_waiting)
        limit.add_metric([pool.name], pool.scheduler.policy.queue_limit)
        waits.add_metric([pool.name], _buckets(pool.tally.waits), pool.tally.waits.total)
        works.add_metric([pool.name], _buckets(pool.tally.works), pool.tally.works.total)
    yield from (waiting, limit, waits, works)


def _reasons(pools: list[Dispatcher]) -> Iterator[Metric]:
    labels = ["pool", "reason"]
    waiting = GaugeMetricFamily("snakeline_waiting_by_reason", "Requests that wait.", labels=labels)
    beside_free = CounterMetricFamily(
        "snakeline_wait_with_free_slot_seconds",
        "Time during which work waited while a slot was free.",
        labels=labels,
    )
    for pool in pools:
        counts = dict.fromkeys(Wait, 0)
        for hold in pool.scheduler.learning.preference.held.values():
            counts[hold.wait] += 1
        for need, subqueue in pool.scheduler.index.subqueues.items():
            counts[subqueue.wait] += 0 if need.background else len(subqueue.tickets)
        for wait, count in counts.items():
            waiting.add_metric([pool.name, str(wait)], count)
        for reason, seconds in pool.free_slot_waits.seconds(monotonic()).items():
            beside_free.add_metric([pool.name, str(reason)], seconds)
    yield from (waiting, beside_free)


def _demand(pools: list[Dispatcher]) -> Iterator[Metric]:
    work, wait, wanted = (
        GaugeMetricFamily(f"snakeline_{name}", meaning, labels=["pool"])
        for name, meaning in (
            ("work", "Requests and jobs that wait or run."),
            ("longest_wait_seconds", "How long the oldest of them has waited."),
            ("wanted_workers", "The autoscaler's decision."),
        )
    )
    for pool in pools:
        demand = demand_on(pool)
        work.add_metric([pool.name], demand.work)
        wait.add_metric([pool.name], demand.longest_wait)
        if pool.scaling is not None:
            wanted.add_metric([pool.name], pool.scaling.wanted_workers)
    yield from (work, wait, wanted)


def _jobs(pools: list[Dispatcher]) -> Iterator[Metric]:
    labels = ["pool", "status"]
    unfinished = GaugeMetricFamily("snakeline_unfinished_jobs", "Jobs not ended.", labels=labels)
    ended = CounterMetricFamily("snakeline_ended_jobs", "Jobs that have ended.", labels=labels)
    retries = CounterMetricFamily("snakeline_job_retries", "Jobs queued again.", labels=["pool"])
    for pool in pools:
        if pool.backlog is not None:
            counts = pool.backlog().counts
            for status in ("queued", "running"):
                unfinished.add_metric([pool.name, status], getattr(counts, status))
            for status in ("completed", "failed", "cancelled", "timed_out"):
                ended.add_metric([pool.name, status], getattr(counts, status))
            retries.add_metric([pool.name], counts.retried)
    yield from (unfinished, ended, retries)


def _models(pools: list[Dispatcher]) -> Iterator[Metric]:
    labels = ["pool", "result"]
    asked = CounterMetricFamily("snakeline_model_requests", "Hits and misses.", labels=labels)
    loads = CounterMetricFamily("snakeline_model_loads", "Loads that have ended.", labels=labels)
    unloads = CounterMetricFamily("snakeline_model_unloads", "Copies unloaded.", labels=["pool"])
    waiting = GaugeMetricFamily("snakeline_waiting_loads", "Loads not yet bound.", labels=["pool"])
    held = GaugeMetricFamily("snakeline_worker_models", "Its copies.", labels=["pool", "worker"])
    for pool in pools:
        if (placement := pool.scheduler.placement) is not None:
            counts = placement.counts
            asked.add_metric([pool.name, "hit"], counts.hits)
            asked.add_metric([pool.name, "miss"], counts.misses)
            loads.add_metric([pool.name, "loaded"], counts.loads)
            loads.add_metric([pool.name, "failed"], counts.failed_loads)
            unloads.add_metric([pool.name], counts.unloads)
            waiting.add_metric([pool.name], len(placement.binder.wanted))
            for worker, device in placement.inventory.of.items():
                held.add_metric([pool.name, worker.name], device.count)
    yield from (asked, loads, unloads, waiting, held)


def _affinity(pools: list[Dispatcher]) -> Metric:
    meaning = "Requests that had a warm worker, by whether they ran on it."
    returns = CounterMetricFamily("snakeline_affinity_requests", meaning, labels=["pool", "result"])
    for pool in pools:
        warmth = pool.scheduler.learning.preference.warmth
        returns.add_metric([pool.name, "hit"], warmth.hits)
        returns.add_metric([pool.name, "miss"], warmth.misses)
    return returns


def _workers(pools: list[Dispatcher]) -> Iterator[Metric]:
    kinds = ((GaugeMetricFamily, _WORKER_GAUGES), (CounterMetricFamily, _WORKER_COUNTERS))
    for family, readings in kinds:
        for name, meaning, read in readings:
            metric = family(f"snakeline_{name}", meaning, labels=["pool", "worker"])
            for pool in pools:
                for worker in pool.workers:
                    metric.add_metric([pool.name, worker.name], read(worker))
            yield metric


def _buckets(durations: Durations) -> list[tuple[str, float]]:
    bounds = [*(str(float(bound)) for bound in BOUNDS), "+Inf"]
    return list(zip(bounds, accumulate(durations.counts), strict=True))
