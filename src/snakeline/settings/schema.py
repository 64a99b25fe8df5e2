"""Every setting, defined once.

A field with a `metavar` is a flag, a SNAKELINE_* variable and a key in the file. The others belong
to one pool, and are keys in its table only. Defaults are written as a user would write them.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from snakeline.settings import values as v

DEFAULT_POOL = "default"
SWITCH = ""  # In place of a metavar: the flag takes no value.
# After this many times --health-timeout without a sign of life, a worker is taken for hung.
TIMEOUTS_TO_GIVE_UP = 6


def _setting(default: str | tuple[()] | None, metavar: str, group: str, help: str) -> Any:
    """One whose default is the empty tuple may be given several times."""
    return Field(default, description=help, json_schema_extra={"metavar": metavar, "group": group})


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True)


class ServerSettings(_Frozen):
    """What all pools share."""

    listen: v.ListenAddress = _setting(
        "127.0.0.1:8080", "ADDRESS", "Ports", "Where callers connect: HOST:PORT or unix:PATH."
    )
    admin: v.AdminAddress = _setting(
        "127.0.0.1:8081", "ADDRESS", "Ports", "Where status and metrics are served, or off."
    )
    api_key: v.Secrets = _setting(
        (), "KEY", "Ports", "A key that callers must send, as a bearer token or in X-API-Key."
    )
    tenant_key: v.TenantKeys = _setting(
        (),
        "TENANT[:PRIORITY]=KEY",
        "Ports",
        "An API key of that tenant, with the highest priority that it may use; else normal.",
    )
    admin_token: v.Secret | None = _setting(
        None, "TOKEN", "Ports", "Bearer token for the admin port. Required off loopback."
    )
    tls_cert: v.FilePath | None = _setting(
        None, "FILE", "Ports", "A PEM certificate chain; turns on TLS for callers."
    )
    tls_key: v.FilePath | None = _setting(
        None, "FILE", "Ports", "Its key, if that is not in the same file."
    )
    access_log: Annotated[str, v.one_of("text", "json", "off")] = _setting(
        "text", "FORMAT", "Ports", "A line for each request on standard output: text, json or off."
    )
    http2_engine: Annotated[str, v.one_of("auto", "nghttp2", "h2")] = _setting(
        "auto", "ENGINE", "Ports", "For HTTP/2 and gRPC: nghttp2, h2, or the first if it was built."
    )
    otlp: v.Collector | None = _setting(
        None, "URL", "Ports", "Where to send OpenTelemetry spans, over OTLP/HTTP."
    )
    drain_timeout: v.Duration = _setting(
        "60s", "DURATION", "Ports", "Longest wait for accepted work at shutdown."
    )

    connection_limit: v.PositiveCount = _setting(
        "20000", "N", "Limits", "Most connections from callers."
    )
    stream_limit: v.PositiveCount = _setting(
        "1024", "N", "Limits", "Most requests at once on one HTTP/2 connection."
    )
    head_limit: v.Size = _setting("64KiB", "SIZE", "Limits", "Largest request line plus headers.")
    header_limit: v.PositiveCount = _setting("100", "N", "Limits", "Most headers in a request.")
    head_timeout: v.Duration = _setting(
        "10s", "DURATION", "Limits", "Longest time to send a request's line and headers."
    )
    stall_timeout: v.Duration = _setting(
        "60s", "DURATION", "Limits", "Longest pause by a caller that is uploading or reading."
    )
    idle_timeout: v.Duration = _setting(
        "15m", "DURATION", "Limits", "How long an idle connection from a caller is kept."
    )
    body_limit: v.Size = _setting(
        "256MiB", "SIZE", "Limits", "Largest request body or gRPC message."
    )
    body_memory: v.Size = _setting(
        "256MiB", "SIZE", "Limits", "Memory for all request bodies; the rest spills to disk."
    )
    body_disk: v.Size = _setting("4GiB", "SIZE", "Limits", "Disk for all request bodies.")
    response_memory: v.Size = _setting(
        "64MiB", "SIZE", "Limits", "Memory for responses that callers have yet to read."
    )
    response_disk: v.Size = _setting(
        "4GiB", "SIZE", "Limits", "Disk for responses that callers have yet to read."
    )
    spill_dir: v.FilePath | None = _setting(
        None, "DIR", "Limits", "Where bodies spill to; else the temporary directory."
    )

    job_store: v.FilePath = _setting(
        "./snakeline-jobs.db", "FILE", "Jobs", "The SQLite file that keeps every pool's jobs."
    )
    webhook_host: v.WebhookHosts = _setting(
        (), "HOST", "Jobs", "A HOST or HOST:PORT that jobs' webhooks may call."
    )

    state: v.State | None = _setting(
        None,
        "URL",
        "Group",
        "A Valkey or Redis server through which dispatchers share slots and jobs: redis://HOST.",
    )
    group: v.GroupName = _setting(
        "default", "NAME", "Group", "Dispatchers share only with those that give the same name."
    )
    state_ca: v.FilePath | None = _setting(
        None, "FILE", "Group", "PEM certificates to trust for rediss://; else the system's."
    )
    state_cert: v.FilePath | None = _setting(
        None, "FILE", "Group", "A PEM certificate with its key, for a store that asks for one."
    )

    @property
    def caller_keys(self) -> tuple[v.CallerKey, ...]:
        """Each plain key is a tenant too, and may use any priority."""
        plain = (
            v.CallerKey(key, f"key-{number}", "high", is_operator=True)
            for number, key in enumerate(self.api_key, 1)
        )
        return (*plain, *self.tenant_key)


class PoolSettings(_Frozen):
    serve: v.Text | None = None
    run: v.CommandLine | None = None
    proxy: v.WorkerAddresses | None = None
    route: v.Route | None = None
    host: v.Host | None = None
    strip_route: v.Switch = False
    directory: v.FilePath | None = None
    env: v.Environment = Field(default_factory=dict, repr=False)

    workers: v.WorkerCount | None = _setting(
        None,
        "N",
        "Processes",
        "How many workers to start; else 1, a service's own number, or for a model one per GPU.",
    )
    gpus: v.Gpus = _setting(
        (),
        "GPUS",
        "Processes",
        "GPUs to deal to workers, counted within CUDA_VISIBLE_DEVICES, as in 0,1.",
    )
    gpus_per_worker: v.PositiveCount = _setting(
        "1", "N", "Processes", "How many of those GPUs each worker sees."
    )
    start_timeout: v.Duration = _setting(
        "30m", "DURATION", "Processes", "Longest time for a started worker to become ready."
    )

    slots: v.Slots = _setting("auto", "N", "Queue", "Requests at once on each worker, or auto.")
    queue_limit: v.Count = _setting("10000", "N", "Queue", "Most requests that may wait.")
    queue_timeout: v.Duration = _setting("5m", "DURATION", "Queue", "Longest wait for a slot.")
    work_timeout: v.Duration = _setting(
        "10m", "DURATION", "Queue", "Longest silence from a working worker."
    )
    stuck_timeout: v.Duration = _setting(
        "10m", "DURATION", "Queue", "How long a slot stays set aside after a work timeout."
    )
    on_disconnect: Annotated[str, v.one_of("auto", "hold", "cancel")] = _setting(
        "auto", "MODE", "Queue", "When a caller leaves: hold its slot, cancel its work, or auto."
    )
    order: Annotated[str, v.one_of("arrival", "short-first")] = _setting(
        "arrival", "ORDER", "Queue", "Within a tenant and priority: arrival, or short-first."
    )
    affinity: Annotated[str, v.one_of("auto", "key", "prefix", "off")] = _setting(
        "auto", "MODE", "Queue", "Return to a warm worker by key, also by prefix, off, or auto."
    )
    affinity_wait: v.Duration = _setting(
        "500ms", "DURATION", "Queue", "Longest wait for a warm worker while another is free."
    )
    stories: v.Stories = _setting(
        "10000", "N", "Queue", "How many of the latest requests can be explained; 0 keeps none."
    )
    bypass: v.BypassPaths = _setting(
        (), "PATH", "Queue", "A route that takes no slot, besides the usual ones; none drops those."
    )

    split_grpc_streams: v.Switch = _setting(
        "false",
        SWITCH,
        "Queue",
        "Give each request on a gRPC inference stream to the next free worker.",
    )

    worker_ca: v.FilePath | None = _setting(
        None,
        "FILE",
        "Reaching workers",
        "PEM certificates to verify TLS workers with; else the system's.",
    )
    dns_server: v.DnsServer | None = _setting(
        None, "ADDRESS", "Reaching workers", "Where to look up dns+ names; else as in resolv.conf."
    )
    dns_interval: v.Duration = _setting(
        "2s", "DURATION", "Reaching workers", "Time between look-ups of a dns+ name."
    )

    health: v.HealthCheck = _setting(
        "auto", "PATH", "Failures", "The workers' readiness route, tcp to connect only, or auto."
    )
    health_interval: v.Duration = _setting(
        "2s", "DURATION", "Failures", "Time between probes of a ready worker."
    )
    health_timeout: v.Duration = _setting(
        "5s", "DURATION", "Failures", "Longest wait for a probe's answer, or for a connection."
    )
    retries: v.Count = _setting(
        "1", "N", "Failures", "Most times an idempotent request runs again after a worker broke."
    )
    idempotent: v.Paths = _setting(
        (), "PATH", "Failures", "A route that is safe to run twice, even by POST."
    )

    jobs: v.Switch = _setting("false", SWITCH, "Jobs", "Take durable jobs under /jobs/POOL/.")
    pull: v.Switch = _setting(
        "false", SWITCH, "Jobs", "The workers are RunPod handlers, which ask for jobs."
    )
    pull_token: v.Secret | None = _setting(
        None, "TOKEN", "Jobs", "What workers of other machines must send; else one is made."
    )
    share_directory: v.Switch = _setting(
        "false", SWITCH, "Jobs", "Start RunPod handlers in the real working directory."
    )
    job_route: v.UrlPath = _setting(
        "/predict", "PATH", "Jobs", "The workers' route to which a job's input is posted."
    )
    job_limit: v.PositiveCount = _setting("1000000", "N", "Jobs", "Most unfinished jobs.")
    job_size_limit: v.Size = _setting("20MiB", "SIZE", "Jobs", "Largest input or result.")
    job_attempts: v.PositiveCount = _setting(
        "3", "N", "Jobs", "Most times a job is begun, if its workers are lost."
    )
    job_ttl: v.Duration = _setting(
        "1d", "DURATION", "Jobs", "Longest wait of a job whose policy gives no ttl."
    )
    job_timeout: v.Duration = _setting(
        "10m", "DURATION", "Jobs", "Longest run of a job whose policy gives no executionTimeout."
    )
    job_result_ttl: v.Duration = _setting(
        "30m", "DURATION", "Jobs", "How long a job is kept after it has ended."
    )

    min_workers: v.Floor | None = _setting(
        None, "N", "Scaling", "Fewest workers to scale down to, from 0; else -n."
    )
    max_workers: v.WorkerCount | None = _setting(
        None, "N", "Scaling", "Most workers to scale up to; else -n."
    )
    scale_target: v.Deployment | None = _setting(
        None, "NAME", "Scaling", "The Kubernetes Deployment to scale, as NAME or NAME.NAMESPACE."
    )
    work_per_worker: v.PositiveCount | None = _setting(
        None, "N", "Scaling", "Waiting and running work to have for each worker; else its slots."
    )
    scale_wait: v.Duration = _setting(
        "4s", "DURATION", "Scaling", "A wait this long adds a worker, however little waits."
    )
    scale_down_after: v.Duration = _setting(
        "60s", "DURATION", "Scaling", "How long a worker must be surplus before it is removed."
    )

    models_per_worker: v.PositiveCount | None = _setting(
        None, "N", "Models", "Load models on demand, and keep at most this many on a worker."
    )
    model_memory: v.Room | None = _setting(
        None, "SIZE", "Models", "Load models on demand, into this much memory on each worker."
    )
    model_size: v.ModelSizes = _setting(
        (),
        "[MODEL=]SIZE",
        "Models",
        "The memory that a model takes; else 256MiB. MODEL may hold *.",
    )
    loads_per_worker: v.PositiveCount = _setting(
        "1", "N", "Models", "Most loads at once on a worker."
    )
    load_timeout: v.Duration = _setting(
        "2m", "DURATION", "Models", "Longest time for a load, and for an unload."
    )
    swap_after: v.Duration = _setting(
        "10s", "DURATION", "Models", "How long a load waits for room before busy models give way."
    )
    drop_copy_after: v.Duration = _setting(
        "60s", "DURATION", "Models", "How long a further copy must be spare before it is unloaded."
    )
    pin: v.ModelNames = _setting((), "MODEL", "Models", "A model to keep loaded.")
    preload: v.ModelNames = _setting((), "MODEL", "Models", "A model to load at the start.")
    alias: v.Aliases = _setting((), "ALIAS=MODEL", "Models", "Another name for a model.")

    @property
    def places_models(self) -> bool:
        return bool(self.models_per_worker or self.model_memory)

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


@dataclass(frozen=True, slots=True)
class Settings:
    server: ServerSettings
    pools: dict[str, PoolSettings]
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


FLAGS = {
    key: Flag(
        key=key,
        metavar=str(extra["metavar"]),
        group=str(extra["group"]),
        many=field.default == (),
        help=field.description or "",
        default=field.default if isinstance(field.default, str) else None,
    )
    for key, field in (PoolSettings.model_fields | ServerSettings.model_fields).items()
    if isinstance(extra := field.json_schema_extra, dict)
}
