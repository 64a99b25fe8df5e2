"""Show a caller the progress of one worker at a time, while several pull or create a model."""

import json

from snakeline.proxy.own_answer import Answer
from snakeline.proxy.replicas.call import ReplicaCall
from snakeline.proxy.reply import Reply
from snakeline.wire.message import Response
from snakeline.wire.problem import Problem


class Progress:
    def __init__(self, reply: Reply) -> None:
        self.head: Response | None = None  # Set once it has been sent.
        self._reply = reply
        self._shown: ReplicaCall | None = None
        self._has_room = True

    def tell(self, call: ReplicaCall, lines: bytes) -> None:
        if self._shown is None or self._shown.done.done():
            self._shown = call
        # A caller that has fallen far behind gets only the outcome.
        if call is self._shown and self._has_room and self._reply.caller is not None:
            if self.head is None:
                self.head = Response(200, b"OK")
                self.head.set_headers(list(call.response.headers))
            self._has_room = self._reply.send(self.head, lines, False)

    def end_with(self, problem: Problem) -> Answer:
        """Once the status has been sent, Ollama's clients look for an error in the last line."""
        if self.head is None:
            return problem
        self._reply.record.error = problem.code
        return self.head, json.dumps({"error": problem.detail}).encode() + b"\n"
