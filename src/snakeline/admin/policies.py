"""What a pool's policies have learned, for the status document."""

from itertools import islice
from typing import Any

from snakeline.core.capacity.learner import SlotLearner, Stage
from snakeline.core.capacity.shed import SHED
from snakeline.core.need import PRIORITIES
from snakeline.dispatch.dispatcher import Dispatcher

MOST_TENANTS_LISTED = 100


def summary(dispatcher: Dispatcher) -> dict[str, Any]:
    scheduler = dispatcher.scheduler
    learner, warmth = scheduler.learned.learner, scheduler.warmth
    return {
        "order": "short-first" if scheduler.policy.short_first else "arrival",
        "llm_server": dispatcher.catalog.llm_server,
        "learned_slots": _slots(learner) if learner.workers else None,
        "learned_costs": scheduler.costs.kinds_known,
        "affinity": {
            "mode": dispatcher.affinity,
            "keys": warmth.keys_known,
            "hits": warmth.hits,
            "misses": warmth.misses,
        },
        "tenants": [
            {
                "tenant": share.tenant or None,
                "priority": PRIORITIES[share.priority],
                "waiting": len(share.waiting),
            }
            for share in islice(scheduler.queue.shares.waiting(), MOST_TENANTS_LISTED)
        ],
    }


def _slots(learner: SlotLearner) -> dict[str, Any]:
    findings = []
    if learner.knee:
        trial = ", and more are now on trial" * (learner.stage is Stage.TRIAL)
        findings.append(f"more than {learner.knee} at once on a worker added no completions{trial}")
    if pressed := sum(
        any(SHED in each for each in worker.limits.values()) for worker in learner.workers
    ):
        findings.append(f"{pressed} of the workers answered 429 or 503 to more than they now get")
    finding = "; ".join(findings) or "nothing yet shows that more slots would add no completions"
    return {"stage": learner.stage, "knee": learner.knee or None, "finding": finding}
