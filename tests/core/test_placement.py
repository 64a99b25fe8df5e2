"""Placement on virtual time, checked against workers that keep their own records."""

import random
from collections import Counter

import pytest

from snakeline.core.blocks import DOWN, DRAINED
from snakeline.core.build import FullScheduler
from snakeline.core.commands import Abandon, Refuse, Start
from snakeline.core.control import Policy
from snakeline.core.model import need_of
from snakeline.core.need import CALLS, NO_SLOT, Need
from snakeline.core.placement.names import ReadIndex
from snakeline.core.placement.records import Load
from snakeline.core.placement.rules import Rules
from snakeline.core.reasons import Ending, Result
from snakeline.core.state import Ticket, Worker
from tests.support import invariants, placement_invariants

NAMES = "ABCDEFGH"


class Fleet:
    def __init__(self, count, slots=1, parts=None, **rules):
        """`parts` lists each ensemble's, with those of any ensemble among them."""
        self.now, self.parts = 0.0, parts or {}
        self.scheduler = FullScheduler(Policy(1000, 10_000, 600, 0), Rules(**rules))
        self.placement = self.scheduler.placement
        self.placement.add_names(NAMES)
        self.slots, self.held = slots, {}
        self.running, self.loading, self.loaded, self.tickets = [], [], [], []
        self.is_reading = self.knows_parts = False
        for number in range(count):
            self.add(f"w{number}")

    def add(self, name):
        worker = Worker(name, {CALLS: self.slots})
        self.held[worker] = set()
        self.scheduler.add_worker(worker, self.now)
        self.scheduler.set_block(worker, DOWN, False, self.now)
        self.obey()

    def ask(self, names):
        for name in names:
            self.tickets.append(Ticket(None, need_of(name, is_placed=True)))
            self.scheduler.submit(self.tickets[-1], self.now)
            self.obey()
        return self.tickets[-1]

    def finish(self, position=0, result=Result.OK):
        self.scheduler.finish(self.running.pop(position), result, self.now)
        self.obey()

    def finish_load(self, position=0, failure=None, unsure=False):
        load = self.loading[position]
        held, rules = self.held[load.device.worker], self.placement.rules
        if load.victims and not failure:
            for victim in load.victims:
                held.discard(victim.model.name)
                assert not any(victim.model.name in self.parts.get(name, ()) for name in held)
            self.placement.unloaded(load, self.now)
        elif failure:
            self.placement.load_failed(load, failure, self.now, unsure)
        else:
            name = load.copy.model.name
            parts = self.parts.get(name, "")
            held.update(name, parts)
            if self.knows_parts or not self.parts:
                most_parts = max(len(self.parts.get(each, "")) for each in held)
                assert len(held) <= max(rules.models_per_worker, 1 + most_parts)
                assert sum(map(rules.size_of, held)) <= rules.memory
            if parts:
                self.survey(load.device.worker)
            self.loaded.append(name)
            self.placement.loaded(load, self.slots, self.now)
        if load.ending:
            self.loading.remove(load)
        self.obey()

    def survey(self, worker):
        for name in self.held[worker]:
            self.placement.set_parts(name, tuple(self.parts.get(name, ())))
        self.placement.begin_survey(worker)
        self.placement.surveyed(
            worker, dict.fromkeys(sorted(self.held[worker]), self.slots), self.now
        )
        self.obey()

    def wait(self, seconds):
        self.now += seconds
        self.scheduler.tick(self.now)
        self.obey()

    def run(self, load_time=1.0, work=0.01):
        while self.running or self.loading:
            self.wait(work if self.running else load_time)
            self.finish() if self.running else self.finish_load()

    def obey(self):
        for name in self.parts if self.knows_parts else ():
            self.placement.set_parts(name, tuple(self.parts[name]))
        self.scheduler.settle(self.now)
        while self.scheduler.commands:
            match self.scheduler.commands.popleft():
                case Start(lease) if isinstance(lease.ticket, Load):
                    in_use = {x.ticket.need.model for x in self.running if x.worker is lease.worker}
                    assert not in_use & {victim.model.name for victim in lease.ticket.victims}
                    self.loading.append(lease.ticket)
                case Start(lease):
                    assert lease.ticket.need.model in self.held[lease.worker]
                    self.running.append(lease)
                case Abandon(lease) if isinstance(lease.ticket, Load):
                    self.loading.remove(lease.ticket)
                case Abandon(lease):
                    self.running.remove(lease)
                case ReadIndex():
                    self.is_reading = True
                case Refuse(ticket, ending):
                    assert ticket.ending is ending
        assert list(invariants.violations(self.scheduler)) == []
        assert list(placement_invariants.violations(self.placement, self.now)) == []

    def answer_reading(self):
        self.is_reading = False
        self.placement.set_names(NAMES, 0.01, self.now)
        self.obey()

    def copies(self, name):
        return sum(name in held for held in self.held.values())


