"""RunPod's real SDK, in the versions that behave differently."""

import re
import shlex
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.running import clean_env

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".venv-runpod" / "bin" / "python"
EXAMPLE = ROOT / "examples" / "runpod"
HANDLERS = ROOT / "tests" / "interop" / "runpod_handlers.py"
VERSIONS = ("1.7.10", "1.7.12", "current")


def env_of(version, home):
    older = ROOT / ".venv-runpod" / f"sdk-{version}"
    assert version == "current" or older.is_dir()
    return {"PYTHONPATH": "" if version == "current" else str(older), "HOME": str(home)}


def _clients_env(url, version, home):
    return clean_env(env_of(version, home) | {"RUNPOD_ENDPOINT_BASE_URL": f"{url}/jobs"})


def run_client(running, arguments, version, home):
    env = _clients_env(running.url, version, home)
    return subprocess.check_output([PYTHON, *arguments], env=env, text=True, timeout=100)


@contextmanager
def loaded_client(url, script, version, home):
    """Imports the SDK, and yields a function that runs the script and returns what it printed.

    An older SDK's idle worker spins, and so would take a core while the client was loading.
    """
    code = f"import runpod, runpy; input('\\n'); runpy.run_path({str(script)!r})"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    env = _clients_env(url, version, home)
    with subprocess.Popen([PYTHON, "-c", code], env=env, **pipes) as client:

        def run():
            printed, _ = client.communicate("\n", timeout=100)
            assert client.returncode == 0
            return printed

        try:
            assert client.stdout.readline() == "\n"
            yield run
        finally:
            client.kill()


@contextmanager
def started_by_hand(running, version, directory):
    """Yields a function that starts a worker in the environment which snakeline printed."""
    running.said("export RUNPOD_POD_ID")
    lines = (re.fullmatch(r"export (\w+)=(.*)", line) for line in running.stderr)
    printed = {line[1]: shlex.split(line[2])[0] for line in lines if line}

    def end(worker):
        with suppress(psutil.NoSuchProcess):
            for each in (*worker.children(recursive=True), worker):
                each.kill()
        worker.wait()

    def start(name):
        env = clean_env(printed | env_of(version, directory) | {"RUNPOD_POD_ID": name})
        log = stack.enter_context((directory / "worker.log").open("a"))
        command = [PYTHON, "-u", EXAMPLE / "handler.py"]
        worker = psutil.Popen(command, env=env, cwd=directory, stdout=log)
        stack.callback(end, worker)
        return worker

    with ExitStack() as stack:
        yield start
