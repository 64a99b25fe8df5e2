"""The build, the machine and the peers that the benchmarks run on."""

import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

import psutil

from benchmarks import ROOT

# Each peer's environment and package.
PACKAGES = {
    "BentoML": ("peers", "bentoml"),
    "Triton from nvidia-pytriton": ("triton", "nvidia-pytriton"),
    "Ray": ("ray", "ray"),
    "LitServe": ("litserve", "litserve"),
    "mosec": ("mosec", "mosec"),
    "smg": ("smg", "smg"),
}
PROGRAMS = {"HAProxy": "haproxy", "nginx": "nginx", "Valkey": ROOT / ".valkey/bin/valkey-server"}


def is_compiled():
    """It asks from another directory, as the servers start there and must find the same build."""
    version = _output(sys.executable, "-m", "snakeline", "--version", cwd=ROOT / "benchmarks")
    return "Request path: compiled" in version and "HTTP/2 engine: nghttp2" in version


def describe():
    cpu = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*: (.*)", cpu, re.MULTILINE)
    kind = "virtual machine" if " hypervisor" in cpu else "machine"
    return (
        f"Measured on a Linux {kind} with {len(os.sched_getaffinity(0))} cores "
        f"({model[1] if model else platform.machine()}) "
        f"and {psutil.virtual_memory().total / 2**30:.0f} GiB of memory,\n"
        f"on CPython {platform.python_version()}.\nPeers: {', '.join(_installed_peers())}."
    )


def _installed_peers():
    for name, (environment, package) in PACKAGES.items():
        sites = [*map(str, ROOT.glob(f".venv-{environment}/lib/*/site-packages"))]
        for found in distributions(name=package, path=sites):
            yield f"{name} {found.version}"
    for name, program in PROGRAMS.items():
        with suppress(FileNotFoundError):
            version = re.search(r"\d+(\.\d+)+", _output(program, "-v"))
            yield f"{name} {version[0]}"


def _output(*command, cwd=None):
    return subprocess.check_output(command, cwd=cwd, stderr=subprocess.STDOUT, text=True)
