"""Read a request's body between the loop's turns, before or beside its inspection."""

from typing import TypeVar

from snakeline.pacing import STEP, Steps, paced
from snakeline.proxy.bodies import is_compressed
from snakeline.wire.message import Request

T = TypeVar("T")


def may_take_steps(request: Request) -> bool:
    return request.body is not None and (request.body.size > STEP or is_compressed(request))


async def read(steps: Steps[T], request: Request) -> T:
    """Compressed bodies go one after another, since a small one may inflate to any size."""
    if is_compressed(request):
        return await paced(steps, STEP + 1, "of unknown size")
    return await paced(steps, 0 if request.body is None else request.body.size)
