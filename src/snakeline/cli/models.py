"""The commands about a running dispatcher's models."""

from typing import Annotated, Any

import typer

from snakeline.cli.admin_client import DEFAULT_URL, AdminClient
from snakeline.cli.control import AdminToken, AdminUrl, PoolName, report
from snakeline.cli.options import AsJson, argument, print_json
from snakeline.settings.errors import SetupError

# Each action's arguments, and what is said when it is done.
_ACTIONS = {
    "load": (["model"], "model {name!r} is loaded"),
    "reload": (["model"], "model {name!r} is loaded from its present files"),
    "unload": (["model"], "model {name!r} is unloaded once it is idle, until it is next asked for"),
    "pin": (["model"], "model {name!r} is loaded and pinned"),
    "unpin": (["model"], "model {name!r} may be evicted"),
    "alias": (["alias", "model"], "{name!r} leads to {model!r}"),
    "unalias": (["alias"], "alias {name!r} is removed"),
}
USAGE = {
    action: " ".join([action, *map(str.upper, keys)]) for action, (keys, _) in _ACTIONS.items()
}


def models(
    context: typer.Context,
    words: Annotated[list[str] | None, argument("ACTION", ", ".join(USAGE.values()) + ".")] = None,
    pool: PoolName = None,
    admin_url: AdminUrl = DEFAULT_URL,
    admin_token: AdminToken = None,
    as_json: AsJson = False,
) -> None:
    """List the copies of models and why each was loaded; or load, reload, pin or alias one."""
    admin = AdminClient(admin_url, admin_token)
    if not words:
        _list(admin.call("/models"), pool, as_json)
        return
    action, *names = words
    if action not in _ACTIONS or len(names) != len(_ACTIONS[action][0]):
        usage = USAGE.get(action) or f"one of: {', '.join(USAGE.values())}"
        context.fail(f"write {usage}")
    keys, sentence = _ACTIONS[action]
    arguments = dict(zip(keys, names, strict=True)) | {"pool": pool}
    found = admin.call(f"/models/{action}", arguments, patient=True)
    caveat = "" if found["lasts"] else "; pins and aliases cannot be stored, as the log says"
    report(found, sentence.format(**found) + caveat, as_json)


def _list(found: dict[str, Any], pool: str | None, as_json: bool) -> None:
    from snakeline.cli.models_table import print_models

    pools = [each for each in found["pools"] if pool in (None, each["name"])]
    if not pools:
        which = f"no pool {pool!r}" if pool else "no pool"
        cure = "give --models-per-worker or --model-memory, or a file with [models.NAME]"
        raise SetupError(f"{which} places models; {cure}")
    if as_json:
        print_json({"pools": pools})
    else:
        print_models(pools)
