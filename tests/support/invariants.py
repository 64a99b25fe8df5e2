"""Check a scheduler's records against a slow recount."""

from collections import Counter
from collections.abc import Iterator

from snakeline.core.blocks import EJECTED, ON_TRIAL, RESTING
from snakeline.core.build import FullScheduler
from snakeline.core.queue.fair_order import rank
from snakeline.core.queue.subqueue import SubQueue
from snakeline.core.state import Lease, Worker


def violations(scheduler: FullScheduler) -> Iterator[str]:
    """Everything that is wrong. Between events there must be nothing."""
    workers = list(scheduler.index.workers.values())
    subqueues = scheduler.index.subqueues.values()
    for worker in workers:
        yield from _worker_violations(scheduler, worker)
    for subqueue in subqueues:
        yield from _subqueue_violations(scheduler, subqueue, workers)
    yield from _policy_violations(scheduler, workers)
    yield from _cache_violations(scheduler)
    yield from _quota_violations(scheduler, workers)
    queue = scheduler.queue
    if queue.length + len(queue.aside) != len(list(queue)):
        yield "the count of waiting tickets is wrong"
    in_background = (
        sum(ticket.need.background for ticket in queue if ticket not in queue.aside),
        sum(lease.ticket.need.background for worker in workers for lease in worker.leases),
    )
    if (queue.in_background, queue.running_in_background) != in_background:
        yield "the counts of background tickets are wrong"
    usable = [worker for worker in workers if worker.ready and not worker.draining]
    if usable and all(worker.blocks & EJECTED for worker in usable):
        yield "the whole pool is contained"


def _policy_violations(scheduler: FullScheduler, workers: list[Worker]) -> Iterator[str]:
    for ticket, hold in scheduler.queue.held.items():
        if ticket.ending is not None or ticket.lease is not None or ticket not in scheduler.timers:
            yield f"ticket {ticket.number} is held, but is not waiting for a bounded time"
        if hold.target is hold.worker and hold.worker not in workers:
            yield f"ticket {ticket.number} is held for a worker that has gone"
    listed = {ticket for share in scheduler.queue.shares.waiting() for ticket in share.waiting}
    queued = [each for each in scheduler.queue if each not in scheduler.queue.aside]
    requests = [each for each in queued if not each.need.background]
    if listed != {each for each in requests if each.prompt or not each.need.follow_up}:
        yield "the tenants' waiting tickets are wrong"
    leases = (lease for worker in workers for lease in worker.leases)
    if scheduler.costs.running != sum(lease.ticket.kind is not None for lease in leases):
        yield "the count of running tickets is wrong"
    for worker in workers:
        limits = {r: [each.most for each in limits.values()] for r, limits in worker.limits.items()}
        if worker.allowed != {r: min([n, *limits.get(r, ())]) for r, n in worker.capacity.items()}:
            yield f"{worker.name} is allowed other amounts than its limits say"
        for learner in scheduler.learned.learners.get(worker, ()):
            if learner.limit not in limits[learner.resource]:
                yield f"{worker.name} has other slots than were learned"
            if any(
                not lease.live for lease in learner.timeline.running if isinstance(lease, Lease)
            ):
                yield f"{worker.name} is taken to run a call that has ended"


def _quota_violations(scheduler: FullScheduler, workers: list[Worker]) -> Iterator[str]:
    queue, leases = scheduler.queue, [lease for worker in workers for lease in worker.leases]
    for ticket in queue.aside:
        if (
            ticket.ending
            or ticket.lease
            or not (ticket in scheduler.timers or ticket.need.background)
        ):
            yield f"ticket {ticket.number} is set aside, but is not waiting for a bounded time"
    for name, quota in scheduler.quotas.tenants.quotas.items():
        running = {lease for lease in leases if scheduler.quotas.quota_of(lease.ticket) is quota}
        counted = {*quota.leases, *quota.borrowers}
        if running - counted or not all(lease.live for lease in counted):
            yield f"the running work of {name} is miscounted"
        waiting = {
            t for t in queue if scheduler.quotas.quota_of(t) is quota and not t.need.background
        }
        if waiting - quota.waiting.keys() or any(t.ending or t.lease for t in quota.waiting):
            yield f"the waiting requests of {name} are miscounted"


