"""The document at /usage: what each tenant has used, here or in the whole group."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from snakeline.admin.view import View
from snakeline.dispatch.accounts import FIELDS, Report, Row

MOST_SHOWN = 20


def usage(view: View) -> dict[str, Any]:
    book = view.account_book
    reports = [Report(book.since, book.rows()), *view.usage_elsewhere()]
    rows: dict[str, dict[tuple[str, str], list[Row]]] = {name: {} for name in book.tenants}
    for row in (row for report in reports for row in report.rows):
        rows.setdefault(row.tenant, {}).setdefault((row.pool, row.model), []).append(row)
    return {
        "since": _shown(min(report.since for report in reports)),
        "complete_since": _shown(max(report.since for report in reports)),
        "dispatchers": len(reports),
        "tenants": {name: _tenant(rows[name]) for name in sorted(rows, key=_defined_first)},
    }


def busiest_in(view: View, pool: str) -> dict[str, Any]:
    """For the dashboard, which shows one pool of this dispatcher."""
    book = view.account_book
    rows = sorted(book.rows_of(pool), key=lambda row: -row.counts["work_seconds"])
    shown = [{"tenant": row.tenant, "model": row.model, **row.counts} for row in rows[:MOST_SHOWN]]
    return {"since": _shown(book.since), "rows": shown, "more": len(rows) - len(shown)}


def _tenant(by_model: dict[tuple[str, str], list[Row]]) -> dict[str, Any]:
    models = [
        {"pool": pool or None, "model": model or None, **_total(rows)}
        for (pool, model), rows in sorted(by_model.items())
    ]
    return {**_total(row for rows in by_model.values() for row in rows), "models": models}


def _total(rows: Iterable[Row]) -> dict[str, float]:
    counts = [row.counts for row in rows]
    return {name: round(sum(each.get(name, 0) for each in counts), 3) for name in FIELDS}


def _defined_first(tenant: str) -> tuple[bool, str]:
    return tenant.startswith("("), tenant


def _shown(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"
