"""Tenants whose keys are their names."""

import json


def tenant(name, **keys):
    return _table(f"tenants.{name}", keys=[name], **keys)


def pool(name, *workers, **keys):
    return _table(f"pools.{name}", proxy=[each.url for each in workers], **keys)


def key(name, **more):
    return {"x-api-key": name, **more}


def waits(running, pool=None):
    """Why each waiting request waits."""
    return [each["waiting_for"] for each in running.pool(pool)["waiting_requests"]]


def _table(name, **keys):
    return f"[{name}]\n" + "".join(f"{k} = {json.dumps(value)}\n" for k, value in keys.items())
