"""What a worker's answer, or the lack of one, means. Requests, streams and jobs all ask here."""

from typing import Final

from snakeline.core.reasons import BROKE, FAILED, OK, UNSENT, Result
from snakeline.core.state import Lease
from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.wire.grpc import Status
from snakeline.wire.message import Response
from snakeline.wire.roles import Failure

_NOT_THE_WORKERS_FAULT: Final = (501, 505)
_TOO_BUSY: Final = (Status.RESOURCE_EXHAUSTED, Status.UNAVAILABLE)
_FAULTS: Final = (Status.UNKNOWN, Status.INTERNAL, Status.UNAVAILABLE, Status.DATA_LOSS)


def judge(response: Response, lease: Lease | None = None) -> Result:
    """What a response says about its worker. The lease is marked if that has too much to do."""
    status, grpc_status = response.status, response.grpc_status
    if status < 400 and (grpc_status is None or grpc_status is Status.OK):
        return OK
    if lease is not None:
        lease.was_shed = status in (429, 503) or grpc_status in _TOO_BUSY
    if (status >= 500 and status not in _NOT_THE_WORKERS_FAULT) or grpc_status in _FAULTS:
        return FAILED
    return Result.INCONCLUSIVE


def judge_failure(
    dispatcher: Dispatcher, worker: LiveWorker, failure: Failure, cause: str
) -> Result:
    """What follows when no whole response came. A worker that cannot be reached is marked down.

    UNSENT work may always go to another worker, and work that BROKE only if it is repeatable.
    INCONCLUSIVE work is in a protocol that the worker does not speak, so it would fail again.
    """
    if failure is Failure.UNREACHABLE:
        dispatcher.mark_down(worker, f"cannot connect: {cause}")
    if failure is Failure.WRONG_PROTOCOL:
        return Result.INCONCLUSIVE
    return BROKE if failure is Failure.BROKE else UNSENT


def may_have_lost_model(response: Response) -> bool:
    """A worker answers so both to a bad path and for a model that it no longer holds."""
    return response.status == 404 or response.grpc_status is Status.NOT_FOUND
