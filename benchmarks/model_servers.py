"""Start the servers of Python models on the same work, with their access logs off."""

import json
import sys
import time
from contextlib import contextmanager

from benchmarks import ROOT, servers
from benchmarks.servers import HTTP, Server, free_port, wait_for

MODELS = ROOT / "benchmarks" / "models"
EMBEDDINGS = ROOT / "examples" / "embeddings"
RAY_SETUPS = {
    "default": "default",
    "one-at-a-time": "`max_ongoing_requests=1`",
    "round-robin": "round-robin router",
}
_ARGUMENTS = {"sleep": {"seconds": 0.2}, "nothing": {"text": "a"}, "embed": {"text": "a"}}


def _python(peer):
    return ROOT / f".venv-{peer}" / "bin" / "python"


@contextmanager
def _serving(command, work, workers, port, env):
    """Not all of them have a sign that every worker has loaded, so this waits for quiet."""
    url = f"http://127.0.0.1:{port}/{'embed' if work == 'embed' else 'predict'}"
    env = {"WORK": work, "WORKERS": str(workers), **env}
    with servers.process(command, env=env, directory=MODELS) as pid:
        server = Server(pid, port)
        wait_for(lambda: HTTP.post(url, json=_ARGUMENTS[work]).is_success, timeout=180)
        server.first_answer = time.monotonic()
        server.wait_for_quiet()
        yield server


def snakeline(work, workers):
    target = f"{EMBEDDINGS}/embedder.py:Embedder" if work == "embed" else f"work:{work}"
    port = free_port()
    flags = ("-n", workers, "--listen", port, "--admin", free_port({port}), "--access-log", "off")
    return _serving(
        [sys.executable, "-m", "snakeline", "serve", target, *flags], work, workers, port, {}
    )


def litserve(work, workers, front_ends=1, fast_queue=False, batch_timeout=0):
    port = free_port()
    command = [_python("litserve"), "for_litserve.py", work, port, workers]
    # The share of the cores that snakeline's workers are given.
    threads = {"SNAKELINE_WORKER_THREADS": "1", "OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"}
    env = {"PYTHONPATH": str(EMBEDDINGS), **threads}
    return _serving([*command, front_ends, fast_queue, batch_timeout], work, workers, port, env)


def mosec(work, workers):
    port = free_port()
    flags = ("--address", "127.0.0.1", "--port", port, "--timeout", 60_000, "--log-level", "error")
    command = [_python("mosec"), "for_mosec.py", *flags, "--path", "{dir}/mosec"]
    return _serving(command, work, workers, port, {})


def bentoml(work, workers):
    port = free_port()
    command = [sys.executable, "-m", "bentoml", "serve", f"for_bentoml:{work.title()}"]
    return _serving([*command, "--host", "127.0.0.1", "--port", port], work, workers, port, {})


def _ray(work, workers, setup, port):
    # Without that file in its home, Ray asks cloud metadata addresses where it is.
    prepare = 'echo "provider: {type: local}" > "$HOME/ray_bootstrap_config.yaml"; exec "$@"'
    command = ["sh", "-c", prepare, "sh", _python("ray"), "for_ray.py", work, port, workers, setup]
    return command, {
        "HOME": "{dir}",
        "RAY_TMPDIR": "{dir}",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "PYTHONPATH": f"{ROOT}:{MODELS}",
    }


def ray(work, workers, setup="default"):
    port = free_port()
    command, env = _ray(work, workers, setup, port)
    return _serving(command, work, workers, port, env)


def timed_with_a_ray_handle(timing, work, workers, setup="default"):
    command, env = _ray(work, workers, setup, free_port())
    printed = servers.output_of([*command, timing.__name__], env=env, directory=MODELS)
    return json.loads(printed.splitlines()[-1])
