"""The answer to OPTIONS on a Python model's method: how many calls the pool runs at once."""

from snakeline.core.need import Need
from snakeline.proxy.reply import Reply
from snakeline.proxy.routing import Destination
from snakeline.wire.message import Response
from snakeline.wire.problem import Problem


class CapacityAnswer:
    """A caller with many calls to make can then fill the slots without flooding the queue."""

    def __init__(self, reply: Reply, destination: Destination, need: Need) -> None:
        self._reply = reply
        self._capacity = (need.batching.most if need.batching else 1) * sum(
            min(worker.capacity[resource] for resource, _ in need.claims)
            for worker in destination.dispatcher.workers
            if not worker.draining
        )

    def begin(self) -> None:
        response = Response(200, b"OK")
        response.length = b"0"
        response.headers = [
            (b"Allow", b"OPTIONS, POST"),
            (b"Snakeline-Capacity", b"%d" % self._capacity),
        ]
        self._reply.request.drop_body()
        self._reply.send(response, b"", True)

    def caller_left(self, problem: Problem | None = None) -> None:
        self._reply.lose(problem)

    def caller_caught_up(self) -> None: ...

    def caller_sent_more(self) -> None: ...
