"""Start snakeline and its peers, each at its best and on loopback only."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil

from benchmarks import ROOT
from snakeline.workers.launch import free_port

EXAMPLE = ROOT / "examples" / "bentoml"
SERVICE = "service:Predictor"
WORKERS = 4
HTTP = httpx.Client(trust_env=False, timeout=30, headers={"Connection": "close"})


@dataclass
class Server:
    pid: int
    port: int
    admin_port: int | None = None
    first_answer: float | None = None

    def status(self):
        return HTTP.get(f"http://127.0.0.1:{self.admin_port}/status").json()

    def cpu_seconds(self):
        """User and system time of all its threads, to the nanosecond."""
        threads = Path(f"/proc/{self.pid}/task").iterdir()
        return sum(int((each / "schedstat").read_text().split()[0]) for each in threads) / 1e9

    def megabytes_in_all(self):
        """The resident memory of its processes, with shared pages counted for each."""
        return self._sum(lambda each: each.memory_info().rss) / 1e6

    def wait_for_quiet(self):
        """Until it uses under a third of a core for a second, or for 15 s."""
        used = float("-inf")
        for _ in range(15):
            before, used = used, self._sum(lambda each: sum(each.cpu_times()[:2]))
            if used - before < 0.33:
                return
            time.sleep(1)

    def _sum(self, figure):
        first, total = psutil.Process(self.pid), 0
        for each in (first, *first.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += figure(each)
        return total


def wait_for(condition, timeout=60, every=0.01):
    end = time.monotonic() + timeout
    while time.monotonic() < end:
        with suppress(OSError, httpx.HTTPError):
            if condition():
                return
        time.sleep(every)
    raise TimeoutError("a server did not become ready")


def accepts(port):
    socket.create_connection(("127.0.0.1", port)).close()
    return True


@contextmanager
def _started(command, config=None, core=None, env=None, directory=EXAMPLE, stdout=None):
    """`{dir}` in the command, the config or `env` stands for a scratch directory."""
    with tempfile.TemporaryDirectory() as scratch:
        if config:
            Path(scratch, "config").write_text(config.replace("{dir}", scratch))
        Path(scratch, "metrics").mkdir()
        # No snakeline begins with the slot counts that an earlier one learned, unless asked to.
        env = {"XDG_STATE_HOME": "{dir}/state"} | (env or {})
        env |= {
            "BENTOML_DO_NOT_TRACK": "True",
            "BENTOML_HOME": "{dir}/home",
            "PROMETHEUS_MULTIPROC_DIR": "{dir}/metrics",
        }
        pin = [] if core is None else ["taskset", "-c", str(core)]
        child = psutil.Popen(
            pin + [str(word).replace("{dir}", scratch) for word in command],
            cwd=directory,
            env=os.environ | {name: text.replace("{dir}", scratch) for name, text in env.items()},
            stdout=stdout or subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            yield child
        finally:
            _end(child)


def _end(child):
    """Some peers leave their own children behind."""
    with suppress(psutil.NoSuchProcess):
        family = [child, *child.children(recursive=True)]
        child.terminate()
        psutil.wait_procs([child], 15)
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.kill()


@contextmanager
def process(*arguments, **keywords):
    with _started(*arguments, **keywords) as child:
        yield child.pid


def output_of(command, **keywords):
    with _started(command, stdout=subprocess.PIPE, **keywords) as child:
        return child.communicate(timeout=600)[0]


@contextmanager
def snakeline(verb, *arguments, program=(sys.executable, "-m", "snakeline"), absent=0, **keywords):
    """It waits until all the workers are ready, but for the number that are `absent`."""
    port = free_port()
    admin = free_port({port})
    command = [*program, verb, "--listen", port, "--admin", admin]
    with process([*command, "--drain-timeout", "2s", *arguments], **keywords) as pid:
        server = Server(pid, port, admin)

        def has_its_workers(pool):
            states = [worker["state"] for worker in pool["workers"]]
            return states and states.count("ready") == len(states) - absent

        def ready():
            pools = server.status()["pools"]
            return "--pull" in arguments or all(map(has_its_workers, pools))

        wait_for(lambda: accepts(admin))
        wait_for(ready, every=0.05)  # Asking more often would take the workers' CPU.
        yield server


def snakeline_before(ports, *flags, scheme="http", **keywords):
    urls = (f"{scheme}://127.0.0.1:{port}" for port in ports)
    return snakeline("proxy", *flags, *urls, **keywords)


@contextmanager
def haproxy_before(ports, slots, core=None, grpc=False, checks="", lines=()):
    """`slots` is one number for all the workers, or a list. `lines` are more of its settings."""
    port = free_port()
    counts = slots if isinstance(slots, list) else [slots] * len(ports)
    protocol = "proto h2" if grpc else ""
    servers = "".join(
        f"    server w{each} 127.0.0.1:{each} maxconn {count}"
        f" check {checks} observe layer7 {protocol}\n"
        for each, count in zip(ports, counts, strict=True)
    )
    more = "".join(f"    {line}\n" for line in lines)
    config = f"""
