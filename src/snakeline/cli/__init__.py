"""The commands."""

import gc
import sys
from typing import Annotated

from snakeline import __version__
from snakeline.tuning import collector_paused

with collector_paused():
    import typer

    from snakeline.cli import analyze, control, deploy, models, move_jobs, probe, serving, simulate
    from snakeline.cli.batch import command as batch_command
    from snakeline.cli.options import AsJson, switch
    from snakeline.core.text import inert
    from snakeline.settings.errors import SetupError

app = typer.Typer(
    name="snakeline",
    add_completion=False,
    pretty_exceptions_enable=False,  # They show local variables, and so secrets.
    context_settings={"help_option_names": ["--help", "-h"]},
)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, switch("Show the version, and what was built.", "--version")] = False,
) -> None:
    """One queue for model servers: each request goes to the next free worker."""
    if version:
        from snakeline.core import scheduler
        from snakeline.wire.http2.engine import choose_engine

        print(f"snakeline {__version__}\nHTTP/2 engine: {choose_engine('auto')}")
        print("Request path:", "interpreted" if scheduler.__file__.endswith(".py") else "compiled")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


@app.command()
def demo(as_json: AsJson = False) -> None:
    """See the problem and the cure, measured on this machine in under half a minute."""
    from snakeline.demo.show import run_demo

    run_demo(as_json)


serving.register(app)
control.register(app)
deploy.register(app)
app.command()(models.models)
app.command()(batch_command.batch)
app.command()(move_jobs.move_jobs)
app.command()(analyze.analyze)
# The usual complaint about an extra argument would quote the rest of an unquoted header.
app.command(context_settings={"allow_extra_args": True})(probe.probe)
app.command()(simulate.simulate)


def main() -> None:
    """Every error that a user can mend is one line, without a traceback."""
    gc.freeze()  # Visiting the modules, and freeing them at the end, is a fifth of a short command.
    try:
        sys.exit(app(prog_name="snakeline", standalone_mode=False))
    except SetupError as error:
        _fail(str(error), 1)
    except typer.TyperException as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "snakeline")
        message = " ".join(error.format_message().split()).rstrip(".")
        _fail(f"{message}; see {command} --help", 2)
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)


def _fail(message: str, status: int) -> None:
    indented = "\n    "  # A message may end with a worker's last output, in lines like this.
    shown = indented.join(map(inert, message.split(indented)))
    print(f"snakeline: error: {shown}", file=sys.stderr)
    sys.exit(status)
