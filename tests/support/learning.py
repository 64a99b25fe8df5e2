"""Workers with a true capacity that they do not state, and the calls from which it is learned."""

import threading
import time
from collections import deque
from contextlib import contextmanager, nullcontext

from tests.support.raw import post
from tests.support.repository import RepositoryStandIn, _reply
from tests.support.running import until
from tests.support.standin import StandIn

CALL_TIME = 0.15  # On a busy machine, the round trip would earn shorter calls a second slot.


def make_serial(worker):
    """It takes whatever it is sent, and works on one call at a time. `running` counts them all.

    Calls to `/free` need no turn.
    """
    line, moved = deque(), threading.Condition()

    @contextmanager
    def turn():
        """A plain lock lets a later call pass one that waits, which looks like a second slot."""
        with moved:
            line.append(mine := object())
            moved.wait_for(lambda: line[0] is mine)
        try:
            yield
        finally:
            with moved:
                line.popleft()
                moved.notify_all()

    def in_turn(call):
        with nullcontext() if call.target.startswith("/free") else turn():
            if "gate" in call.query:
                worker._pass(call.query["gate"])
            time.sleep(float(call.query.get("seconds", CALL_TIME)))
        worker._end(call)
        return _reply(call, 200, {"worker": worker.name})

    worker.script = in_turn
    return worker


class UnconfiguredRepository(RepositoryStandIn):
    """Like MLServer, it shows no model's configuration."""

    def _answer(self, call):
        path = call.target.partition("?")[0]
        if path.endswith("/config"):
            return _reply(call, 404, {})
        if path.endswith("/infer"):
            return StandIn._answer(self, call)
        return super()._answer(call)


def slots_of(running, pool=None):
    return [worker["slots"] for worker in running.workers(pool).values()]


def call_until(background, call, is_learned, callers=4):
    """Noise can only add rounds. Each ends before the verdict, so that no trial is under way."""

    def one_round():
        for each in [background(call) for _ in range(callers)]:
            each.result()
        return is_learned()

    until(one_round)


def widen(running, workers, raw, gates):
    """Two streams at once on each worker show that it is wide, whatever the machine's speed."""
    target = "/work?events=second,widened"
    streams = [raw(running, post(target)) for _ in range(2 * len(workers))]
    for each in streams:
        each.read_until(b"data: first")
    gates.open("second")
    until(lambda: min(slots_of(running)) > 8)
    gates.open("widened")
    for each in streams:
        each.read_until(b"0\r\n\r\n")
    running.until_pool(running=0)
