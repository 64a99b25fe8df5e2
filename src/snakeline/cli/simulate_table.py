"""Show what simulations measured in a terminal."""

from typing import Any

from rich.table import Table

from snakeline.cli.terminal import bar, plain_console
from snakeline.core.text import inert
from snakeline.settings.units import show_measured


def print_table(lines: list[str], rows: list[dict[str, Any]]) -> None:
    console = plain_console()
    console.width = max(console.width, 120)
    console.print("\n".join(map(inert, lines)) + "\n", soft_wrap=True)
    extras = [key for key in ("hit_rate", "loads", "pile") if rows[0][key] is not None]
    extras += ["workers_needed"] if "workers_needed" in rows[0] else []
    table = Table(box=None, pad_edge=False)
    table.add_column("policy")
    for heading in ("mean wait", "p50", "p99", "max", "busiest", *extras):
        table.add_column(heading.replace("_", " "), justify="right")
    table.add_column("p99")
    longest = max(row["p99_ms"] for row in rows) or 1
    for row in rows:
        table.add_row(
            row["policy"],
            *(show_measured(row[f"{key}_ms"] / 1000) for key in ("mean", "p50", "p99", "max")),
            f"{row['busiest']:.2f}x",
            *(_cell(row[key]) for key in extras),
            bar(console, row["p99_ms"], longest),
        )
    console.print(table)


def _cell(value: float | None) -> str:
    if value is None:
        return "none will do"
    return f"{value:.3f}" if isinstance(value, float) else f"{value:,}"
