"""Work out how to run a BentoML service, and those it depends on, one worker to an address."""

import json
import math
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from snakeline.client.protocol import PICKLE_VARIABLE
from snakeline.core.need import ANY_SLOT, OTHER_PATHS, UNLIMITED, Need
from snakeline.settings.errors import SetupError
from snakeline.settings.schema import PoolSettings
from snakeline.settings.units import show_duration
from snakeline.task_store import TASKS_VARIABLE
from snakeline.workers.context import ProcessContext
from snakeline.workers.launch import Launch, base_env
from snakeline.workers.methods import Capacity, Method, capacity_of
from snakeline.workers.places import Places
from snakeline.workers.process import Process, describe_exit
from snakeline.workers.release import Release
from snakeline.workers.started_fleet import StartedFleet
from snakeline.workers.task_queue import Runners, TaskQueue
from snakeline.workers.task_queues import STORE_VARIABLE

_READ_ONLY_ROUTES = (
    *("/", "/livez", "/healthz", "/readyz", "/metrics", "/docs.json"),
    *("/assets/*", "/static_content/*"),
)
_TASK_READS, _TASK_WRITES = ("/status", "/get"), ("/submit", "/retry", "/cancel")
_TASK_RECORDS = "task_records"
_TO_RECORD_A_TASK = Need(((_TASK_RECORDS, 1),))
"""Such a call waits for a worker that is ready, but for none of its slots."""


@dataclass(frozen=True, slots=True)
class ServiceLaunch(Launch):
    tasks: dict[str, str] = field(default_factory=dict)
    """Their paths, by name."""
    task_queue: TaskQueue | None = None


@dataclass(frozen=True, slots=True)
class Dependency:
    name: str
    launch: Launch
    socket: Path
    """Where the other services will call it."""


class ServiceFleet(StartedFleet):
    _launch: ServiceLaunch

    def join(self, places: Places) -> None:
        self._list_needs()
        super().join(places)
        self._take_tasks(is_preferred=False)

    def configure(self, settings: PoolSettings) -> None:
        super().configure(settings)
        self._list_needs()
        self._take_tasks(is_preferred=True)

    def stop(self) -> None:
        if self._launch.task_queue is not None:
            self._launch.task_queue.detach(self)
        super().stop()

    def _take_tasks(self, is_preferred: bool) -> None:
        if (queue := self._launch.task_queue) is not None:
            methods, tasks = self._launch.methods, self._launch.tasks
            needs = {name: methods.get(path.encode(), ANY_SLOT) for name, path in tasks.items()}
            queue.attach(Runners(self, self._dispatcher, needs), is_preferred)

    def _list_needs(self) -> None:
        """Under --slots every call takes one slot, and a worker batches those that it has."""
        self._launch.methods.clear()
        for path, need in () if self.settings.slots else self._capacity.needs.items():
            if need is not ANY_SLOT:
                # One call may bring as many inputs as a batch holds.
                self._launch.methods[path] = need._replace(is_spread=need.batching is not None)
        for route in _routes_under(self._launch.tasks, _TASK_READS + _TASK_WRITES):
            self._launch.methods.setdefault(route.encode(), _TO_RECORD_A_TASK)
        if self._launch.methods:  # Those are not all that it serves.
            self._launch.methods.setdefault(OTHER_PATHS, ANY_SLOT)


def looks_like_a_service(settings: PoolSettings) -> bool:
    """A guess that runs no code. A wrong one costs an extra import of the target, and no more."""
    if PICKLE_VARIABLE in settings.env or not (settings.python or find_spec("bentoml")):
        return False
    module, colon, _ = str(settings.serve).rpartition(":")
    stem = module.removesuffix(".py") if module.endswith(".py") else module.replace(".", "/")
    for name in (f"{stem}.py", f"{stem}/__init__.py") if colon else ():
        with suppress(OSError):
            return b"bentoml" in Path(settings.directory or "", name).read_bytes()
    return True  # It may be a directory, or the tag of a built Bento.


async def plan(
    pool: str, settings: PoolSettings, release: Release, scratch: Path, context: ProcessContext
) -> tuple[Launch, list[Dependency]] | None:
    """Run the services' deployment hooks, and plan them. Return None if the target is no service.

    `scratch` must be private, and outlast the services.
    """
    assert settings.serve is not None
    metrics = scratch / "metrics"  # All workers share it, so any one's /metrics covers all.
    metrics.mkdir()
    env = {"PROMETHEUS_MULTIPROC_DIR": str(metrics)}
    services = await _inspect(settings, release, env, scratch / "services.json", context)
    if not services:
        return None
    entry, *others = services

    sockets = {service["name"]: scratch / f"{n}.sock" for n, service in enumerate(others)}
    env["BENTOML_RUNNER_MAP"] = json.dumps({name: path.as_uri() for name, path in sockets.items()})
    # Code that picks its GPU by the worker's index would look past the one GPU that it can see.
    index = "0" if settings.gpus else "{index}"

    async def launch(service: dict[str, Any], address: str, index: str) -> Launch:
        plain = _launch(str(settings.serve), release, service, address, index, env)
        return await _with_task_queue(plain, f"{pool}.{service['name']}", settings, context)

    # Dependencies take pickles, so only this user may reach them: hence Unix sockets.
    return await launch(entry, "{port}", index), [
        Dependency(each["name"], await launch(each, "{socket}", "{index}"), sockets[each["name"]])
        for each in others
    ]