def test_requests_are_grouped_by_model_when_room_is_short():
    fleet = Fleet(1, models_per_worker=1)
    fleet.ask("ABAACABC")
    fleet.run()
    assert fleet.loaded == ["A", "B", "C"]
    assert {ticket.ending for ticket in fleet.tickets} == {Ending.ANSWERED}


def test_an_endless_model_gives_way_at_the_age_limit():
    fleet = Fleet(1, models_per_worker=1, swap_after=10)
    fleet.ask("AA")
    fleet.finish_load()
    rare = fleet.ask("C")
    while not fleet.loading:
        fleet.wait(0.5)
        fleet.ask("A")
        fleet.finish()
    assert 10 <= fleet.now <= 11
    fleet.run()
    assert rare.ending is Ending.ANSWERED and fleet.loaded == ["A", "C", "A"]


@pytest.mark.parametrize("room", [1, 2])
def test_a_model_with_a_websocket_is_not_told_to_give_way(room):
    fleet = Fleet(1, slots=2, models_per_worker=room, swap_after=10)
    socket = Ticket(None, need_of("A", NO_SLOT, is_placed=True))
    fleet.scheduler.submit(socket, fleet.now)
    fleet.obey()
    fleet.wait(1)
    fleet.finish_load()
    if room == 2:  # This model is busy too, and dearer to lose, but its work will end.
        fleet.ask("B")
        fleet.wait(100)
        fleet.finish_load()
    rare = fleet.ask("C")
    fleet.wait(11)
    assert fleet.ask("A").lease is not None
    while len(fleet.running) > 1:
        fleet.finish(1)
    assert bool(fleet.loading) == (room == 2)
    fleet.run()
    assert rare.ending is Ending.ANSWERED


def test_a_model_serves_those_it_was_loaded_for_however_late_the_others_are():
    fleet = Fleet(1, models_per_worker=1, swap_after=1)
    fleet.ask("AAABBB")
    fleet.run(load_time=30, work=5)
    assert fleet.loaded == ["A", "B"]


def test_a_hot_model_gains_copies_and_loses_them():
    fleet = Fleet(4, models_per_worker=3)
    fleet.ask("A" * 10)
    fleet.run(work=0.05)
    assert fleet.copies("A") == 1
    fleet.ask("A" * 50)
    assert len(fleet.loading) == 2  # Three copies bring 2.5 s of work under the load's 1 s.
    fleet.run(work=0.05)
    assert fleet.copies("A") == 3
    fleet.wait(61)
    fleet.run()
    assert fleet.copies("A") == 1


def test_a_large_model_without_room_blocks_no_small_one_and_is_not_starved_by_them():
    fleet = Fleet(1, slots=4, memory=10, sizes={"*": 2, "H": 9})
    fleet.ask("A")
    fleet.finish_load()
    large = fleet.ask("H")
    fleet.ask("B")
    assert [load.copy.model.name for load in fleet.loading] == ["B"]
    fleet.finish_load()
    fleet.wait(11)
    fleet.ask("C")
    fleet.run()
    assert fleet.loaded == ["A", "B", "H", "C"] and large.ending is Ending.ANSWERED


def test_what_is_slow_to_load_is_kept_and_what_is_large_goes():
    fleet = Fleet(1, models_per_worker=2)
    for name, load_time in (("A", 20), ("B", 1), ("C", 1)):
        fleet.ask(name)
        fleet.run(load_time)
    assert [*fleet.held.values()] == [{"A", "C"}]

    fleet = Fleet(1, memory=10, sizes={"*": 2, "A": 6})
    for name in "ABCD":
        fleet.ask(name)
        fleet.run()
    assert [*fleet.held.values()] == [{"B", "C", "D"}]


def test_a_load_that_hangs_takes_the_room_of_two_workers_and_no_more():
    fleet = Fleet(4, models_per_worker=1)
    first = fleet.ask("A")
    for _ in range(2):
        fleet.finish_load(failure="no answer", unsure=True)
    fleet.wait(400)
    assert [first.ending, fleet.ask("A").ending] == [Ending.LOAD_FAILED] * 2 and not fleet.loading
    for worker in fleet.held:
        fleet.survey(worker)
    assert fleet.ask("A").ending is None and fleet.loading


