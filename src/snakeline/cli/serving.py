"""The commands that start a dispatcher."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from snakeline.cli.options import argument, switch, with_settings
from snakeline.core.text import inert
from snakeline.settings import load
from snakeline.settings.checks import idle_settings, missing_programs
from snakeline.settings.schema import FLAGS, Settings
from snakeline.settings.wording import counted
from snakeline.tuning import collector_paused

_VARIABLES = "Each option is also a variable: --queue-limit is SNAKELINE_QUEUE_LIMIT."


def register(app: typer.Typer) -> None:
    app.command(epilog=_VARIABLES)(serve)
    # Everything from the command's first word on is the command's own, with or without "--".
    app.command(epilog=_VARIABLES, context_settings={"allow_interspersed_args": False})(run)
    app.command(epilog=_VARIABLES)(proxy)
    app.command(epilog=_VARIABLES)(up)


@with_settings(starts_workers=True)
def serve(
    service: Annotated[str, argument("MODULE:NAME", "What to serve, as in app:Model.")],
    **flags: object,
) -> None:
    """Run a Python class, function, ASGI app or BentoML service on workers behind one queue."""
    _start(load.for_one_pool("serve", service, flags, os.environ))


@with_settings(starts_workers=True)
def run(
    command: Annotated[
        list[str],
        argument(
            "COMMAND",
            "It starts a server. {port}, {grpc_port}, {socket} and {index} are filled in.",
        ),
    ],
    **flags: object,
) -> None:
    """Start copies of any HTTP server, and keep them running behind one queue."""
    _start(load.for_one_pool("run", command, flags, os.environ))


@with_settings(starts_workers=False)
def proxy(
    context: typer.Context,
    urls: Annotated[
        list[str] | None,
        argument(
            "ADDRESS",
            "http://HOST:PORT, grpc://HOST:PORT or unix:PATH; add ?slots=N to any. "
            "With dns+ or k8s+ in front, the host is a name for many workers.",
        ),
    ] = None,
    **flags: object,
) -> None:
    """Put one queue in front of workers that already run. With --pull, they come to it."""
    if not (urls or flags["pull"] or FLAGS["pull"].variable in os.environ):
        context.fail("give the workers' addresses, or --pull")
    _start(load.for_one_pool("proxy", urls, flags, os.environ))


@with_settings(starts_workers=True)
def up(
    file: Annotated[str, argument("FILE", "The settings, in TOML.")] = "snakeline.toml",
    check: Annotated[bool, switch("Only check the file, and start nothing.", "--check")] = False,
    **flags: object,
) -> None:
    """Run the pools of a settings file. snakeline reload or SIGHUP reads it again."""

    def read() -> Settings:
        return load.from_file(Path(file), flags, os.environ)

    if check:
        _check(read(), file)
    else:
        _start(read(), reread=read)


def _check(settings: Settings, file: str) -> None:
    from snakeline.app.application import check_files

    check_files(settings)
    for warning in _warnings(settings) + missing_programs(settings):
        print(inert(f"snakeline: warning: {warning}"), file=sys.stderr)
    print(inert(f"{file} is valid, with {counted(len(settings.pools), 'pool')}"))


def _warnings(settings: Settings) -> list[str]:
    return load.misspelt_variables(os.environ) + idle_settings(settings)


def _start(settings: Settings, reread: Callable[[], Settings] | None = None) -> None:
    with collector_paused():
        from snakeline.app import application  # Late, so that --help and mistakes are quick.

    application.run(settings, reread, _warnings(settings))
