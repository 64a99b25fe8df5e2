"""Load models for the tickets that wait for them.

Events only mark the models and workers that they touch as dirty. `settle` then decides for each
dirty model whether it wants a copy, and for each dirty worker whether it can take one. So no
decision is made in the middle of another, and none looks at what has not changed.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from math import inf
from typing import cast

from snakeline.core.backoff import next_backoff
from snakeline.core.blocks import OUT_OF_SERVICE
from snakeline.core.control import Control
from snakeline.core.placement import copies
from snakeline.core.placement.binding import Binder
from snakeline.core.placement.ensembles import with_users
from snakeline.core.placement.eviction import Evictor
from snakeline.core.placement.inventory import Inventory
from snakeline.core.placement.names import KnownModels
from snakeline.core.placement.records import (
    LOADS,
    READY,
    Copy,
    Device,
    Load,
    PlacedModel,
    Reason,
    State,
)
from snakeline.core.placement.rules import Rules
from snakeline.core.plugin import Plugin
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.reasons import OK, UNSENT, Ending, Result
from snakeline.core.state import Lease, Ticket, Worker

WORKERS_TRIED = 2
FIRST_BACKOFF = 5.0
LONGEST_BACKOFF = 300.0


@dataclass(slots=True)
class Counts:
    hits: int = 0
    misses: int = 0
    loads: int = 0
    failed_loads: int = 0
    unloads: int = 0


class ReadIndex:
    """A command to ask a worker which models there are, and to tell placement with `set_names`."""


class Placement(Plugin):
    def __init__(self, control: Control, rules: Rules, now: float) -> None:
        super().__init__(control)
        self.is_closed = False  # The pool is shutting down, so no further load is begun.
        self.models: dict[str, PlacedModel] = {}  # All that have been asked for, or are loaded.
        self.names = KnownModels()
        self.counts = Counts()
        self.awaited: set[PlacedModel] = set()  # These have tickets, but no copy that serves.
        self.dirty_models: dict[PlacedModel, None] = {}
        self.dirty_workers: dict[Worker, None] = {}
        self.inventory = Inventory(control, self.dirty_models)
        self.evictor = Evictor(rules, now)
        self.ensembles = self.evictor.ensembles
        self.binder = Binder(control, self.inventory, self.evictor, self.dirty_workers)

    @property
    def rules(self) -> Rules:
        return self.evictor.rules

    def model(self, name: str) -> PlacedModel:
        if (model := self.models.get(name)) is None:
            model = self.models[name] = PlacedModel(name, self.rules.size_of(name))
        return model

    # From the scheduler

    def settle(self, now: float) -> bool:
        if self.is_closed:
            return False
        # Models come first, so that no worker is given a load that is no longer wanted.
        if self.dirty_models:
            del self.dirty_models[model := next(iter(self.dirty_models))]
            self._review_model(model, now)
        elif self.dirty_workers:
            del self.dirty_workers[worker := next(iter(self.dirty_workers))]
            if (device := self.inventory.of.get(worker)) is not None:
                self._review_device(device, now)
        else:
            return False
        return True

    def check_arrival(self, ticket: Ticket, now: float) -> Ending | None:
        if (name := ticket.need.model) is None:
            return None
        model, names = self.models.get(name), self.names
        if model is None or not model.serving:
            if name not in names.known and not (model and model.copies):
                self.look_up(now)
                if not names.is_reading:
                    return Ending.UNKNOWN_MODEL
                names.unconfirmed[name] = None
            model = self.model(name)
            self.dirty_models[model] = None
            if name not in names.unconfirmed and (ending := self._refusal_for(model, now)):
                return ending
            self.counts.misses += 1
        else:
            self.counts.hits += 1
        model.predictor.note_use(now)
        return None

    def check_retry(self, ticket: Ticket, result: Result, now: float) -> Ending | None:
        """A load never waits in the queue. If it is still wanted, it is decided on afresh."""
        return Ending.LOAD_FAILED if isinstance(ticket, Load) else None

    def on_wait(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        if ticket.need.model is not None:
            model = self.model(ticket.need.model)
            model.waiting[ticket] = None
            if ticket.arrived < next(iter(model.waiting)).arrived:
                model.waiting.move_to_end(ticket, last=False)
            self.dirty_models[model] = None

    def on_wait_end(self, ticket: Ticket, subqueue: SubQueue | None, now: float) -> None:
        if ticket.need.model is not None:
            model = self.models[ticket.need.model]
            del model.waiting[ticket]
            self.dirty_models[model] = None
            if not model.waiting and self.binder.wanted:  # Its copies may now be evicted.
                self.dirty_workers.update(dict.fromkeys(model.copies))

    def on_start(self, lease: Lease, now: float) -> None:
        ticket = lease.ticket
        copy = self.inventory.of[lease.worker].copies.get(ticket.need.model or "")
        if copy is not None and copy.since > ticket.arrived and ticket.record is not None:
            ticket.record.load = copy.started, copy.since

    def on_finish(self, lease: Lease, result: Result, now: float) -> None:
        ticket = lease.ticket
        if isinstance(ticket, Load) and not ticket.is_accounted_for:
            if result is UNSENT:
                self._undo(ticket, now)
            else:
                self._note_failure(ticket, None, now, unsure=False)
        elif model := self.models.get((ticket.parent or ticket).need.model or ""):
            if (copy := model.copies.get(lease.worker)) is not None:
                copy.worth_lasts = -inf
            if ticket.parent is not None:
                model.predictor.note_use(now)
            if result is OK:
                took = (now - lease.started) / (lease.batch.size if lease.batch else 1)
                model.work += took
                model.work_time += (took - model.work_time) / (8 if model.work_time else 1)

    def on_add(self, worker: Worker, now: float) -> None:
        self.inventory.of[worker] = Device(worker)
        self.control.set_capacity(worker, {LOADS: self.rules.loads_per_worker}, now)

    def on_offer(self, worker: Worker, now: float) -> None:
        self.dirty_workers[worker] = None

    def on_remove(self, worker: Worker, now: float) -> None:
        device = self.inventory.of.pop(worker)
        self._end_reservation(device, now)
        for copy in list(device.copies.values()):
            self.inventory.remove(copy, now)
        self.inventory.unlist(device)

    def on_timer(self, key: Hashable, now: float) -> None:
        self.dirty_models[cast(PlacedModel, key)] = None

    # From whoever carries out the loads

    def unloaded(self, load: Load, now: float) -> None:
        """The load's victims are gone. If it has no copy to load, that is its end."""
        if load.ending is not None:
            return
        self.counts.unloads += len(load.victims)
        while load.victims:
            self.inventory.remove(load.victims.pop(), now)
        self.inventory.share_room(load)
        self.dirty_workers[load.device.worker] = None
        if load.copy is None:
            self._end(load, now)

    def loaded(self, load: Load, slots: int, now: float) -> None:
        if load.ending is not None:
            return
        copy = load.copy
        assert copy is not None and not load.victims
        self.note_loaded(copy.model, now - load.started)
        self.counts.loads += 1
        copy.slots = slots
        self._end(load, now)
        self.inventory.set_state(copy, READY, now)

    def note_loaded(self, model: PlacedModel, took: float) -> None:
        model.load_time += (took - model.load_time) / (3 if model.load_time else 1)
        usual = self.evictor.usual_load_time
        self.evictor.usual_load_time += (took - usual) / (16 if usual else 1)
        self.reset_backoff(model)

    def load_failed(self, load: Load, words: str | None, now: float, unsure: bool = False) -> None:
        """`words` are the server's, if the model is to blame. If `unsure`, it may still load."""
        if load.ending is not None:
            return
        self._note_failure(load, words, now, unsure)
        self._end(load, now)

    def look_up(self, now: float) -> None:
        if self.names.begin_reading(now):
            self.control.commands.append(ReadIndex())

    def set_names(self, known: Iterable[str] | None, took: float, now: float) -> None:
        """Answer a `ReadIndex`, with None if the index could not be read."""
        names = self.names
        names.end_reading(took, now)
        former, names.known = names.known, names.known if known is None else frozenset(known)
        changed = [*names.unconfirmed, *sorted(former ^ names.known)]
        names.unconfirmed.clear()
        self.dirty_models.update((self.models[n], None) for n in changed if n in self.models)

    def add_names(self, known: Iterable[str]) -> None:
        """Take in a new worker's index. That removes no name, since its repository may lag."""
        new = [name for name in known if name not in self.names.known]
        if new:
            self.names.known = self.names.known.union(new)
            self.dirty_models.update((self.models[n], None) for n in new if n in self.models)

    def set_parts(self, name: str, parts: tuple[str, ...]) -> None:
        """Note which models an ensemble calls, as a worker has shown them."""
        if self.ensembles.set_parts(name, parts):
            self.dirty_models.update(dict.fromkeys(self.binder.wanted.front()))
            self.dirty_workers.update(dict.fromkeys(self.inventory.of))

    def begin_survey(self, worker: Worker) -> None:
        device = self.inventory.of[worker]
        device.moved, device.doubts_at_survey = set(), device.doubts

    def surveyed(self, worker: Worker, found: Mapping[str, int | None], now: float) -> None:
        """`found` has the slots of each model that the worker holds, or None while one moves."""
        device = self.inventory.of[worker]
        moved, device.moved = device.moved or set(), None
        device.doubts -= device.doubts_at_survey
        for name in [*device.copies, *(name for name in found if name not in device.copies)]:
            copy = device.copies.get(name)
            if name in moved or (copy and copy.state in (State.LOADING, State.UNLOADING)):
                continue
            if name in found:
                copy = copy or self.inventory.add(self.model(name), device, State.UNSETTLED, now)
                self._correct(copy, found[name], now)
            elif copy is not None:
                self.inventory.remove(copy, now)
        self.dirty_workers[worker] = None

    # From the operator

    def configure(self, rules: Rules, now: float) -> None:
        self.evictor.rules = rules
        for model in self.models.values():
            self.binder.want(model, None, now)
            model.size = rules.size_of(model.name)  # Copies keep the size that they came with.
            self.dirty_models[model] = None
        for worker, device in self.inventory.of.items():
            self.control.set_capacity(worker, {LOADS: rules.loads_per_worker}, now)
            for copy in list(device.copies.values()):
                self.inventory.update(copy, now)

    def pin(self, name: str, pinned: bool) -> None:
        model = self.model(name)
        model.pinned = pinned
        self.dirty_models[model] = None
        self.dirty_workers.update(dict.fromkeys(model.copies))

    def unload(self, name: str, now: float, with_parts: bool = False) -> bool:
        """Each copy finishes what it has, and goes, as do the ensembles that use it.

        Return False, and do nothing, if one of them is pinned.
        """
        if (model := self.models.get(name)) is None:
            return True
        going: list[Copy] = []
        for copy in model.copies.values():
            going += with_users(copy, self.ensembles.users_on(copy.device))
            going += self.ensembles.parts_only_of(copy) if with_parts else ()
        if model.pinned or any(copy.model.pinned for copy in going):
            return False
        for copy in going:
            self._discard(copy, now)
        if not going:
            self.set_parts(name, ())  # Its files may have changed.
        return True

    def refusal_for(self, name: str, now: float) -> Ending | None:
        """Why a request for a known model would be refused, if it would."""
        model = self.models.get(name) or PlacedModel(name, self.rules.size_of(name))
        return None if model.serving else self._refusal_for(model, now)

    def reset_backoff(self, model: PlacedModel) -> None:
        model.failed_on, model.failure, model.backoff, model.retry_at = (), "", 0.0, 0.0
        self.dirty_models[model] = None

    # Deciding

    def _review_device(self, device: Device, now: float) -> None:
        worker = device.worker
        condition = worker.blocks & OUT_OF_SERVICE
        if worker.learned != device.learned:
            device.learned = dict(worker.learned)
            self._update_copies(device, now)
            self.dirty_workers[worker] = None  # Its models are reviewed first.
            return
        if condition == device.condition:
            self.binder.fill(device, now)
            return
        device.condition = condition
        self._end_reservation(device, now)
        self._update_copies(device, now)
        self.dirty_models.update(dict.fromkeys(self.binder.wanted.front()))
        self.dirty_workers[worker] = None

    def _update_copies(self, device: Device, now: float) -> None:
        moved, device.moved = device.moved, None  # Nothing moves, so a survey still holds.
        for copy in list(device.copies.values()):
            self.inventory.update(copy, now)
        device.moved = moved

    def _end_reservation(self, device: Device, now: float) -> None:
        if device.reserved_for is not None:
            self.dirty_models[device.reserved_for] = None
            self.binder.unreserve(device.reserved_for, now)

    def _review_model(self, model: PlacedModel, now: float) -> None:
        """Decide whether the model wants a copy, and when to think again."""
        for copy in [each for each in model.copies.values() if each.surplus and not each.closed]:
            self._discard(copy, now)  # It was loading, and has now taken the tickets that waited.
        if model.failed_on and not self._has_another_chance(model, now):
            model.backoff = next_backoff(model.backoff, FIRST_BACKOFF, LONGEST_BACKOFF)
            model.failed_on, model.retry_at = (), now + model.backoff
            self.look_up(now)  # The model may have been deleted.
        (self.awaited.add if model.waiting and not model.serving else self.awaited.discard)(model)
        reason, again = None, inf
        if model.serving:
            reason, again = self._review_copies(model, now)
        elif model.coming or model.name in self.names.unconfirmed:
            pass
        elif ending := self._refusal_for(model, now):
            for ticket in list(model.waiting):
                self.control.refuse(ticket, ending, now)
            again = model.retry_at if model.pinned and model.retry_at > now else inf
        elif model.waiting or model.pinned:
            reason = Reason.REQUESTED if model.waiting else Reason.PINNED

        if reason is not model.wanted or self.binder.wanted.has_changed(model):
            self.binder.want(model, reason, now)
        elif reason is not None and now >= model.wanted_since + self.rules.swap_after:
            self.binder.place(model, now)
        if model.wanted is not None and now < model.wanted_since + self.rules.swap_after:
            again = min(again, model.wanted_since + self.rules.swap_after)
        self.set_timer(model, again)

        if model.name not in self.names.known and not (model.waiting or model.copies):
            self.names.unconfirmed.pop(model.name, None)
            if not model.pinned and self.models.get(model.name) is model:
                del self.models[model.name]

    def _review_copies(self, model: PlacedModel, now: float) -> tuple[Reason | None, float]:
        again = inf
        if len(model.serving) > 1:
            if model.pinned and self.binder.wanted:  # Any one of its copies may now be evicted.
                self.dirty_workers.update(dict.fromkeys(model.copies))
            if now >= model.review_from + self.rules.drop_copy_after:
                for copy in copies.spare_copies(model, now):
                    if model.name not in self.ensembles.users_on(copy.device):
                        self._discard(copy, now)
                model.review_from, model.work = now, 0.0
            again = model.review_from + self.rules.drop_copy_after
        if not model.waiting:
            return None, again
        model.crowded_at = now
        crowded_from = copies.crowded_from(model, self.evictor.cost_of_loading(model.load_time))
        if (due := max(crowded_from, model.retry_at)) <= now:
            return Reason.CROWDED, again
        return None, min(again, due)

    def _refusal_for(self, model: PlacedModel, now: float) -> Ending | None:
        if model.name not in self.names.known and not model.coming:
            return Ending.UNKNOWN_MODEL
        if self.evictor.size_with_parts(model) > self.rules.memory:
            return Ending.MODEL_TOO_LARGE
        # While a load hangs, each further try would take the room of one more worker.
        hangs = (
            model.retry_at
            and not model.failed_on
            and any(
                copy.state is State.UNSETTLED and not self.evictor.has_given_up(copy, now)
                for copy in model.copies.values()
            )
        )
        return Ending.LOAD_FAILED if hangs or now < model.retry_at else None

    def _has_another_chance(self, model: PlacedModel, now: float) -> bool:
        if model.coming:
            return True
        is_needed = model.waiting or model.pinned
        return bool(is_needed and len(model.failed_on) < WORKERS_TRIED) and any(
            worker.in_service and self.evictor.could_hold(device, model.size, now)
            for worker, device in self.inventory.of.items()
            if worker.name not in model.failed_on and model.copies.get(worker) not in model.serving
        )

    def _discard(self, copy: Copy, now: float) -> None:
        copy.surplus = True
        if copy.state is READY:
            copy.closed = True
            copy.device.surplus[copy] = None
            self.inventory.update(copy, now)
            self.dirty_workers[copy.device.worker] = None

    def _correct(self, copy: Copy, slots: int | None, now: float) -> None:
        state = State.UNSETTLED if slots is None else READY
        if (copy.state, copy.slots) != (state, slots or 0):
            copy.slots, copy.started = slots or 0, now
            self.inventory.set_state(copy, state, now)
            if slots:
                self.reset_backoff(copy.model)

    def _note_failure(self, load: Load, words: str | None, now: float, unsure: bool) -> None:
        victims, load.victims, load.failure = load.victims, [], words or "its worker was lost"
        if load.record is not None:
            load.record.error = "load_failed"
            load.record.remark += f"; it failed: {load.failure}"
        self.inventory.share_room(load)
        # After a victim's first failure to unload, there may be room anyway, or another victim.
        is_excused = words is None or any(not victim.unload_failed for victim in victims)
        for victim in victims:
            victim.unload_failed = words is not None
            victim.closed = victim.surplus = False
            self.inventory.set_state(victim, State.UNSETTLED, now)
        if (copy := load.copy) is not None:
            if unsure and not victims:
                self.inventory.set_state(copy, State.UNSETTLED, now)
            else:
                self.inventory.remove(copy, now)
            if words is not None and not is_excused:
                self.counts.failed_loads += 1
                copy.model.failure = words
                copy.model.failed_on += (load.device.worker.name,)

    def _undo(self, load: Load, now: float) -> None:
        """The ledger has denied the load, so all is as if it had never been decided on."""
        victims, load.victims = load.victims, []
        self.inventory.share_room(load)
        for victim, (state, since) in zip(victims, load.victims_were, strict=True):
            victim.state, victim.since = state, since
            if victim.surplus and state is READY:
                load.device.surplus[victim] = None
            self.inventory.update(victim, now)
        if load.copy is not None:
            self.inventory.remove(load.copy, now)
        if load in self.binder.recent:
            self.binder.recent.remove(load)

    def _end(self, load: Load, now: float) -> None:
        assert load.lease is not None
        load.is_accounted_for = True
        self.control.finish(load.lease, Result.INCONCLUSIVE, now)
