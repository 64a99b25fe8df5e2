"""A WebSocket whose lease takes no slot, but keeps its model loaded and counts for its tenant."""

from snakeline.core.reasons import UNSENT, Ending, Result
from snakeline.core.state import Lease, Ticket
from snakeline.dispatch.live_worker import LiveWorker
from snakeline.proxy import problems, tickets
from snakeline.proxy.naming import in_query
from snakeline.proxy.renaming import name_on, rename_in_query
from snakeline.proxy.reply import Reply
from snakeline.proxy.routing import Destination
from snakeline.proxy.slotless import SlotlessRequest


class ModelSocket(SlotlessRequest):
    def __init__(
        self, reply: Reply, destination: Destination, deadline: float, stall: float, ticket: Ticket
    ) -> None:
        super().__init__(reply, destination, deadline, False, stall, "")
        self._ticket, ticket.owner = ticket, self
        self._leased: tuple[Lease, LiveWorker] | None = None

    def start(self, lease: Lease, worker: LiveWorker) -> None:
        self._leased = lease, worker
        lease.may_never_end = True
        worker.websocket_leases += 1
        self.reply.note_start(lease)
        request = self.reply.request
        if self._destination.dispatcher.catalog.own_model and (name := in_query(request)):
            rename_in_query(request, name_on(worker, name))
        self._send(worker)

    def refuse(self, ending: Ending) -> None:
        if self._leased is None:
            self.reply.note_wait_in_vain(self._ticket)
        if self._tunnel is None:
            self._give_up(problems.for_ticket(self._ticket, ending, self._destination))
        else:
            self._tunnel.close()

    def abandon(self) -> None:
        self.refuse(Ending.WORKER_BROKE)

    def _attempt(self) -> None:
        if self._leased is None:
            tickets.submit(self._destination, self._ticket)
        else:
            self._release(UNSENT)

    def _close(self) -> None:
        super()._close()
        if self._ticket.owner is not None:
            tickets.close(self._destination, self._ticket, None)
            self._destination.dispatcher.leave(self._ticket)
            self._release(Result.INCONCLUSIVE)

    def _release(self, result: Result) -> None:
        if self._leased is not None:
            (lease, worker), self._leased = self._leased, None
            worker.websocket_leases -= 1
            self._destination.dispatcher.release(lease, result)
