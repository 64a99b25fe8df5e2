"""The caller of a split stream, as one of its requests sees it."""

from collections.abc import Callable

from snakeline.dispatch.sequences import Sequence
from snakeline.proxy.inspection import Facts
from snakeline.proxy.streams.replies import ReplyFinder
from snakeline.proxy.streams.stream import InferenceStream
from snakeline.wire.grpc import Status
from snakeline.wire.message import Response
from snakeline.wire.problem import Problem
from snakeline.wire.roles import Caller, Responder
from snakeline.wire.spool import Spool


class Part(Caller):
    def __init__(self, stream: InferenceStream, facts: Facts, on_more: Callable[[], None]) -> None:
        self.responder: Responder | None = None
        self.address = stream.reply.caller.address if stream.reply.caller else b""
        self.call, self._model = facts.call, facts.model
        self.held = Spool(stream.response_room)
        self.response: Response | None = None
        self.problem: Problem | None = None
        self.sequence: Sequence | None = None
        self._has_an_error_reply = False
        self.finder = ReplyFinder()
        self.done = False
        self._stream, self._on_more = stream, on_more

    def is_behind(self) -> bool:
        return False

    def respond(self, response: Response, data: bytes, last: bool) -> bool:
        self.response, self.problem = response, response.problem
        return self.send(response, data, last)

    def send(self, response: Response, data: bytes, last: bool) -> bool:
        has_room = True
        for piece, reply, _ in self.finder.feed(data, self._stream.on_triton):
            has_room = self.held.append(piece)
            if reply.is_error and self.sequence is not None:
                self.sequence.note_rejection()
            self._has_an_error_reply |= reply.is_error
        if last:
            self.done, self.responder = True, None
            if self._has_an_error_reply and response.grpc_status in (None, Status.OK):
                whole = self._stream.reply  # It has passed for a success so far.
                whole.tally.accounts.of(whole.tenant, self._model).errors += 1
        self._on_more()
        return has_room or not self.held.size

    def inform(self, response: Response) -> None:
        pass

    def cut_off(self, problem: Problem) -> None:
        self.problem, self.done, self.responder = problem, True, None
        self._on_more()
