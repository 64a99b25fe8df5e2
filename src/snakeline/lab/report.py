"""What simulations measured, as data and in words."""

from typing import Any

from snakeline.lab import load
from snakeline.lab.outcome import Fleet, Outcome
from snakeline.lab.workload import Workload
from snakeline.settings.units import show_measured
from snakeline.settings.wording import counted


def summary(workload: Workload, fleet: Fleet) -> dict[str, Any]:
    work, span, slots = sum(workload.works), workload.span, fleet.workers * fleet.slots
    return {
        "requests": len(workload),
        "seconds": round(span, 3),
        "mean_work_ms": round(work / len(workload) * 1000, 3),
        "models": len(set(workload.models)),
        "busyness": round(load.busyness(workload, slots), 4) if span else None,
        "queue_grows": load.queue_grows(workload, slots),
    }


def in_words(about: dict[str, Any], fleet: Fleet) -> list[str]:
    requests = f"{counted(about['requests'], 'request')} in {show_measured(about['seconds'])}"
    lines = [f"{requests}, with {show_measured(about['mean_work_ms'] / 1000)} of work on average"]
    lines.append(f"{counted(fleet.workers, 'worker')} with {counted(fleet.slots, 'slot')} each")
    if (busyness := about["busyness"]) is not None:
        lines[-1] += f", {busyness:.0%} busy" + ", and the queue only grows" * about["queue_grows"]
    if about["models"]:
        room = f"{fleet.models_per_worker} on each worker"
        lines.append(
            f"{about['models']:,} models, {room}; a load takes {show_measured(fleet.load_time)}"
        )
    return lines


def figures(policy: str, outcome: Outcome, with_models: bool) -> dict[str, Any]:
    waits = {f"p{n}_ms": outcome.percentile(n / 100) for n in (50, 90, 99)}
    waits = {"mean_ms": outcome.mean_wait, **waits, "max_ms": outcome.percentile(1)}
    return {
        "policy": policy,
        **{name: round(seconds * 1000, 3) for name, seconds in waits.items()},
        "share_waiting": round(outcome.share_waiting, 4),
        "busiest": round(outcome.busiest, 3),
        "hit_rate": round(outcome.hit_rate, 4) if with_models else None,
        "loads": outcome.loads.total() if with_models else None,
        "pile": outcome.pile if with_models else None,
    }