def _cache_violations(scheduler: FullScheduler) -> Iterator[str]:
    caches, subqueues = scheduler.caches, scheduler.index.subqueues.values()
    leases = [lease for worker in scheduler.index.workers.values() for lease in worker.leases]
    live = [*scheduler.queue, *(lease.ticket for lease in leases)]
    if set(caches.turns) != {ticket for ticket in live if ticket.prompt}:
        yield "the prompts that wait or run are miscounted"
    if set(scheduler.queue.parked) != {each for each in subqueues if each.is_parked}:
        yield "the parked sub-queues are wrong"
    for worker, engine in caches.engines.items():
        cache, runs = engine.cache, [run for run in caches.runs.values() if run.engine is engine]
        running = Counter(block for run in runs for block in run.blocks)
        holders = running + Counter(block for each in engine.resting for block in each.blocks)
        output = sum(run.turn.output for run in runs)
        counts = cache.running, cache.held, cache.stored
        for blocks, count in zip((running, holders, cache.blocks.values()), counts, strict=True):
            if abs(sum(block.tokens for block in blocks) + output - count) > 0.01:
                yield f"the tokens on {worker.name} are miscounted"
        if any((b.running, b.holders) != (running[b], holders[b]) for b in cache.blocks.values()):
            yield f"the holders of a block on {worker.name} are miscounted"
        if (engine.runs, engine.claimed) != (len(runs), sum(e.tokens for e in worker.leases)):
            yield f"the claims on {worker.name} are miscounted"


def _worker_violations(scheduler: FullScheduler, worker: Worker) -> Iterator[str]:
    claimed = dict(worker.elsewhere)
    # The leases of a batch have one claim between them.
    claims = {lease.batch or lease: lease.ticket.need.claims for lease in worker.leases}
    for claim in claims.values():
        for resource, amount in claim:
            claimed[resource] = claimed.get(resource, 0) + amount
    batches = [lease.batch for lease in worker.leases if lease.batch]
    for batch in set(batches):
        if batch.live != batches.count(batch):
            yield f"{worker.name} miscounts a batch"
    for lease in worker.leases:
        if not lease.live or lease.ticket.lease is not lease:
            yield f"{worker.name} holds a lease that has ended"
        if lease.timed_out and lease not in scheduler.timers:
            yield f"{worker.name} has a slot set aside for ever"
    if _in_use(claimed) != _in_use(worker.used):
        yield f"{worker.name} counts {worker.used}, but its leases claim {claimed}"
    is_spare = scheduler.ejection.is_rested(worker) and not scheduler.queue.length
    if worker.blocks & RESTING and not (
        is_spare or (scheduler.ejection, worker) in scheduler.timers
    ):
        yield f"{worker.name} rests for ever"
    if worker.blocks & ON_TRIAL and not any(lease.choice == "trial" for lease in worker.leases):
        yield f"{worker.name} awaits a trial that has ended"


def _in_use(amounts: dict[str, int]) -> dict[str, int]:
    return {resource: amount for resource, amount in amounts.items() if amount}


def _subqueue_violations(
    scheduler: FullScheduler, subqueue: SubQueue, workers: list[Worker]
) -> Iterator[str]:
    need = subqueue.need
    able = {worker for worker in workers if worker.can_serve(need)}
    free = [worker for worker in able if worker.has_room(need)]
    if set(subqueue.workers) != able:
        yield f"the workers listed for {need} are wrong"
    if set(subqueue.in_service) != {worker for worker in able if worker.in_service}:
        yield f"the workers in service for {need} are wrong"
    if bool(subqueue.in_service) != (subqueue.outage[1] is None):
        yield f"the outages of {need} are miscounted"
    is_barred = bool(subqueue.tickets) and scheduler.queue.bars(subqueue.order.first())
    if subqueue.is_parked:
        first = subqueue.order.first()
        for worker in [] if is_barred else free:
            if scheduler.admission.admits(first, worker, first.arrived):
                yield f"a ticket is parked for {need} while {worker.name} admits it"
        free = []
    if subqueue.tickets and free and not is_barred:
        yield f"a ticket for {need} waits while {free[0].name} has room"
    if subqueue.best() is not min(free, key=lambda w: w.standing, default=None):
        yield f"the next worker for {need} is not the one with the best standing"
    in_line = [ticket for _, ticket in subqueue.order.forecast(len(subqueue.tickets) + 1, 0)]
    if sorted(map(id, in_line)) != sorted(map(id, subqueue.tickets)):
        yield f"the line for {need} has other tickets than its sub-queue"
    elif in_line and rank(subqueue.order.first())[:2] != min(map(rank, in_line))[:2]:
        yield f"the first ticket for {need} is not of the share whose turn it is"
    for ticket in subqueue.tickets:
        if ticket.ending is not None or ticket.lease is not None:
            yield f"ticket {ticket.number} is queued but is not waiting"
        if ticket not in scheduler.timers and not need.background:
            yield f"ticket {ticket.number} could wait for ever"