def test_a_failed_load_does_not_await_a_worker_that_pins_have_filled():
    fleet = Fleet(2, models_per_worker=1)
    fleet.placement.pin("A", True)
    fleet.obey()
    fleet.run()
    ticket = fleet.ask("B")
    fleet.finish_load(failure="for once")
    assert ticket.ending is Ending.LOAD_FAILED
    fleet.wait(6)
    fleet.ask("B")
    fleet.run()
    assert fleet.loaded == ["A", "B"]


def test_retries_that_await_another_worker_hold_up_no_other_load():
    fleet = Fleet(2, models_per_worker=9)
    fleet.ask("ABCDEFGH")
    for _ in range(6):
        fleet.finish_load(1, failure="no")
    assert [load.copy.model.name for load in fleet.loading] == ["A", "H"]


def test_a_failed_unload_is_not_held_against_the_model_that_wanted_the_room():
    fleet = Fleet(1, models_per_worker=2)
    for name in "AB":
        fleet.ask(name)
        fleet.run()
    ticket = fleet.ask("C")
    fleet.finish_load(failure="it will not go")
    fleet.run()
    assert ticket.ending is Ending.ANSWERED


def test_an_unload_during_a_load_is_carried_out_after_it():
    fleet = Fleet(1, models_per_worker=2)
    ticket = fleet.ask("A")
    fleet.placement.unload("A", fleet.now)
    fleet.run()
    assert ticket.ending is Ending.ANSWERED and not fleet.copies("A")


def test_made_up_names_leave_nothing_behind():
    fleet = Fleet(1, models_per_worker=1)
    fleet.ask(["x", "y"])
    fleet.answer_reading()
    fleet.ask([f"z{number}" for number in range(50)])
    assert {ticket.ending for ticket in fleet.tickets} == {Ending.UNKNOWN_MODEL}
    assert not (fleet.is_reading or fleet.placement.models or fleet.placement.names.unconfirmed)
    assert len(fleet.scheduler.index.subqueues) == 1


def test_a_survey_that_a_move_overtook_changes_nothing():
    fleet = Fleet(1, models_per_worker=1)
    (worker,) = fleet.held
    fleet.ask("A")
    fleet.run()
    fleet.placement.begin_survey(worker)
    fleet.ask("B")
    fleet.run()
    fleet.placement.surveyed(worker, {"A": 1}, fleet.now)
    assert list(fleet.placement.inventory.of[worker].copies) == ["B"]


def serve(fleet, names):
    for name in names:
        fleet.ask(name)
        fleet.run()


def test_an_ensembles_idle_parts_outlast_models_that_are_used_less_than_it():
    fleet = Fleet(1, models_per_worker=4, parts={"E": "AB"})
    serve(fleet, "EECEEDEEFEE")
    assert fleet.loaded == ["E", "C", "D", "F"] and [*fleet.held.values()] == [set("EABF")]


def test_a_busy_or_pinned_ensemble_keeps_its_parts_and_theirs():
    fleet = Fleet(1, models_per_worker=3, parts={"F": "EA", "E": "A"})
    serve(fleet, "F")
    fleet.ask("FC")
    assert fleet.running and not fleet.loading
    fleet.placement.pin("F", True)
    fleet.wait(60)
    fleet.run()
    assert fleet.loaded == ["F"] and not fleet.placement.unload("A", fleet.now)


def test_room_is_made_for_the_parts_that_an_ensemble_lacks():
    fleet = Fleet(1, memory=8, sizes={"*": 2, "H": 8}, parts={"E": "AB"})
    serve(fleet, "EHACD")
    fleet.ask("E")
    assert [victim.model.name for victim in fleet.loading[0].victims] in (["C"], ["D"])


def test_an_ensemble_over_the_count_gets_a_worker_and_one_over_the_memory_is_refused():
    fleet = Fleet(1, models_per_worker=1, parts={"E": "AB"})
    serve(fleet, "EEECEEE")
    assert fleet.loaded == ["E", "C", "E"] and [*fleet.held.values()] == [set("EAB")]

    fleet = Fleet(1, memory=4, sizes={"*": 2}, parts={"E": "AB"})
    serve(fleet, "EE")
    assert [each.ending for each in fleet.tickets] == [Ending.ANSWERED, Ending.MODEL_TOO_LARGE]


def test_an_unload_takes_along_what_needs_the_model_and_on_request_what_only_it_needs():
    fleet = Fleet(1, parts={"E": "AB", "F": "BC"})
    serve(fleet, "EF")
    fleet.placement.unload("E", fleet.now, with_parts=True)
    fleet.obey()
    fleet.run()
    assert [*fleet.held.values()] == [set("FBC")]
    fleet.placement.unload("B", fleet.now)
    fleet.obey()
    fleet.run()
    assert [*fleet.held.values()] == [{"C"}]


