"""Run benchmarks one after another, and publish each one's tables as soon as it ends."""

import os
import resource
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pkgutil import resolve_name

from benchmarks import charts, environment, headlines, page, report


def run(functions, published):
    """Return the names of the benchmarks that failed."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    description = environment.describe()
    print(description)
    durations, misses, failed = {}, [], []
    for name, function in functions.items():
        print(f"\n## {name}\n", flush=True)
        began = time.monotonic()
        try:
            # In a process of its own, it can neither crash the run nor slow the next one.
            with ProcessPoolExecutor(1, get_context("fork")) as process:
                tables, missed = process.submit(_measure, function).result()
            misses += [f"- {name}: {each}" for each in missed]
            if name in published:
                _publish(name, tables, description)
        except Exception:
            traceback.print_exc()
            failed.append(name)
        durations[name] = time.monotonic() - began
        ending = "FAILED after" if name in failed else "took"
        print(f"\n{name} {ending} {durations[name]:.0f} s.", flush=True)
    print(f"\n## Summary\n\nIn all, {sum(durations.values()) / 60:.1f} minutes:")
    print(", ".join(f"{name} {seconds:.0f} s" for name, seconds in durations.items()))
    print(f"\nMissed targets: {len(misses)}", *misses, sep="\n", flush=True)
    return failed


def _measure(function):
    # A `Pool` is not started through `servers`, and must not remember slot counts either.
    with tempfile.TemporaryDirectory() as state:
        os.environ["XDG_STATE_HOME"] = state
        try:
            resolve_name(function)()
        except BaseException as error:
            # Not every error can be pickled, and a `SystemExit` would end the whole run.
            raise RuntimeError(repr(error)) from error
    return report.tables, report.misses


def _publish(name, tables, description):
    if not tables:
        raise RuntimeError(f"{name} reported no table")
    page.write(page.BENCHMARKS, name, "\n\n".join(tables))
    page.write(page.BENCHMARKS, "environment", description)
    charts.redraw()
    page.write(page.README, "headlines", headlines.table())
