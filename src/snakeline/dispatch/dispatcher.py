"""One pool's scheduler, connected to the clock and to the owners of its tickets."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable
from math import ceil, inf
from time import monotonic
from typing import Final, Protocol, cast

from snakeline.core.commands import Abandon, Announce, Command, ReadIndex, Refuse, Start
from snakeline.core.health.ejection import FAILURES_TO_CONTAIN
from snakeline.core.model import Model, resource_of
from snakeline.core.placement.records import Load
from snakeline.core.scheduler import Policy, Scheduler
from snakeline.core.stories.free_slots import FreeSlotWaits
from snakeline.core.ticket import BROKE, CALLS, OK, UNSENT, Ending, Lease, Result, Ticket
from snakeline.dispatch.gauges import Backlog, Scaling
from snakeline.dispatch.group import Order, PoolInGroup
from snakeline.dispatch.history import History
from snakeline.dispatch.live_worker import LiveWorker, LlmServer, Slots
from snakeline.dispatch.model_manager import ModelManager
from snakeline.dispatch.sequences import Key, Sequence
from snakeline.dispatch.tally import Tally
from snakeline.settings.schema import PoolSettings

log = logging.getLogger("snakeline")

MOST_MODELS_NAMED: Final = 10  # In the log, at one time.


class Owner(Protocol):
    """Carries out the commands for one ticket."""

    def start(self, lease: Lease, worker: LiveWorker) -> None: ...

    def refuse(self, ending: Ending) -> None: ...

    def abandon(self) -> None: ...


class Dispatcher:
    """Its methods are the scheduler's events. Their commands are carried out before they return."""

    def __init__(self, name: str, settings: PoolSettings) -> None:
        self.name = name
        self.scheduler = Scheduler(_policy(settings))
        self.tally = Tally(self.scheduler.recorder.archive)
        self.tally.archive.resize(settings.stories)
        self.free_slot_waits = FreeSlotWaits(self.scheduler)
        self.history = History(self)
        self.models: dict[str, Model] = {}  # Those that any worker has.
        self.sequences: dict[Key, Sequence] = {}
        self.backlog: Callable[[], Backlog] | None = None  # If the pool takes jobs.
        self.scaling: Scaling | None = None  # If it has bounds to scale between.
        self.group: PoolInGroup | None = None  # Set it before adding a worker.
        self.model_manager = ModelManager(self, settings) if settings.places_models else None
        self.llm_server: str | None = None  # If every worker that has been ready is one.
        self._may_learn_slots = True
        self.settings = settings
        self._choose_affinity()
        self._obeying = False
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = inf

    @property
    def workers(self) -> Collection[LiveWorker]:
        return cast("Collection[LiveWorker]", self.scheduler.index.workers.values())

    def retry_after(self) -> int:
        """Whole seconds in which what now waits should have started, at the measured rate."""
        learning, policy = self.scheduler.learning, self.scheduler.policy
        wait = learning.deadlines.time_to_start(self.scheduler.requests_waiting, learning.running)
        return max(ceil(min(wait, policy.queue_timeout)), 1)

    def least_busy(self) -> LiveWorker | None:
        return cast("LiveWorker | None", self.scheduler.least_busy())

    def least_busy_with(self, model: str) -> LiveWorker | None:
        holders = (each for each in self.workers if each.in_service and model in each.models)
        return min(holders, key=lambda each: len(each.leases), default=None) or self.least_busy()

    def configure(self, settings: PoolSettings) -> None:
        self.settings = settings
        self._choose_affinity()
        self.scheduler.policy = _policy(settings)
        self.tally.archive.resize(settings.stories)
        if self.model_manager is not None:
            self.model_manager.configure(settings)

    def stop_learning_slots(self) -> None:
        """For a pool whose slots are held by more than its own work.

        A limit would hide the queue of a pool that it calls, or keep new sequences out.
        """
        if self._may_learn_slots:
            self._may_learn_slots = False
            for worker in self.workers:
                self._fit_capacity(worker, gone=())

    def settle(self) -> None:
        """Call this after telling the scheduler, or a part of it, something directly."""
        self._obey()

    def order(self, order: Order, name: str, value: str | bool) -> None:
        """Have the other dispatchers, if any, do what has just been done here."""
        if self.group is not None:
            self.group.order(order, name, value)

    # Tickets

    def submit(self, ticket: Ticket) -> None:
        self.scheduler.submit(ticket, monotonic())
        self._obey()

    def leave(self, ticket: Ticket) -> None:
        self.scheduler.leave(ticket, monotonic())
        self._obey()

    def refuse(self, ticket: Ticket, ending: Ending) -> None:
        self.scheduler.refuse(ticket, ending, monotonic())
        self._obey()

    def refuse_at_once(self, ticket: Ticket, ending: Ending) -> None:
        """In place of `submit`."""
        ticket.arrived = monotonic()
        self.refuse(ticket, ending)

    def release(self, lease: Lease, result: Result) -> None:
        """Finish a lease under which no request was sent."""
        self.scheduler.finish(lease, result, monotonic())
        self._obey()

    def finish(self, lease: Lease, result: Result) -> None:
        now = monotonic()
        if lease.live and result is not UNSENT:
            worker = cast(LiveWorker, lease.worker)
            worker.requests += 1
            if result is not OK and result in (Result.FAILED, BROKE):
                worker.failed += 1
                worker.job_ended_it = result is BROKE and lease.ticket.need.background
            self.tally.works.add(now - lease.started)
            if not (lease.ticket.repeats or lease.ticket.need.background):
                self.tally.waits.add(lease.ticket.waited(lease.started))
        self.scheduler.finish(lease, result, now)
        self._obey()

    def timed_out(self, lease: Lease) -> None:
        worker = cast(LiveWorker, lease.worker)
        if not lease.ticket.need.background:
            log.warning("%s has been silent for longer than --work-timeout", worker.name)
        if worker.pid is not None:
            limit = "a job's timeout" if lease.ticket.need.background else "the work timeout"
            worker.job_ended_it = lease.ticket.need.background
            worker.overrun = f"passed {limit}"
            worker.stuck.set()
            self.mark_down(worker, f"it {worker.overrun}", quietly=True)
        self.scheduler.timed_out(lease, monotonic())
        self._obey()

    def shut_down(self) -> None:
        if self.group is not None:
            self.group.detach()  # The workers compute on, so their slots must stay counted.
        if self.model_manager is not None:
            self.model_manager.close()
        self.scheduler.shut_down(monotonic())
        self._obey()

    # Workers

    def add(self, worker: LiveWorker) -> None:
        self.scheduler.add_worker(worker, monotonic())
        self._set_learning(worker)
        self._obey()

    def remove(self, worker: LiveWorker) -> None:
        self.mark_down(worker, "it was removed", quietly=True)
        self.scheduler.remove_worker(worker, monotonic())
        if worker.models:
            self._gather_models()
        self._gather_servers()
        self._obey()

    def set_slots(self, worker: LiveWorker, slots: Slots) -> None:
        worker.given_slots = slots
        self._fit_capacity(worker, gone=())

    def set_llm_server(self, worker: LiveWorker, server: LlmServer | None) -> None:
        if server != worker.llm_server:
            worker.llm_server = server
            self._fit_capacity(worker, gone=())

    def set_models(self, worker: LiveWorker, models: dict[str, Model]) -> None:
        if models == worker.models or not self._has(worker):
            return
        gone, worker.models = worker.models.keys() - models.keys(), models
        new = [name for name in models if name not in self.models]
        self._gather_models()
        served = list(worker.subqueues)
        self._fit_capacity(worker, gone)
        for name in new[:MOST_MODELS_NAMED]:
            _announce_model(name, worker)
        for subqueue in served:
            if not subqueue.workers:  # This worker had the last copy that would do.
                for ticket in list(subqueue.tickets):
                    self.refuse(ticket, Ending.MODEL_UNLOADED)

    def set_capacity(self, worker: LiveWorker, changes: dict[str, int]) -> None:
        if changes and self._has(worker):
            self.scheduler.set_capacity(worker, changes, monotonic())
            self._obey()

    def set_draining(self, worker: LiveWorker, draining: bool) -> None:
        self.scheduler.set_draining(worker, draining, monotonic())
        _tell_streams(worker)
        self._obey()

    def set_asks(self, worker: LiveWorker, count: int) -> None:
        if self._has(worker):
            self.scheduler.set_asks(worker, count, monotonic())
            self._obey()

    def set_job_limit(self, worker: LiveWorker, most: int) -> None:
        if self._has(worker):
            self.scheduler.set_job_limit(worker, most, monotonic())
            self._obey()

    def mark_ready(self, worker: LiveWorker) -> None:
        if worker.ready or worker.stuck.is_set():
            return
        if worker.has_been_ready or worker.restarts:
            log.info("%s is ready again", worker.name)
        worker.has_been_ready = True
        worker.trouble = ""
        worker.connections = None
        if worker.llm_server or self.llm_server:
            self._gather_servers()
        self.scheduler.set_ready(worker, True, monotonic())
        self._obey()

    def mark_down(self, worker: LiveWorker, trouble: str, quietly: bool = False) -> None:
        worker.trouble = trouble
        if worker.ready:
            if not quietly:
                log.warning("%s is down: %s", worker.name, trouble)
            worker.went_down.set()
            self.scheduler.set_ready(worker, False, monotonic())
            for sequence in list(worker.sequences):
                sequence.close()
            _tell_streams(worker)
            self._obey()

    def reset_health(self, worker: LiveWorker) -> None:
        self.scheduler.reset_health(worker, monotonic())
        self._obey()

    def _has(self, worker: LiveWorker) -> bool:
        return self.scheduler.index.workers.get(worker.name) is worker

    def _gather_models(self) -> None:
        self.models = {name: each for w in self.workers for name, each in w.models.items()}

    def _fit_capacity(self, worker: LiveWorker, gone: Iterable[str]) -> None:
        wanted = dict.fromkeys(map(resource_of, gone), 0) | worker.wanted_capacity()
        if self._has(worker) and self._set_learning(worker):
            del wanted[CALLS]
        self.set_capacity(worker, dict(wanted.items() - worker.capacity.items()))
        self._obey()

    def _set_learning(self, worker: LiveWorker) -> bool:
        """Where models are placed, a worker's capacity changes with what it holds.

        And the times of a shared worker's requests also depend on those of other dispatchers.
        """
        may_learn = self._may_learn_slots and self.model_manager is None and not worker.is_shared
        learns = worker.has_unknown_slots and may_learn
        self.scheduler.set_learning(worker, learns, monotonic())
        return learns

    def _gather_servers(self) -> None:
        servers = [worker.llm_server for worker in self.workers if worker.has_been_ready]
        if servers:
            names = sorted({server.name for server in servers if server})
            self.llm_server = " and ".join(names) if all(servers) else None
            self._choose_affinity()

    def _choose_affinity(self) -> None:
        mode = self.settings.affinity
        self.affinity = mode if mode != "auto" else "prefix" if self.llm_server else "key"

    # Commands

    def _obey(self) -> None:
        if self._obeying:
            return  # A command led to this event; the loop below will get to its commands too.
        scheduler = self.scheduler
        placement = scheduler.placement
        self._obeying = True
        while scheduler.commands or (placement and placement.is_unsettled):
            try:
                if placement is not None:
                    placement.settle(monotonic())
                if scheduler.commands:
                    self._carry_out(scheduler.commands.popleft())
            except Exception:
                # One request's fault must not strand the commands for the others.
                log.exception("internal error in pool %s", self.name)
        self._obeying = False
        if self.group is not None:
            self.group.note_event()
        held = scheduler.learning.preference.held
        if held or self.free_slot_waits.reasons or (placement and placement.awaited):
            self.free_slot_waits.note(monotonic())
        if scheduler.timers.next_due < self._timer_due:
            if self._timer is not None:
                self._timer.cancel()
            self._timer_due = scheduler.timers.next_due
            delay = self._timer_due - monotonic() + 0.001  # The loop counts whole milliseconds.
            self._timer = asyncio.get_running_loop().call_later(delay, self._tick)

    def _carry_out(self, command: Command) -> None:
        owner: Owner | None  # None once it is done with its ticket.
        if isinstance(command, Start):
            lease = command.lease
            owner = lease.ticket.owner
            if owner is not None and lease.ticket.ending is None:
                owner.start(lease, cast(LiveWorker, lease.worker))
            elif self.model_manager is not None and isinstance(lease.ticket, Load):
                if lease.live:
                    self.model_manager.executor.carry_out(
                        lease.ticket, cast(LiveWorker, lease.worker)
                    )
            else:  # An earlier command ended it, as when one request fails its whole stream.
                self.release(lease, UNSENT)
        elif isinstance(command, Refuse):
            if owner := command.ticket.owner:
                owner.refuse(command.ending)
        elif isinstance(command, Abandon):
            if owner := command.lease.ticket.owner:
                owner.abandon()
        elif isinstance(command, ReadIndex):
            assert self.model_manager is not None
            self.model_manager.executor.read_names()
        else:
            _announce(command)

    def _tick(self) -> None:
        self._timer = None
        self._timer_due = inf
        self.scheduler.tick(monotonic())
        self._obey()


def _policy(settings: PoolSettings) -> Policy:
    return Policy(
        queue_limit=settings.queue_limit,
        queue_timeout=settings.queue_timeout,
        stuck_timeout=settings.stuck_timeout,
        retries=settings.retries,
        short_first=settings.order == "short-first",
        affinity_wait=settings.affinity_wait,
    )


def _tell_streams(worker: LiveWorker) -> None:
    for tell in worker.streams:
        asyncio.get_running_loop().call_soon(tell)


def _announce_model(name: str, worker: LiveWorker) -> None:
    slots = worker.capacity[resource_of(name)]
    use = ", each for one sequence" if worker.models[name].sequence_idle else ""
    log.info("model %r: %d slot%s on each worker%s", name, slots, "s" * (slots != 1), use)


def _announce(change: Announce) -> None:
    if change.contained:
        log.warning(
            "%s is contained after %d failures in a row; it gets spaced trials until one succeeds",
            change.worker.name,
            FAILURES_TO_CONTAIN,
        )
    else:
        log.info("%s is no longer contained", change.worker.name)