async def _inspect(
    settings: PoolSettings,
    release: Release,
    env: dict[str, str],
    report: Path,
    context: ProcessContext,
) -> Any:
    """The user's code runs in a process of its own, never in the dispatcher."""
    target = release.pinned(str(settings.serve))
    command = [release.python, "-P", "-m", "snakeline.runtime.bentoml_inspect", target, str(report)]
    env = base_env(env | settings.env, context.secret_variables)
    process = await Process.start("setup", command, env, release.directory, context.show)
    if not await process.finish(settings.start_timeout):
        timeout = show_duration(settings.start_timeout)
        raise SetupError(f"{target} did not load in {timeout}; raise --start-timeout")
    if not report.exists():
        how = describe_exit(process.exited.result())
        last_line = "".join(process.last_output[-1:])
        raise SetupError(f"cannot load {target}: it {how}; see the output above. {last_line}")
    found = json.loads(report.read_text())
    if "refusal" in found:
        raise SetupError(found["refusal"])
    return found["services"]


def _launch(
    target: str,
    release: Release,
    service: dict[str, Any],
    address: str,
    index: str,
    env: dict[str, str],
) -> ServiceLaunch:
    worker = (release.python, "-P", "-m", "snakeline.runtime.bentoml_worker")
    prefix = service["path_prefix"].rstrip("/")
    return ServiceLaunch(
        command=(*worker, target, service["name"], address, index),
        release=release,
        env=service["env"] | env,
        workers=service["workers"],
        capacity=_capacity_of(service),
        health=f"{prefix}/readyz",
        bypass=tuple(prefix + route for route in _READ_ONLY_ROUTES),
        tasks={api["name"]: api["path"] for api in service["apis"] if api["is_task"]},
    )


async def _with_task_queue(
    launch: ServiceLaunch, service: str, settings: PoolSettings, context: ProcessContext
) -> ServiceLaunch:
    if not launch.tasks:
        return launch
    file = {**os.environ, **launch.env, **settings.env}.get(STORE_VARIABLE, "")
    directory, scratch = Path(settings.directory or ""), context.addresses.scratch()
    queue = await context.task_queues.open(service, file, directory, scratch)
    resources = {**launch.capacity.resources, _TASK_RECORDS: UNLIMITED}
    return replace(
        launch,
        task_queue=queue,
        env=launch.env | {TASKS_VARIABLE: json.dumps(queue.link)},
        capacity=launch.capacity._replace(resources=resources),
        # A failed task's result is a 500, which says nothing against the worker that hands it out.
        bypass=(*launch.bypass, *_routes_under(launch.tasks, _TASK_READS)),
    )


def _routes_under(tasks: dict[str, str], verbs: tuple[str, ...]) -> list[str]:
    return [path + verb for path in tasks.values() for verb in verbs]


def _capacity_of(service: dict[str, Any]) -> Capacity:
    threads, most = service["threads"], service["max_concurrency"]
    cap = math.ceil(most / service["workers"]) if most else None  # Beyond it, a worker answers 429.
    methods = {
        api["path"]: Method(not api["is_async"], min(api["batch"], cap or api["batch"]))
        for api in service["apis"]
    }
    has_an_app = service["mounts_an_app"]
    capacity = capacity_of(methods, threads, _source_of(service), has_an_app)
    if cap is None or (capacity.slots.number and _most_calls(methods, threads) <= cap):
        return capacity
    # The cap counts each call of a batch, so here each takes a slot, and the worker batches them.
    singly = {path: Method(m.takes_a_thread and not m.batch) for path, m in methods.items()}
    capacity = capacity_of(singly, threads, "", has_an_app)
    source = f"from max_concurrency={most} in {service['name']}"
    return capacity._replace(slots=capacity.slots._replace(number=cap, source=source))


def _most_calls(methods: dict[str, Method], threads: int) -> int:
    """How many calls the stated methods may have at once, counting each call of a batch."""
    on_threads: list[int] = []
    for method in methods.values():
        if method.takes_a_thread:
            on_threads += [method.batch] if method.batch else [1] * threads
    on_the_loop = sum(method.batch for method in methods.values() if not method.takes_a_thread)
    return sum(sorted(on_threads)[-threads:]) + on_the_loop


def _source_of(service: dict[str, Any]) -> str:
    name, apis = service["name"], service["apis"]
    stated = [f"threads={service['threads']}"] if not all(api["is_async"] for api in apis) else []
    if sizes := sorted({api["batch"] for api in apis if api["batch"]}):
        stated.append(f"max_batch_size={'/'.join(map(str, sizes))}")
    unstated = [f"{api['name']} is async" for api in apis if api["is_async"] and not api["batch"]]
    if service["mounts_an_app"] or not apis:
        unstated.append("it mounts an app")
    if not unstated:
        return f"from {' and '.join(stated)} in {name}"
    if not stated:
        return f"threads does not limit {name}: {unstated[0]}"
    return f"{' and '.join(stated)} for part of {name}: {unstated[0]}"
