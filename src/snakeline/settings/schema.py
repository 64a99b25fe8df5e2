"""Every setting, defined once.

A field with a help text is a flag, a SNAKELINE_* variable and a key in the file. The others belong
to one pool, and are keys in its table only. Defaults are written as a user would write them.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict, Field
from pydantic.fields import FieldInfo

from snakeline.settings import values as v
from snakeline.settings.tenants import CallerKey, Rights

DEFAULT_POOL = "default"
# After this many times --health-timeout without a sign of life, a worker is taken for hung.
TIMEOUTS_TO_GIVE_UP = 6


def _setting(group: str, default: str | tuple[()] | None, help: str) -> Any:
    """A setting whose default is the empty tuple may be given several times."""
    return Field(default, title=group, description=help)


# These declare a setting under each heading of --help.
_ports = partial(_setting, "Ports")
_limits = partial(_setting, "Limits")
_jobs = partial(_setting, "Jobs")
_group = partial(_setting, "Group")
_processes = partial(_setting, "Processes")
_queue = partial(_setting, "Queue")
_reaching_workers = partial(_setting, "Reaching workers")
_failures = partial(_setting, "Failures")
_scaling = partial(_setting, "Scaling")
_models = partial(_setting, "Models")


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)


class TenantSettings(_Frozen):
    """A [tenants.NAME] table."""

    keys: v.Secrets = ()
    priority: Annotated[str, v.one_of("high", "normal", "low")] | None = None
    pools: v.Names | None = None
    models: v.ModelNames | None = None
    max_running: v.PositiveCount | None = None
    max_waiting: v.Count | None = None

    @property
    def rights(self) -> Rights:
        return Rights(self.pools, self.models, self.max_running, self.max_waiting)

    def applied_to(self, key: CallerKey) -> CallerKey:
        """A key's own priority is only its highest, and the table's is its usual one too."""
        return replace(
            key,
            highest_priority=key.highest_priority or self.priority or "normal",
            usual_priority=self.priority or "normal",
            rights=self.rights,
        )


class ServerSettings(_Frozen):
    """What all pools share."""

    listen: v.ListenAddress = _ports(
        "127.0.0.1:8080", "Where callers connect: HOST:PORT or unix:PATH."
    )
    admin: v.AdminAddress = _ports("127.0.0.1:8081", "Where status and metrics are served, or off.")
    api_key: v.Secrets = _ports(
        (), "A key that callers must send, as a bearer token or in X-API-Key."
    )
    tenant_key: v.TenantKeys = _ports(
        (), "An API key of that tenant, with the highest priority that it may use; else normal."
    )
    admin_token: v.Secret | None = _ports(
        None, "Bearer token for the admin port. Required off loopback."
    )
    tls_cert: v.FilePath | None = _ports(None, "A PEM certificate chain; turns on TLS for callers.")
    tls_key: v.FilePath | None = _ports(None, "Its key, if that is not in the same file.")
    access_log: Annotated[str, v.one_of("text", "json", "off"), "FORMAT"] = _ports(
        "text", "A line for each request on standard output: text, json or off."
    )
    http2_engine: Annotated[str, v.one_of("auto", "nghttp2", "h2"), "ENGINE"] = _ports(
        "auto", "For HTTP/2 and gRPC: nghttp2, h2, or the first if it was built."
    )
    otlp: v.Collector | None = _ports(None, "Where to send OpenTelemetry spans, over OTLP/HTTP.")
    drain_timeout: v.Duration = _ports("60s", "Longest wait for accepted work at shutdown.")

    connection_limit: v.PositiveCount = _limits("20000", "Most connections from callers.")
    stream_limit: v.PositiveCount = _limits(
        "1024", "Most requests at once on one HTTP/2 connection."
    )
    head_limit: v.Size = _limits("64KiB", "Largest request line plus headers.")
    header_limit: v.PositiveCount = _limits("100", "Most headers in a request.")
    head_timeout: v.Duration = _limits("10s", "Longest time to send a request's line and headers.")
    stall_timeout: v.Duration = _limits(
        "60s", "Longest pause by a caller that is uploading or reading."
    )
    idle_timeout: v.Duration = _limits("15m", "How long an idle connection from a caller is kept.")
    body_limit: v.Size = _limits("256MiB", "Largest request body or gRPC message.")
    body_memory: v.Size = _limits(
        "256MiB", "Memory for all request bodies; the rest spills to disk."
    )
    body_disk: v.Size = _limits("4GiB", "Disk for all request bodies.")
    response_memory: v.Size = _limits(
        "64MiB", "Memory for responses that callers have yet to read."
    )
    response_disk: v.Size = _limits("4GiB", "Disk for responses that callers have yet to read.")
    spill_dir: v.Directory | None = _limits(
        None, "Where bodies spill to; else the temporary directory."
    )

    job_store: v.FilePath = _jobs(
        "./snakeline-jobs.db", "The SQLite file that keeps every pool's jobs."
    )
    batch_storage: v.Size = _jobs("10GiB", "Room for each tenant's files and batches.")
    webhook_host: v.WebhookHosts = _jobs((), "A HOST or HOST:PORT that jobs' webhooks may call.")

    state: v.State | None = _group(
        None,
        "A Valkey or Redis server through which dispatchers share slots and jobs: redis://HOST.",
    )
    group: v.GroupName = _group(
        "default", "Dispatchers share only with those that give the same name."
    )
    state_ca: v.FilePath | None = _group(
        None, "PEM certificates to trust for rediss://; else the system's."
    )
    state_cert: v.FilePath | None = _group(
        None, "A PEM certificate with its key, for a store that asks for one."
    )

    device_memory: v.Room | None = _models(
        None, "Room on each card for the servers of [models]; else what is free."
    )

    tenants: dict[str, TenantSettings] = Field(default_factory=dict)

    @cached_property
    def caller_keys(self) -> tuple[CallerKey, ...]:
        """Each plain key is a tenant too, and may use any priority."""
        plain = (
            CallerKey(key, f"key-{number}", "high", is_operator=True)
            for number, key in enumerate(self.api_key, 1)
        )
        tables, no_table = self.tenants, TenantSettings()
        listed = (CallerKey(key, name, "") for name, table in tables.items() for key in table.keys)
        keys = (*self.tenant_key, *listed)
        return (*plain, *(tables.get(key.tenant, no_table).applied_to(key) for key in keys))

    @cached_property
    def rights(self) -> dict[str, Rights]:
        """Of each tenant that has a key or a table."""
        of_keys = {key.tenant: key.rights for key in self.caller_keys}
        return of_keys | {name: table.rights for name, table in self.tenants.items()}

    def without_keys(self) -> "ServerSettings":
        """For the listeners that only snakeline's own workers can reach."""
        keyless: dict[str, Any] = {"api_key": (), "tenant_key": (), "tenants": {}}
        given = {name: getattr(self, name) for name in ServerSettings.model_fields}
        return ServerSettings.model_construct(**given | keyless)