global
    nbthread 1
    maxconn 4000
resolvers default
    nameserver loopback 127.0.0.1:53
defaults
    mode http
    timeout connect 5s
    timeout client 5m
    timeout server 5m
    timeout queue 5m
listen pool
    bind 127.0.0.1:{port} {protocol}
    balance leastconn
    http-reuse always
{more}{servers}"""
    with process(["haproxy", "-db", "-f", "{dir}/config"], config, core) as pid:
        wait_for(lambda: accepts(port))
        yield Server(pid, port)


@contextmanager
def _nginx(http, port, core=None):
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    config = (
        "daemon off; master_process off; pid {dir}/pid; events { worker_connections 16384; }"
        "http { access_log off; keepalive_requests 1000000000;"
        + "".join(f"{kind}_temp_path {{dir}}/{kind};" for kind in kinds)
        + http
        + "}"
    )
    with process(["nginx", "-e", "stderr", "-c", "{dir}/config"], config, core) as pid:
        wait_for(lambda: accepts(port))
        yield Server(pid, port)


def nginx_before(ports):
    port = free_port()
    servers = "".join(f"server 127.0.0.1:{each};" for each in ports)
    return _nginx(
        f"upstream pool {{ least_conn; {servers} keepalive 32; keepalive_timeout 2s; }}"
        f"server {{ listen 127.0.0.1:{port}; location / {{ proxy_pass http://pool;"
        'proxy_http_version 1.1; proxy_set_header Connection ""; } }',
        port,
    )


@contextmanager
def smg_before(ports, *flags, core=None):
    port, metrics = free_ports(2)
    command = [ROOT / ".venv-smg/bin/smg", "launch", "--host", "127.0.0.1", "--port", port]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", metrics]
    command += ["--backend", "vllm", "--disable-tokenizer-autoload", "--load-monitor-interval", 1]
    command += [*flags, "--worker-urls", *(f"http://127.0.0.1:{each}" for each in ports)]

    def has_its_workers():
        workers = HTTP.get(f"http://127.0.0.1:{port}/workers").json()["workers"]
        return sum(worker["is_healthy"] for worker in workers) == len(ports)

    with process(command, core=core) as pid:
        wait_for(has_its_workers, every=0.2)
        yield Server(pid, port)


def free_ports(count):
    ports = []
    for _ in range(count):
        ports.append(free_port(ports))
    return ports


@contextmanager
def instant_workers(core=None, grpc=False, count=WORKERS):
    """Workers that cost next to nothing, so that the proxy before them is what is measured."""
    ports = free_ports(count)
    listens = "".join(f"listen 127.0.0.1:{port}{' http2' * grpc};" for port in ports)
    kind = "application/grpc; add_trailer grpc-status 0" if grpc else "application/json"
    answer = f"default_type {kind}; return 200 '{{\"ok\":true}}';"
    with _nginx(f"server {{ {listens} location / {{ {answer} }} }}", ports[-1], core):
        yield ports


@contextmanager
def timed_machines(machines, late=0):
    """Each is a kind and a speed. The last `late` of them join soon after the first call."""
    ports = free_ports(len(machines))
    words = [f"{kind}:{speed}:{port}" for (kind, speed), port in zip(machines, ports, strict=True)]
    command = [sys.executable, "-m", "benchmarks.timed_machines", late, *words]
    with process(command, directory=ROOT):
        wait_for(lambda: all(map(accepts, ports[: len(ports) - late])))
        yield ports


@contextmanager
def _workers_of(module, count, core=None):
    ports = free_ports(count)
    command = [sys.executable, "-m", f"benchmarks.{module}", *ports]
    with process(command, core=core, directory=ROOT):
        wait_for(lambda: all(map(accepts, ports)))
        yield ports


def serial_workers(count):
    return _workers_of("serial_workers", count)


def echo_worker():
    return _workers_of("echo_worker", 1)


def bulk_workers(core):
    return _workers_of("bulk_workers", WORKERS, core)


def steady_workers(core):
    return _workers_of("steady_workers", WORKERS, core)


def token_workers(core):
    return _workers_of("token_workers", WORKERS, core)


@contextmanager
def bentoml_workers():
    """The example service's workers, each on its own port, with nothing in front."""
    ports = free_ports(WORKERS)
    worker = [sys.executable, "-m", "snakeline.runtime.bentoml_worker", SERVICE, "Predictor"]
    with ExitStack() as stack:
        for index, port in enumerate(ports):
            stack.enter_context(process([*worker, port, index]))
        wait_for(lambda: all(map(accepts, ports)))
        yield ports


@contextmanager
def stock_bentoml():
    port = free_port()
    command = [sys.executable, "-m", "bentoml", "serve", SERVICE, "--host", "127.0.0.1"]
    with process([*command, "--port", port]) as pid:
        wait_for(lambda: accepts(port))
        time.sleep(10)  # It listens before its workers have loaded, and has no sign for them all.
        yield Server(pid, port)
