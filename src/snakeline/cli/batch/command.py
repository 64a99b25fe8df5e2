"""The command's options, its progress bar and its summary."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from snakeline.cli.options import AsJson, argument, option, print_json
from snakeline.core.text import inert
from snakeline.settings.wording import counted


def batch(
    file: Annotated[
        Path, argument("FILE", "JSON lines: each a request's body, or in OpenAI's batch form.")
    ],
    output: Annotated[
        Path, option("Results", "FILE", "One result for each line, in order.", "--output", "-o")
    ],
    url: Annotated[
        str, option("Where", "URL", "Where snakeline listens, with any pool's route.")
    ] = "http://127.0.0.1:8080",
    pool: Annotated[
        str | None,
        option("Where", "NAME", "A pool that takes jobs; else each line's model decides."),
    ] = None,
    route: Annotated[
        str, option("Where", "PATH", "Where the lines that name no url are posted.")
    ] = "/predict",
    api_key: Annotated[
        str | None, option("Where", "KEY", "If it asks for one.", envvar="SNAKELINE_API_KEY")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run each line of a file on the spare capacity. Run it again to go on where it stopped."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from snakeline.cli.batch import as_jobs, as_requests
    from snakeline.cli.batch.lines import Input
    from snakeline.cli.batch.results import Results
    from snakeline.cli.batch.server import Server

    given, console = Input(file, route), Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with (
        Results(output, given) as results,
        Server(url, pool, api_key) as server,
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar,
    ):
        earlier = len(results.succeeded)
        task = bar.add_task("running", total=len(given.ids), completed=earlier)
        left = given.ids.keys() - results.succeeded

        def show(ended: int) -> None:
            bar.update(task, completed=ended)

        when_stopped = as_jobs.WHEN_STOPPED
        try:
            if (left or as_jobs.note_of(results).exists()) and server.takes_batches():
                left = as_jobs.run(given, results, server, show)
            when_stopped = as_requests.WHEN_STOPPED
            if left:
                as_requests.run(given, left, results, server, show)
        except KeyboardInterrupt:
            print(f"snakeline: {when_stopped}; run this again to go on", file=sys.stderr)
            raise
        results.put_in_order()
    failed = len(given.ids) - len(results.succeeded)
    if as_json:
        print_json({"lines": len(given.ids), "failed": failed, "done_earlier": earlier})
    else:
        before = f", {earlier:,} of them earlier" * bool(earlier)
        print(f"{counted(len(results.succeeded), 'line')} succeeded{before}; see {output}")
    if failed:
        words = f"{counted(failed, 'line')} failed, and running this again retries them"
        print(f"snakeline: {words}. {inert(results.first_failure)}", file=sys.stderr)
        raise typer.Exit(1)
