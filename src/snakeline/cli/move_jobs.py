"""The command that moves a file's jobs into a group's store."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from snakeline.cli.options import AsJson
from snakeline.settings import load
from snakeline.settings.schema import FLAGS

_URL = Annotated[str | None, typer.Option(metavar="URL", help="The store: redis://HOST.")]
_Name = Annotated[str | None, typer.Option(metavar="NAME", help="As the dispatchers have it.")]
_File = Annotated[str | None, typer.Option(metavar="FILE", help="As the dispatchers have it.")]


def move_jobs(
    file: Annotated[str, typer.Argument(help="The SQLite file.")] = str(FLAGS["job_store"].default),
    state: _URL = None,
    group: _Name = None,
    state_ca: _File = None,
    state_cert: _File = None,
    as_json: AsJson = False,
) -> None:
    """Copy the jobs of a --job-store file into the store of --state. The file is kept."""
    flags = {"state": state, "group": group, "state_ca": state_ca, "state_cert": state_cert}
    settings = load.for_the_store(flags, os.environ)

    import asyncio

    from rich.console import Console
    from rich.progress import Progress

    from snakeline.group.server import Server
    from snakeline.jobs.valkey import move

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("moving", total=None)

        def show(done: int, total: int) -> None:
            progress.update(bar, completed=done, total=total)

        moved = asyncio.run(move.move_jobs(Path(file), Server(settings), show))
    if as_json:
        print(json.dumps(moved._asdict(), indent=2))
        return
    for warning in moved.warnings:
        print(f"snakeline: warning: {warning}", file=sys.stderr)
    kinds = ", ".join(f"{count:,} {status}" for status, count in sorted(moved.jobs.items()))
    print(f"moved {sum(moved.jobs.values()):,} to {settings.state}" + f": {kinds}" * bool(kinds))
    if moved.already_there:
        print(f"{moved.already_there:,} were there already, and stay as they are")
    print(f"{file} is unchanged; serve it no more, or its unfinished jobs will run twice")
