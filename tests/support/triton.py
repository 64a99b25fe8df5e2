"""Real Triton servers, from the environment that `make interop` installs."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np

from snakeline.workers.launch import free_port
from tests.support.running import client, until

ENVIRONMENT = Path(__file__).parents[2] / ".venv-triton"

_TENSORS = """
backend: "python"
input [{name: "X" data_type: TYPE_FP32 dims: [-1]},
       {name: "SECONDS" data_type: TYPE_FP32 dims: [1] optional: true}]
output [{name: "Y" data_type: TYPE_FP32 dims: [-1]},
        {name: "RECORD" data_type: TYPE_FP64 dims: [3]}]
"""
_ONE = "instance_group [{kind: KIND_CPU count: 1}]"
MODELS = {
    "double": _ONE,
    "spare": _ONE,
    "batched": f"{_ONE} max_batch_size: 4 dynamic_batching {{}}",
    "several": f"{_ONE} model_transaction_policy {{decoupled: true}}",
    "total": "instance_group [{kind: KIND_CPU count: 2}] "
    "sequence_batching {max_sequence_idle_microseconds: 5000000}",
}


def prepare(directory):
    """Lay out a model repository and the Python backend."""
    for name, config in MODELS.items():
        (directory / "models" / name / "1").mkdir(parents=True)
        (directory / "models" / name / "config.pbtxt").write_text(_TENSORS + config)
        model = Path(__file__).with_name("triton_model.py")
        shutil.copy(model, directory / "models" / name / "1" / "model.py")
    backend = shutil.copytree(_server() / "backends/python", directory / "backends/python")
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    stub = _server() / "python_backend_stubs" / version / "triton_python_backend_stub"
    Path(shutil.copy(stub, backend)).chmod(0o755)
    return directory


def add_ensemble(directory, name, *parts):
    """It passes X through each part in turn."""
    tensors = ["X", *(f"between{number}" for number in range(1, len(parts))), "Y"]
    steps = ", ".join(
        f'{{model_name: "{part}" model_version: -1 input_map {{key: "X" value: "{given}"}} '
        f'output_map {{key: "Y" value: "{made}"}}}}'
        for part, given, made in zip(parts, tensors, tensors[1:], strict=False)
    )
    (directory / "models" / name / "1").mkdir(parents=True)
    (directory / "models" / name / "config.pbtxt").write_text(
        'platform: "ensemble" input [{name: "X" data_type: TYPE_FP32 dims: [-1]}] '
        'output [{name: "Y" data_type: TYPE_FP32 dims: [-1]}] '
        f"ensemble_scheduling {{step [{steps}]}}"
    )


def add_versioned(directory, name):
    """A running total in versions 1 and 2, each with room for two sequences."""
    model = directory / "models" / name
    for version in "12":
        shutil.copytree(directory / "models/total/1", model / version)
    (model / "config.pbtxt").write_text(
        f"{_TENSORS}{_ONE} version_policy {{all {{}}}} "
        "sequence_batching {max_sequence_idle_microseconds: 120000000 "
        "oldest {max_candidate_sequences: 2}}"
    )


def _site():
    return next(ENVIRONMENT.glob("lib/python*/site-packages"))


def _server():
    return _site() / "pytriton" / "tritonserver"


def command(directory, models, host, port, grpc_port, replica):
    libraries = f"{sys.base_prefix}/lib:{_site()}/nvidia_pytriton.libs"
    return [
        *("env", f"PATH={ENVIRONMENT}/bin:{os.environ['PATH']}", f"LD_LIBRARY_PATH={libraries}"),
        *(f"REPLICA={replica}", "PYTHONDONTWRITEBYTECODE=1", f"{_server()}/bin/tritonserver"),
        *(f"--model-repository={directory}/models", f"--backend-directory={directory}/backends"),
        *("--model-control-mode=explicit", *(f"--load-model={name}" for name in models)),
        *(f"--http-address={host}", f"--http-port={port}", "--allow-metrics=false"),
        *(f"--grpc-address={host}", f"--grpc-port={grpc_port}", "--exit-timeout-secs=5"),
        f"--backend-config=python,shm-region-prefix-name=snakeline_test_{port}_{replica}_",
    ]


class Triton:
    def __init__(self, directory, models, replica, host="127.0.0.1", ports=None):
        self.port = ports[0] if ports else free_port()
        self.grpc_port = ports[1] if ports else free_port({self.port})
        self.name = f"{host}:{self.port}"
        self.url = f"http://{self.name}?grpc={self.grpc_port}"
        self.process = subprocess.Popen(
            command(directory, models, host, self.port, self.grpc_port, replica),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, "Triton exited"
            try:
                return http.get("/v2/health/ready").is_success
            except httpx.TransportError:
                return False

        with client(f"http://{self.name}") as http:
            until(ready, timeout=120, every=0.1)
        return self

    def close(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        # Killed, it cannot remove the shared memory of its Python backend.
        for region in Path("/dev/shm").glob(f"snakeline_test_{self.port}_*"):
            region.unlink(missing_ok=True)


def inputs(module, values, seconds=0):
    """The inputs of a call, for `tritonclient.http` or `tritonclient.grpc`."""
    tensors = {"X": np.asarray(values, np.float32), "SECONDS": np.array([seconds], np.float32)}
    return [
        module.InferInput(name, list(array.shape), "FP32").set_data_from_numpy(array)
        for name, array in tensors.items()
    ]


def replica_of(result):
    return int(result.as_numpy("RECORD")[0])
