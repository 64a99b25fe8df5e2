"""The whole group, as the admin port shows it."""

import socket
from dataclasses import fields
from time import monotonic
from typing import Any, TypeVar

from snakeline import __version__
from snakeline.dispatch.gauges import Activity, GroupMember, GroupState, Scaling
from snakeline.group.group import LEADS, Group

ACTIVITY = "activity"
_ABOUT = ("", "about")

Gauge = TypeVar("Gauge", Activity, Scaling)


def introduce(group: Group, listen: str) -> None:
    group.note(_ABOUT, {"host": socket.gethostname(), "listen": listen, "version": __version__})


def activities(group: Group, pool: str) -> dict[str, Activity]:
    """By member, as of its latest beat."""
    return {
        member: _read(
            Activity,
            reported | {"scaling": reported["scaling"] and _read(Scaling, reported["scaling"])},
        )
        for member, reported in group.replica.noted(pool, ACTIVITY).items()
    }


def overview(group: Group, name: str, warnings: list[str]) -> GroupState:
    """While the store is away, the members are those last known."""
    replica, now = group.replica, monotonic() + group.clock_lead
    pools = sorted(
        {pool for notes in replica.notes.values() for pool, key in notes if key == LEADS and pool}
    )
    by_pool = {pool: activities(group, pool) for pool in pools}
    about = replica.noted(*_ABOUT)
    members = [
        GroupMember(
            id=member,
            **{key: about.get(member, {}).get(key, "") for key in ("host", "listen", "version")},
            is_this_one=member == group.me,
            silence=max(now - replica.last_seen[member], 0.0),
            leads=[pool for pool in pools if group.leader(pool) == member],
            pools={pool: found[member] for pool, found in by_pool.items() if member in found},
        )
        for member in sorted(replica.members, key=replica.members.__getitem__)
    ]
    return GroupState(name, str(group.server.url), group.trouble, group.outages, warnings, members)


def _read(kind: type[Gauge], reported: dict[str, Any]) -> Gauge:
    """A later version may tell more."""
    return kind(**{each.name: reported[each.name] for each in fields(kind)})
