"""Refuse settings that are each valid, but not together."""

from importlib.util import find_spec

from snakeline.settings.address import Address
from snakeline.settings.errors import SetupError
from snakeline.settings.schema import PoolSettings, ServerSettings, Settings


def check(settings: Settings) -> None:
    _check_server(settings.server)
    for name, pool in settings.pools.items():
        _check_pool(name, pool)
    _check_routes(settings)
    _check_addresses(settings)


def _check_server(server: ServerSettings) -> None:
    if server.admin and not server.admin.is_local and not server.admin_token:
        raise SetupError(
            f"the admin port {server.admin.name} is open to the network; "
            "set --admin-token, or keep --admin on 127.0.0.1"
        )
    if server.tls_key and not server.tls_cert:
        raise SetupError("--tls-key is given without its certificate; add --tls-cert")
    if server.admin == server.listen and (server.listen.port or server.listen.path):
        raise SetupError(f"--listen and --admin are both {server.listen.name}; change one")


def _check_pool(name: str, pool: PoolSettings) -> None:
    if sum(source is not None for source in (pool.serve, pool.run, pool.proxy)) != 1:
        raise SetupError(f"pool {name} needs exactly one of serve, run and proxy")
    if any(each.discovery == "k8s" for each in pool.proxy or ()) and not find_spec("lightkube"):
        raise SetupError("k8s+ addresses need lightkube; install snakeline[kubernetes]")
    if pool.directory and not pool.directory.is_dir():
        raise SetupError(f"pool {name} has no directory {pool.directory}; check the path")
    if pool.gpus_per_worker > max(len(pool.gpus), 1):
        raise SetupError(
            f"--gpus-per-worker is {pool.gpus_per_worker}, but --gpus lists {len(pool.gpus)}; "
            "list more GPUs"
        )


def _check_routes(settings: Settings) -> None:
    taken: dict[tuple[str | None, str | None], str] = {}
    # Workers that snakeline starts can call any pool by its name.
    has_callers = any(pool.route and not pool.proxy for pool in settings.pools.values())
    for name, pool in settings.pools.items():
        if pool.route is None:
            if has_callers:
                continue
            raise SetupError(
                f'nothing leads to pool {name}; give it route = "/PATH" or host = "NAME"'
            )
        first = taken.setdefault((pool.host, pool.route), name)
        if first != name:
            raise SetupError(
                f"pools {first} and {name} both take {pool.host or ''}{pool.route}; "
                "give one another route or host"
            )


def _check_addresses(settings: Settings) -> None:
    listen = settings.server.listen
    seen: set[str] = set()
    for pool in settings.pools.values():
        for worker in pool.proxy or ():
            name = worker.address.name
            if name in seen:
                raise SetupError(
                    f"worker {name} is listed twice, which would count its slots twice; "
                    "list it once, with ?slots=N if it takes more"
                )
            if _reaches(worker.address, listen):
                raise SetupError(f"worker {name} is snakeline's own address; change --listen")
            seen.add(name)


def _reaches(worker: Address, listen: Address) -> bool:
    if (worker.path, worker.port) != (listen.path, listen.port):
        return False
    hosts = {host.replace("localhost", "127.0.0.1") for host in (worker.host, listen.host)}
    return len(hosts) == 1 or (worker.is_local and listen.host in ("0.0.0.0", "::"))
