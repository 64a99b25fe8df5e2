"""Show what simulations measured: as data, as a table, and as a chart."""

from math import ceil, floor, log10
from typing import Any

from rich.console import Console
from rich.table import Table

from snakeline.lab.outcome import Fleet, Outcome
from snakeline.lab.workload import Workload
from snakeline.settings.wording import counted

BAR = 20
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777")
_LEFT, _RIGHT, _TOP, _BOTTOM = 70, 560, 40, 340
_NINES = 3  # The chart runs to the 99.9th percentile.


def summary(workload: Workload, fleet: Fleet) -> dict[str, Any]:
    work, span = sum(workload.works), workload.span
    return {
        "requests": len(workload),
        "seconds": round(span, 3),
        "mean_work_ms": round(work / len(workload) * 1000, 3),
        "models": len(set(workload.models)),
        "busyness": round(work / span / fleet.workers / fleet.slots, 4) if span else None,
    }


def in_words(about: dict[str, Any], fleet: Fleet) -> list[str]:
    requests = f"{counted(about['requests'], 'request')} in {shown(about['seconds'])}"
    lines = [f"{requests}, with {shown(about['mean_work_ms'] / 1000)} of work on average"]
    lines.append(f"{counted(fleet.workers, 'worker')} with {counted(fleet.slots, 'slot')} each")
    if (busyness := about["busyness"]) is not None:
        lines[-1] += f", {busyness:.0%} busy" + ", so the queue only grows" * (busyness >= 1)
    if about["models"]:
        room = f"{fleet.models_per_worker} on each worker"
        lines.append(f"{about['models']:,} models, {room}; a load takes {shown(fleet.load_time)}")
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


def print_table(lines: list[str], rows: list[dict[str, Any]]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = max(console.width, 120)
    console.print("\n".join(lines) + "\n", soft_wrap=True)
    extras = [key for key in ("hit_rate", "loads", "pile") if rows[0][key] is not None]
    extras += ["workers_needed"] if "workers_needed" in rows[0] else []
    table = Table(box=None, pad_edge=False)
    table.add_column("policy")
    for heading in ("mean wait", "p50", "p99", "max", "busiest", *extras):
        table.add_column(heading.replace("_", " "), justify="right")
    table.add_column("p99")
    longest = max(row["p99_ms"] for row in rows) or 1
    mark = "█" if console.encoding.startswith("utf") else "#"
    for row in rows:
        table.add_row(
            row["policy"],
            *(shown(row[f"{key}_ms"] / 1000) for key in ("mean", "p50", "p99", "max")),
            f"{row['busiest']:.2f}x",
            *(_cell(row[key]) for key in extras),
            mark * ceil(BAR * row["p99_ms"] / longest),
        )
    console.print(table)


def shown(seconds: float) -> str:
    if seconds >= 100:
        return f"{seconds:,.0f}s"
    return f"{seconds:.3g}s" if seconds >= 0.9995 else f"{round(seconds * 1000, 3):.3g}ms"


def chart(outcomes: dict[str, Outcome]) -> str:
    """An SVG of waits by percentile, with both axes stretched so that the tail shows."""
    steps = [_NINES * step / 120 for step in range(121)]
    curves = {name: [o.percentile(1 - 10**-s) for s in steps] for name, o in outcomes.items()}
    high = ceil(log10(max(0.001, *(curve[-1] for curve in curves.values()))))
    low = floor(high - 4)

    def x(nines: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * nines / _NINES, 1)

    def y(wait: float) -> float:
        height = (log10(max(wait, 10.0**low)) - low) / (high - low)
        return round(_BOTTOM - (_BOTTOM - _TOP) * height, 1)

    parts = [f'<text x="{_LEFT}" y="22" font-weight="bold">Wait, by percentile of requests</text>']
    for power in range(low, high + 1):
        level, label = y(10.0**power), "≤ " * (power == low) + shown(10.0**power)
        parts.append(f'<path d="M{_LEFT} {level}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{level + 4}" text-anchor="end">{label}</text>')
    for nines, label in ((log10(2), "50"), (1, "90"), (2, "99"), (3, "99.9")):
        parts.append(f'<path d="M{x(nines)} {_TOP}V{_BOTTOM}" stroke="#ddd"/>')
        parts.append(f'<text x="{x(nines)}" y="{_BOTTOM + 20}" text-anchor="middle">{label}</text>')
    for number, (name, curve) in enumerate(curves.items()):
        points = " ".join(f"{x(step)},{y(wait)}" for step, wait in zip(steps, curve, strict=True))
        pen, row = f'stroke="{_COLOURS[number]}" stroke-width="2.5"', _TOP + 10 + 22 * number
        parts.append(f'<polyline points="{points}" fill="none" {pen}/>')
        parts.append(f'<path d="M{_RIGHT + 16} {row}h22" {pen}/>')
        parts.append(f'<text x="{_RIGHT + 44}" y="{row + 4}">{name}</text>')
    head = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 740 375" font-family="sans-serif" '
        'font-size="13"><rect width="740" height="375" fill="white"/>'
    )
    return "\n".join([head, *parts, "</svg>\n"])


def _cell(value: float | None) -> str:
    if value is None:
        return "none will do"
    return f"{value:.3f}" if isinstance(value, float) else f"{value:,}"
