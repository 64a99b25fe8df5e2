"""`snakeline models reload`, on a real Triton and a real MLServer."""

import json
import shutil
from contextlib import closing

import pytest

from tests.support import triton
from tests.support.timed_servers import MLSERVER

FOR_MLSERVER = """
from pathlib import Path
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse
import numpy

class Times(MLModel):
    async def load(self):
        self.factor = float(Path("double/factor").read_text())
        return True

    async def predict(self, request):
        output = NumpyCodec.encode_output("Y", numpy.array([self.factor]))
        return InferenceResponse(model_name="double", outputs=[output])
"""
FOR_TRITON = """
import numpy
import triton_python_backend_utils as triton

FACTOR = float("{}")

class TritonPythonModel:
    def execute(self, requests):
        output = triton.Tensor("Y", numpy.array([FACTOR], numpy.float32))
        return [triton.InferenceResponse([output]) for _ in requests]
"""


@pytest.fixture(params=["Triton", "MLServer"])
def served(request, snakeline, proxy, tmp_path):
    """A running snakeline, the model's directory, and a way to publish another factor."""
    if request.param == "Triton":
        model = triton.prepare(tmp_path) / "models/double"
        with closing(triton.Triton(tmp_path, [], 0)) as server:
            running = proxy(server.wait_until_ready(), "--models-per-worker", 1)
            yield running, model, lambda n: (model / "1/model.py").write_text(FOR_TRITON.format(n))
        return
    (model := tmp_path / "double").mkdir()
    (model / "times.py").write_text(FOR_MLSERVER)
    settings = {"name": "double", "implementation": "times.Times"}
    (model / "model-settings.json").write_text(json.dumps(settings))
    variables = ("HOST=127.0.0.1", "PARALLEL_WORKERS=0", "METRICS_ENDPOINT=", "HTTP_PORT={port}")
    variables += ("GRPC_PORT={grpc_port}", "LOAD_MODELS_AT_STARTUP=false")
    command = ("env", *(f"MLSERVER_{each}" for each in variables), MLSERVER, "start", ".")
    running = snakeline("run", "--models-per-worker", 1, "--", *command, cwd=tmp_path)
    yield running, model, lambda n: (model / "factor").write_text(str(n))


def infer(running):
    tensor = {"name": "X", "shape": [1], "datatype": "FP32", "data": [1]}
    body = {"inputs": [tensor], "outputs": [{"name": "Y"}]}
    answer = running.http.post("/v2/models/double/infer", json=body)
    return answer.json()["outputs"][0]["data"][0] if answer.is_success else answer.status_code


def test_new_files_are_taken_up_bad_ones_are_not_and_a_deleted_model_goes(served):
    running, directory, publish = served
    publish(2)
    assert infer(running) == 2
    publish("corrupt")
    assert "keeps its old copy" in running.command("models", "reload", "double").stderr
    assert infer(running) == 2
    publish(3)
    assert running.command("models", "reload", "double").returncode == 0
    assert infer(running) == 3
    shutil.rmtree(directory)
    assert "there is no model" in running.command("models", "reload", "double").stderr
    assert infer(running) == 404