class PoolSettings(_Frozen):
    serve: v.Text | None = None
    run: v.CommandLine | None = None
    proxy: v.WorkerAddresses | None = None
    route: v.Routes = ()
    host: v.Host | None = None
    strip_route: v.Switch = False
    directory: v.Directory | None = None
    python: v.Program | None = None
    args: v.Arguments | None = Field(default=None, repr=False)
    env: v.Environment = Field(default_factory=dict, repr=False)

    workers: v.WorkerCount | None = _processes(
        None,
        "How many workers to start; else 1, a service's own number, or for a model one per GPU.",
    )
    gpus: v.Gpus = _processes(
        (), "GPUs to deal to workers, counted within CUDA_VISIBLE_DEVICES, as in 0,1."
    )
    gpus_per_worker: v.PositiveCount = _processes("1", "How many of those GPUs each worker sees.")
    start_timeout: v.Duration = _processes(
        "30m", "Longest time for a started worker to become ready."
    )

    slots: v.Slots = _queue("auto", "Requests at once on each worker, or auto.")
    queue_limit: v.Count = _queue("10000", "Most requests that may wait.")
    queue_timeout: v.Duration = _queue("5m", "Longest wait for a slot.")
    work_timeout: v.Duration = _queue("10m", "Longest silence from a working worker.")
    stuck_timeout: v.Duration = _queue(
        "10m", "How long a slot stays set aside after a work timeout."
    )
    on_disconnect: Annotated[str, v.one_of("auto", "hold", "cancel"), "MODE"] = _queue(
        "auto", "When a caller leaves: hold its slot, cancel its work, or auto."
    )
    reserve: v.Count = _queue("0", "How many of the pool's slots only priority high may use.")
    order: Annotated[str, v.one_of("arrival", "short-first"), "ORDER"] = _queue(
        "arrival", "Within a tenant and priority: arrival, or short-first."
    )
    affinity: Annotated[str, v.one_of("auto", "key", "prefix", "off"), "MODE"] = _queue(
        "auto", "Return to a warm worker by key, also by prefix, off, or auto."
    )
    affinity_wait: v.Duration = _queue(
        "500ms", "Longest wait for a warm worker while another is free."
    )
    sticky: Annotated[str, v.one_of("off", "cookie"), "MODE"] = _queue(
        "off", "Keep each browser on one worker: cookie, or off."
    )
    stream_ping: v.Duration | None = _queue(
        None, "Time between comments to a caller whose stream waits for its slot; else none."
    )
    stories: v.Stories = _queue(
        "10000", "How many of the latest requests can be explained; 0 keeps none."
    )
    bypass: v.BypassPaths = _queue(
        (), "A route that takes no slot, besides the usual ones; none drops those."
    )

    split_grpc_streams: v.Switch = _queue(
        "false", "Give each request on a gRPC inference stream to the next free worker."
    )

    worker_key: v.WorkerKey | None = _reaching_workers(
        None, "The workers' own API key, which is sent in place of the caller's."
    )
    worker_ca: v.FilePath | None = _reaching_workers(
        None, "PEM certificates to verify TLS workers with; else the system's."
    )
    dns_server: v.DnsServer | None = _reaching_workers(
        None, "Where to look up dns+ names; else as in resolv.conf."
    )
    dns_interval: v.Duration = _reaching_workers("2s", "Time between look-ups of a dns+ name.")

    health: v.HealthCheck = _failures(
        "auto", "The workers' readiness route, tcp to connect only, or auto."
    )
    health_interval: v.Duration = _failures("2s", "Time between probes of a ready worker.")
    health_timeout: v.Duration = _failures(
        "5s", "Longest wait for a probe's answer, or for a connection."
    )
    retries: v.Count = _failures(
        "1", "Most times an idempotent request runs again after a worker broke."
    )
    idempotent: v.Paths = _failures((), "A route that is safe to run twice, even by POST.")

    jobs: v.Switch = _jobs("false", "Take durable jobs under /jobs/POOL/.")
    pull: v.Switch = _jobs("false", "The workers are RunPod handlers, which ask for jobs.")
    pull_token: v.Secret | None = _jobs(
        None, "What workers of other machines must send; else one is made."
    )
    share_directory: v.Switch = _jobs(
        "false", "Start RunPod handlers in the real working directory."
    )
    job_route: v.UrlPath = _jobs("/predict", "The workers' route to which a job's input is posted.")
    job_limit: v.PositiveCount = _jobs("1000000", "Most unfinished jobs.")
    job_size_limit: v.Size = _jobs("20MiB", "Largest input or result.")
    job_attempts: v.PositiveCount = _jobs(
        "3", "Most times a job is begun, if its workers are lost."
    )
    job_ttl: v.Duration = _jobs("1d", "Longest wait of a job whose policy gives no ttl.")
    job_timeout: v.Duration = _jobs(
        "10m", "Longest run of a job whose policy gives no executionTimeout."
    )
    job_result_ttl: v.Duration = _jobs("30m", "How long a job is kept after it has ended.")

    min_workers: v.Floor | None = _scaling(
        None, "Fewest workers to scale down to, from 0; else -n."
    )
    max_workers: v.WorkerCount | None = _scaling(None, "Most workers to scale up to; else -n.")
    scale_target: v.Deployment | None = _scaling(
        None, "The Kubernetes Deployment to scale, as NAME or NAME.NAMESPACE."
    )
    work_per_worker: v.PositiveCount | None = _scaling(
        None, "Waiting and running work to have for each worker; else its slots."
    )
    scale_wait: v.Duration = _scaling("4s", "A wait this long adds a worker, however little waits.")
    scale_down_after: v.Duration = _scaling(
        "60s", "How long a worker must be surplus before it is removed."
    )

    models_per_worker: v.PositiveCount | None = _models(
        None, "Load models on demand, and keep at most this many on a worker."
    )
    model_memory: v.Room | None = _models(
        None, "Load models on demand, into this much memory on each worker."
    )
    model_size: v.ModelSizes = _models(
        (), "The memory that a model takes; else 256MiB. MODEL may hold *."
    )
    loads_per_worker: v.PositiveCount = _models("1", "Most loads at once on a worker.")
    load_timeout: v.Duration = _models("2m", "Longest time for a load, and for an unload.")
    swap_after: v.Duration = _models(
        "10s", "How long a load waits for room before busy models give way."
    )
    drop_copy_after: v.Duration = _models(
        "60s", "How long a further copy must be spare before it is unloaded."
    )
    pin: v.ModelNames = _models((), "A model to keep loaded.")
    preload: v.ModelNames = _models((), "A model to load at the start.")
    alias: v.Aliases = _models((), "Another name for a model.")

    @property
    def places_models(self) -> bool:
        return bool(self.models_per_worker or self.model_memory)

    @property
    def is_swapped(self) -> bool:
        """Whether placement starts and stops its workers."""
        return False

    @property
    def pinned(self) -> set[str]:
        """The models that `pin` names, through any alias."""
        return {self.alias.get(name, name) for name in self.pin}

    @property
    def takes_jobs(self) -> bool:
        return self.jobs or self.pull

    @property
    def starts_workers(self) -> bool:
        return bool(self.serve or self.run)

    @property
    def scales(self) -> bool:
        return self.min_workers is not None or self.max_workers is not None

    def bounds(self, usual: int) -> tuple[int, int]:
        """The fewest and most workers. `usual` is their number where -n is not given."""
        count = self.workers or usual
        most = self.max_workers or max(count, self.min_workers or 0)
        return (min(count, most) if self.min_workers is None else self.min_workers), most


