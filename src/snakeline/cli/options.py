"""Give a command one option for each setting, from the settings' own definitions."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from snakeline.settings.schema import FLAGS, SWITCH, Flag

Command = TypeVar("Command", bound=Callable[..., None])


def with_settings(*, starts_workers: bool) -> Callable[[Command], Command]:
    """Replace the command's `**flags`. Each arrives as text, or as None if it was not given."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
        options = [
            _option(flag) for flag in FLAGS.values() if starts_workers or flag.group != "Processes"
        ]
        untyped: Any = command
        untyped.__signature__ = signature.replace(parameters=[*own, *options])
        untyped.__annotations__ = {each.name: each.annotation for each in (*own, *options)}
        return command

    return decorate


def _option(flag: Flag) -> inspect.Parameter:
    names = [flag.name, "-n"] if flag.key == "workers" else [flag.name]
    notes = [flag.help]
    if flag.many:
        notes.append("May be repeated.")
    if flag.default is not None and flag.metavar != SWITCH:
        notes.append(f"Default: {flag.default}.")
    option = typer.Option(
        *names,
        metavar=flag.metavar or None,
        help=" ".join(notes),
        rich_help_panel=flag.group,
        show_default=False,
    )
    kind: Any = list[str] if flag.many else bool if flag.metavar == SWITCH else str
    return inspect.Parameter(
        flag.key,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind | None, option],
    )
