"""A scheduler that a test moves by hand, one event at a time, on made-up time."""

from snakeline.core.blocks import DOWN
from snakeline.core.build import FullScheduler
from snakeline.core.control import Policy
from snakeline.core.need import ANY_SLOT, CALLS
from snakeline.core.reasons import Result
from snakeline.core.state import Ticket, Worker
from tests.support.invariants import violations


class Bench:
    def __init__(self, *slots, queue_limit=1000, rules=None):
        self.scheduler = FullScheduler(Policy(queue_limit, 300, 600, 1), rules)
        self.now = 0.0
        self.workers = [self.add(f"w{n}", {CALLS: each}) for n, each in enumerate(slots)]

    def add(self, name, capacity):
        worker = Worker(name, capacity)
        self.tell("add_worker", worker)
        self.tell("set_block", worker, DOWN, False)
        return worker

    def tell(self, event, *arguments):
        getattr(self.scheduler, event)(*arguments, self.now)
        self.settle()

    def settle(self):
        self.scheduler.settle(self.now)
        assert list(violations(self.scheduler)) == []

    def submit(self, **options):
        self.tell("submit", ticket := Ticket(**options))
        return ticket

    def finish(self, ticket, result=Result.OK):
        worker = ticket.lease.worker
        self.tell("finish", ticket.lease, result)
        return worker.name

    def wait(self, seconds):
        self.now += seconds
        self.tell("tick")

    def serve_on(self, worker, result=Result.OK, need=ANY_SLOT, **marks):
        """One call of 50 ms, after any rest of the worker's. `marks` are for its lease."""
        options = {name: marks.pop(name) for name in ("kind", "hints") if name in marks}
        ticket = self.submit(need=need._replace(worker=worker.name), **options)
        while ticket.lease is None:
            self.wait(0.05)
        self.wait(0.05)
        for name, value in marks.items():
            setattr(ticket.lease, name, value)
        self.finish(ticket, result)

    def eject(self, worker, peer):
        for _ in range(8):
            self.serve_on(worker, Result.FAILED)
            if worker.is_ejected:
                return
            self.serve_on(peer)
        raise AssertionError("it is not ejected")

    def told(self, kind):
        return [each for each in self.scheduler.commands if isinstance(each, kind)]
