from math import inf

import pytest

from snakeline.core.state import Ticket
from snakeline.proxy.refusal_pace import RefusalPace
from tests.support.raw import post
from tests.support.running import until


def test_refusals_are_instant_until_they_come_in_a_storm():
    def delay(now, deadline=inf, waited=0):
        ticket = Ticket(deadline=deadline)
        ticket.arrived, ticket.ended = now - waited, now
        return pace.delay(ticket)

    pace = RefusalPace()
    assert not any(delay(100 + number / 150) for number in range(1500))
    delays = [delay(200) for _ in range(1000)]
    assert not any(delays[:199]) and delays[300] == pytest.approx(0.5, abs=0.01)
    assert max(delays) == 1 and delay(200, deadline=200.5) == pytest.approx(0.45)
    assert delay(200, waited=0.75) == 0.25 and delay(202) == 0


def test_each_caller_of_a_storm_is_told_why(proxy, worker, raw):
    running = proxy(worker, "--slots", 1, "--queue-limit", 0)
    raw(running, post("/work?gate=never"))
    until(lambda: worker.running)
    callers = [raw(running, post()) for _ in range(500)]
    callers.pop().close()
    assert {each.answer().status for each in callers} == {503}