class ModelSettings(PoolSettings):
    """A [models.NAME] table: a pool that callers reach by naming its model."""

    name: v.ModelName
    memory: v.Room | None = None

    @property
    def is_swapped(self) -> bool:
        return self.starts_workers

    @property
    def scales(self) -> bool:
        return super().scales and not self.is_swapped

    def bounds(self, usual: int) -> tuple[int, int]:
        """A swapped model always has all its workers, though few may have a process."""
        fewest, most = super().bounds(1)
        return most if self.is_swapped else fewest, most


class SwapSettings(PoolSettings):
    """The top of a file, whose keys about models are for all of [models] together."""

    names: tuple[str, ...] = ()


class Identity(NamedTuple):
    """What tells a set-up from others of the same user, from one run to the next."""

    source: str
    listen: str
    """It tells apart those of one source that run at the same time."""


@dataclass(frozen=True, slots=True)
class Settings:
    server: ServerSettings
    pools: dict[str, PoolSettings]
    identity: Identity
    swapping: SwapSettings
    secret_variables: frozenset[str] = frozenset()
    """Those that hold snakeline's secrets, besides the settings' own variables."""


@dataclass(frozen=True, slots=True)
class Flag:
    """One setting as the command line and the environment see it."""

    key: str
    metavar: str
    group: str
    many: bool
    help: str
    default: str | None

    @property
    def name(self) -> str:
        return "--" + self.key.replace("_", "-")

    @property
    def variable(self) -> str:
        return f"SNAKELINE_{self.key.upper()}"


def _metavar(field: FieldInfo) -> Any:
    # pydantic lifts a kind's metadata into the field, unless the kind is in a union with None.
    return (field.metadata or get_args(field.annotation)[0].__metadata__)[-1]


FLAGS = {
    key: Flag(
        key=key,
        metavar=_metavar(field),
        group=field.title,
        many=field.default == (),
        help=field.description,
        default=field.default if isinstance(field.default, str) else None,
    )
    for key, field in (PoolSettings.model_fields | ServerSettings.model_fields).items()
    if field.title and field.description
}
