"""What a pool's policies have learned, for the status document."""

from itertools import islice
from typing import Any

from snakeline.core.need import PRIORITIES
from snakeline.dispatch.dispatcher import Dispatcher

MOST_TENANTS_LISTED = 100


def summary(dispatcher: Dispatcher) -> dict[str, Any]:
    scheduler = dispatcher.scheduler
    warmth = scheduler.warmth
    return {
        "order": "short-first" if scheduler.policy.short_first else "arrival",
        "llm_server": dispatcher.catalog.llm_server,
        "learned_costs": scheduler.costs.kinds_known,
        "affinity": {
            "mode": dispatcher.affinity,
            "keys": warmth.keys_known
            + sum(len(e.cache.blocks) for e in scheduler.caches.engines.values()),
            "hits": warmth.hits + scheduler.prefill.hits,
            "misses": warmth.misses + scheduler.prefill.misses,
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