def test_a_part_is_no_spare_copy_where_an_ensemble_needs_it():
    fleet = Fleet(2, models_per_worker=2, parts={"E": "A", "F": "A"})
    serve(fleet, "EF")
    fleet.wait(61)
    fleet.run()
    assert [*fleet.held.values()] in ([set("EA"), set("FA")], [set("FA"), set("EA")])


@pytest.mark.parametrize(
    ("seed", "parts"),
    [
        *((seed, {}) for seed in [*range(60), 249, 518, 698]),
        *((seed, {"E": "D", "F": "ED", "G": "DH"}) for seed in [*range(10), 23, 47, 88]),
    ],
)
def test_any_events_keep_the_books_true_and_strand_nothing(seed, parts):
    chance = random.Random(seed)
    # An ensemble's first load takes room unannounced, and might cross the unload of a part.
    is_surprised = parts and not seed % 2
    fleet = Fleet(
        chance.randint(1, 6),
        slots=chance.randint(1, 2),
        models_per_worker=chance.randint(1, 3),
        memory=chance.choice([8, 100]),
        loads_per_worker=chance.randint(1, 1 if is_surprised else 2),
        sizes={"*": 2, "A": 5, "B": 7, "C": 9},
        parts=parts,
    )
    fleet.knows_parts = not is_surprised
    scheduler, placement = fleet.scheduler, fleet.placement
    for step in range(400):
        roll, worker, name = chance.random(), chance.choice([*fleet.held]), chance.choice(NAMES)
        if roll < 0.25:
            fleet.ask(chance.choice([name, name, "D" * 4, "?"]))
        elif roll < 0.5 and fleet.running:
            result = chance.choice([*Result, Result.OK, Result.OK])
            fleet.finish(chance.randrange(len(fleet.running)), result)
        elif roll < 0.7 and fleet.loading:
            failure = "no" if chance.random() < 0.1 else None
            fleet.finish_load(chance.randrange(len(fleet.loading)), failure, chance.random() < 0.3)
        elif roll < 0.8:
            fleet.wait(chance.choice([0.01, 0.5, 3, 20]))
        elif roll < 0.83 and fleet.tickets:
            scheduler.leave(chance.choice(fleet.tickets[-5:]), fleet.now)
            fleet.obey()
        elif roll < 0.87:
            scheduler.set_block(worker, DOWN, chance.random() >= 0.7, fleet.now)
            scheduler.set_block(worker, DRAINED, chance.random() < 0.2, fleet.now)
            fleet.obey()
        elif roll < 0.88:
            scheduler.remove_worker(worker, fleet.now)
            del fleet.held[worker]
            fleet.add(f"new{step}")
        elif roll < 0.9:
            placement.pin("E", chance.random() < 0.5)
            fleet.obey()
        elif roll < 0.92:
            placement.unload(name, fleet.now)
            fleet.obey()
        elif roll < 0.96:
            fleet.survey(worker)
        elif fleet.is_reading:
            fleet.answer_reading()

    placement.pin("E", False)
    for worker in fleet.held:
        scheduler.set_block(worker, DOWN, False, fleet.now)
        scheduler.set_block(worker, DRAINED, False, fleet.now)
        fleet.survey(worker)
    for _ in range(5):
        fleet.answer_reading()
        fleet.run()
        fleet.wait(15)
    endings = Counter(ticket.ending for ticket in fleet.tickets)
    assert endings[Ending.ANSWERED] and not endings[None]


def test_a_model_that_runs_only_a_batch_gives_way_without_delay():
    fleet = Fleet(1, models_per_worker=1)
    for _ in range(5):
        line = Ticket(None, need_of("A", Need(background=True), is_placed=True))
        line.is_spare = True
        fleet.scheduler.submit(line, fleet.now)
        fleet.obey()
    fleet.finish_load()
    fleet.scheduler.submit(Ticket(None, need_of("B", is_placed=True)), fleet.now)
    fleet.obey()
    fleet.finish()
    assert fleet.loading


@pytest.mark.parametrize("is_a_job", [False, True])
def test_a_backlog_of_jobs_gives_way_to_a_request_but_not_to_another_backlog(is_a_job):
    fleet = Fleet(1, models_per_worker=1)
    for name, background in [("A", True)] * 5 + [("B", is_a_job)]:
        need = need_of(name, Need(background=background), is_placed=True)
        fleet.scheduler.submit(Ticket(None, need), fleet.now)
        fleet.obey()
    fleet.finish_load()
    fleet.wait(11)
    fleet.finish()
    assert bool(fleet.loading) != is_a_job
