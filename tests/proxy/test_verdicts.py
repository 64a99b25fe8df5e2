"""What an answer says about its worker, which decides containment and all that is learned."""

import pytest

from snakeline.core.reasons import FREE, Result
from snakeline.core.state import Lease, Ticket, Worker
from snakeline.proxy.verdicts import judge
from snakeline.wire.grpc import Status
from snakeline.wire.message import Response


@pytest.mark.parametrize(
    ("status", "grpc_status", "verdict", "shed"),
    [
        (200, None, Result.OK, False),
        (422, None, Result.INCONCLUSIVE, False),
        (429, None, Result.INCONCLUSIVE, True),
        (500, None, Result.FAILED, False),
        (501, None, Result.INCONCLUSIVE, False),
        (200, Status.OK, Result.OK, False),
        (200, Status.INVALID_ARGUMENT, Result.INCONCLUSIVE, False),
        (200, Status.RESOURCE_EXHAUSTED, Result.INCONCLUSIVE, True),
        (200, Status.INTERNAL, Result.FAILED, False),
    ],
)
def test_an_answer_is_judged_by_both_statuses(status, grpc_status, verdict, shed):
    response = Response(status)
    response.grpc_status = grpc_status
    lease = Lease(Ticket(), Worker("w", {}), FREE, 0.0)
    assert (judge(response, lease), lease.was_shed) == (verdict, shed)
