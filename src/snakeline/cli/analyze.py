"""The command that reads a server's logs and says whether requests piled up."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from snakeline.cli.options import (
    AsJson,
    argument,
    check_ending,
    check_units,
    option,
    print_json,
    write_result,
)
from snakeline.core.text import excerpt
from snakeline.settings.errors import SetupError, suggestion

if TYPE_CHECKING:
    from snakeline.lab.columns import Hints

MOST = 10_000
Counts = dict[str | None, int]
"""By service. A count that names no service is under None."""


def analyze(
    context: typer.Context,
    logs: Annotated[
        list[str] | None,
        argument(
            "LOG", "Of BentoML, Ray Serve or snakeline, or CSV or JSON Lines; - is standard input."
        ),
    ] = None,
    workers: Annotated[
        list[str] | None,
        option(
            "Fleet",
            "[SERVICE=]N",
            "How many there were, logged or not. May be repeated.",
            "--workers",
            "-n",
        ),
    ] = None,
    slots: Annotated[
        list[str] | None,
        option("Fleet", "[SERVICE=]N", "Requests that each runs at once. May be repeated."),
    ] = None,
    worker_column: Annotated[str | None, option("Table", "NAME", "Who served each.")] = None,
    time_column: Annotated[str | None, option("Table", "NAME", "When each started.")] = None,
    work_column: Annotated[str | None, option("Table", "NAME", "How long each took.")] = None,
    time_unit: Annotated[str | None, option("Table", "UNIT", "d, s, ms, us or ns.")] = None,
    work_unit: Annotated[str | None, option("Table", "UNIT", "s, ms, us or ns.")] = None,
    html: Annotated[Path | None, option("Results", "FILE", "Write a page too, as HTML.")] = None,
    as_json: AsJson = False,
) -> None:
    """Read a server's logs, and show whether requests piled up while workers idled."""
    from snakeline.lab.columns import Hints

    if not logs and (sys.stdin is None or sys.stdin.isatty()):
        context.fail("give a log to read, or pipe one in")
    try:
        check_units(time_unit, work_unit)
        check_ending("--html", html, ".html", ".htm")
        hints = Hints(time_column, work_column, time_unit, work_unit, worker_column)
        counts = _counts("--workers", workers), _counts("--slots", slots)
        _run(logs or ["-"], hints, *counts, html, as_json)
    except SetupError as error:  # Its message may quote a path, a name or a cell.
        raise SetupError(excerpt(str(error))) from None


def _run(
    paths: list[str],
    hints: "Hints",
    workers: Counts,
    slots: Counts,
    html: Path | None,
    as_json: bool,
) -> None:
    from snakeline.cli.analyze_table import print_findings, progress
    from snakeline.lab.analysis import words
    from snakeline.lab.analysis.caveats import notes_on
    from snakeline.lab.analysis.document import document
    from snakeline.lab.analysis.findings import examine
    from snakeline.lab.analysis.page import page
    from snakeline.lab.analysis.reading import read_logs
    from snakeline.lab.analysis.services import gather

    with progress(paths) as (on_read, on_replay):
        reading = read_logs(paths, hints, on_read)
        on_replay()
        services = gather(reading)
        names = [service.name for service in services]
        _check_names("--workers", workers, names)
        _check_names("--slots", slots, names)
        # A bare count is that of the service with the most workers, and not of its ingress.
        if None in workers and len(services) > 1 and names[0] not in workers:
            reading.notes.append(
                f"--workers is taken for {names[0]}; for another, give --workers SERVICE=N"
            )
        findings = [
            examine(
                each,
                workers.get(each.name) or (workers.get(None) if each is services[0] else None),
                slots.get(each.name) or slots.get(None),
            )
            for each in services
        ]
        notes, about_lines = notes_on(reading, findings), words.about_lines(reading)
        if html is not None:
            write_result("--html", html, page(paths, findings, notes, about_lines))
    if as_json:
        print_json(document(reading, findings, notes))
    else:
        print_findings(findings, notes, about_lines)


def _counts(flag: str, given: list[str] | None) -> Counts:
    counts: Counts = {}
    for text in given or ():
        name, _, count = text.rpartition("=")
        if not (count.isdecimal() and len(count) < 9 and 1 <= int(count) <= MOST):
            raise SetupError(
                f"{flag}: {text!r} will not do; give N or SERVICE=N, with N from 1 to {MOST}"
            )
        counts[name or None] = int(count)
    return counts


def _check_names(flag: str, counts: Counts, names: list[str]) -> None:
    for name in counts:
        if name is not None and name not in names:
            cure = suggestion(name, names, f"it has {', '.join(names[:20])}")
            raise SetupError(f"{flag}: the log has no service {name!r}; {cure}")
