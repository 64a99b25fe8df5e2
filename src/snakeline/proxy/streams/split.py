"""An inference stream whose requests each go to the next free worker.

Each request is sent as a stream of its own, which is then half-closed. The worker ends that stream
after its last reply, however many there are, so nothing has to be matched up.
"""

from collections import deque

from snakeline.dispatch.sequences import sequence_of
from snakeline.proxy import findings, tickets
from snakeline.proxy.inspection import Facts
from snakeline.proxy.queued import QueuedRequest
from snakeline.proxy.reply import Reply
from snakeline.proxy.routing import Destination
from snakeline.proxy.streams.part import Part
from snakeline.proxy.streams.stream import InferenceStream
from snakeline.wire.grpc_messages import Messages
from snakeline.wire.problem import Problem
from snakeline.wire.spool import Room, Spool


class SplitStream(InferenceStream):
    def __init__(
        self, reply: Reply, destination: Destination, deadline: float, rooms: tuple[Room, Room]
    ) -> None:
        super().__init__(reply, destination, deadline, rooms)
        self._parts: deque[Part] = deque()  # In order; only the first may speak to the caller.
        self._waiting: dict[Reply, int] = {}  # The sizes of requests that have no worker yet.
        self._count = 0
        self._blocked = False
        self._passing = False

    def caller_caught_up(self) -> None:
        self._blocked = False
        self.pass_on()

    def pass_on(self) -> None:
        """Send the caller all that is now in turn."""
        if self._passing:
            return
        self._passing = True
        while self._parts and not self._blocked:
            part = self._parts[0]
            if part.held.size:
                self._blocked = not self._send(part.held.pop(), part.response)
            elif part.done:
                self._conclude(self._parts.popleft())
            else:
                if part.responder is not None:
                    part.responder.caller_caught_up()
                break
        self._passing = False
        self.caller_sent_more()

    def _can_take(self) -> bool:
        self._waiting = {reply: size for reply, size in self._waiting.items() if reply.is_waiting}
        return self._has_room(len(self._parts), sum(self._waiting.values()))

    def _is_idle(self) -> bool:
        return not (self._parts or self._passing)

    def _take(self, message: Spool, facts: Facts) -> None:
        request = self.reply.request.copy()
        request.messages = Messages()
        request.messages.put(message)
        request.complete = request.messages.ended = True
        request.noted = dict(request.noted)
        findings.note_model(request, facts.model)
        self._count += 1
        self._parts.append(part := Part(self, facts, self.pass_on))
        reply = self.reply.for_part(request, part, self._count)

        ticket = tickets.make(self.destination, request, facts, reply.record, self._deadline)
        if isinstance(ticket, Problem):
            request.drop_body()
            reply.fail(ticket)
            return
        part.sequence = sequence_of(ticket)
        self._waiting[reply] = message.size
        repeatable = self.destination.is_idempotent(request.method, self.reply.path)
        part.responder = queued = QueuedRequest(reply, self.destination, ticket, repeatable)
        queued.begin()

    def _taken_all(self) -> None:
        if self._is_idle():
            self._end()

    def _conclude(self, part: Part) -> None:
        if part.problem is not None:
            # After a part of a reply, the caller could not find the start of the next message.
            notice = (
                self._error_reply(part.call, part.problem) if part.finder.between_replies else None
            )
            if notice is None:
                self.fail(part.problem)
            else:
                self._blocked = not self._send(notice)
        elif part.response is not None and part.response.grpc_status:
            self._end(part.response)

    def _drop_requests(self) -> None:
        while self._parts:
            part = self._parts.pop()  # In reverse, so that no freed slot starts the next part.
            part.held.clear()
            if part.responder is not None:
                part.responder.caller_left()
