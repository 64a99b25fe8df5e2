"""More models than the servers can hold, on real MLServers and Tritons."""

import contextlib
import queue
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import tritonclient.grpc as over_grpc
import tritonclient.http as over_http
from tritonclient.utils import InferenceServerException

from tests.support.running import client
from tests.support.triton import Triton, inputs

PROGRAMS = Path(__file__).parents[2] / ".venv-mlserver" / "bin"
TRAIN = """
import json, pathlib, joblib
from sklearn.linear_model import LinearRegression

for slope in range(60):
    (folder := pathlib.Path(f"times-{slope}")).mkdir()
    joblib.dump(LinearRegression().fit([[0], [1]], [0, slope]), folder / "model.joblib")
    settings = {"name": folder.name, "implementation": "mlserver_sklearn.SKLearnModel"}
    settings["parameters"] = {"uri": "./model.joblib"}
    (folder / "model-settings.json").write_text(json.dumps(settings))
"""
SETTINGS = (
    '{"host": "127.0.0.1", "parallel_workers": 0, "metrics_endpoint": null, "debug": false, '
    '"load_models_at_startup": false}'
)


def test_three_mlservers_hold_five_each_of_sixty_models(snakeline, background, tmp_path):
    subprocess.run([PROGRAMS / "python", "-c", TRAIN], cwd=tmp_path, check=True)
    (tmp_path / "settings.json").write_text(SETTINGS)
    ports = ("MLSERVER_HTTP_PORT={port}", "MLSERVER_GRPC_PORT={grpc_port}")
    flags = ("-n", 3, "--slots", 1, "--models-per-worker", 5)
    server = ("env", *ports, PROGRAMS / "mlserver", "start", ".")
    running = snakeline("run", *flags, *server, cwd=tmp_path)

    def by_http(slope):
        tensor = {"name": "x", "shape": [1, 1], "datatype": "FP32", "data": [2]}
        answer = running.http.post(f"/v2/models/times-{slope}/infer", json={"inputs": [tensor]})
        return answer.json()["model_name"], round(answer.json()["outputs"][0]["data"][0])

    def by_grpc(slope):
        request = over_grpc.service_pb2.ModelInferRequest(model_name="not-this-one")
        request.inputs.add(name="x", shape=[1, 1], datatype="FP32").contents.fp32_contents.append(2)
        answer = calls._client_stub.ModelInfer(
            request, metadata=[("mm-model-id", f"times-{slope}")]
        )
        return answer.model_name, round(answer.outputs[0].contents.fp64_contents[0])

    slopes = [*range(60), *random.Random(1).choices(range(60), k=60)]
    with over_grpc.InferenceServerClient(f"127.0.0.1:{running.port}") as calls:
        answers = [background((by_http, by_grpc)[n % 2], slope) for n, slope in enumerate(slopes)]
        assert [each.result() for each in answers] == [(f"times-{s}", 2 * s) for s in slopes]

        # Behind snakeline's back, as if the server had restarted between two probes.
        for call in (by_http, by_grpc):
            call(7)
            for worker in running.workers().values():
                with client(worker["address"]) as direct:
                    direct.post("/v2/repository/models/times-7/unload")
            assert call(7) == ("times-7", 14)

    for name in running.workers():  # By each server's own log.
        held, most = 0, 0
        for line in list(running.stderr):
            if match := re.match(rf"\[{name}\].* (Loaded|Unloaded) model 'times-\d+' succ", line):
                held += 1 if match[1] == "Loaded" else -1
                most = max(most, held)
        assert most == 5


def test_two_tritons_swap_models_over_http_and_grpc(snakeline, triton_directory, tmp_path):
    shutil.copytree(triton_directory / "backends", tmp_path / "backends")
    for name in ("a", "b", "c", "broken"):
        shutil.copytree(triton_directory / "models" / "double", tmp_path / "models" / name)
    (tmp_path / "models/broken/1/model.py").write_text("raise RuntimeError('no weights here')")

    with contextlib.ExitStack() as stack:
        first, second = servers = [
            stack.enter_context(contextlib.closing(Triton(tmp_path, loaded, replica)))
            for replica, loaded in enumerate((["a"], []))
        ]
        for server in servers:
            server.wait_until_ready()
        flags = ("--models-per-worker", 1, "--alias", "prod=c")
        running = snakeline("proxy", *flags, first.url, second.url)
        address = f"127.0.0.1:{running.port}"
        http = stack.enter_context(over_http.InferenceServerClient(address))
        grpc = stack.enter_context(over_grpc.InferenceServerClient(address))

        def held():
            with client() as direct:
                indexes = [direct.post(f"http://{s.name}/v2/repository/index") for s in servers]
            busy = ("READY", "LOADING", "UNLOADING")
            return [[m["name"] for m in each.json() if m.get("state") in busy] for each in indexes]

        assert http.infer("a", inputs(over_http, [1])).as_numpy("Y").tolist() == [2]
        assert running.pool()["placement"]["loads"] == 0
        assert grpc.get_model_metadata("b").name == "b"
        assert held() == [["a"], ["b"]]
        result = grpc.infer("prod", inputs(over_grpc, [2]), compression_algorithm="gzip")
        assert (result.get_response().model_name, result.as_numpy("Y").tolist()) == ("c", [4])
        assert [len(each) for each in held()] == [1, 1]

        with pytest.raises(InferenceServerException, match="no weights here"):
            http.infer("broken", inputs(over_http, [1]))
        replies = queue.SimpleQueue()
        grpc.start_stream(lambda result, error: replies.put(error or result))
        for name in ("a", "nothing", "b"):
            grpc.async_stream_infer(name, inputs(over_grpc, [3]))
        one, unknown, other = (replies.get(timeout=60) for _ in range(3))
        assert [each.get_response().model_name for each in (one, other)] == ["a", "b"]
        assert "unknown_model" in str(unknown)
        assert sorted(held()) == [["a"], ["b"]]

        # Reached by gRPC alone, it is read and told to load that way too.
        running.close()
        alone = snakeline("proxy", "--models-per-worker", 1, f"grpc://127.0.0.1:{first.grpc_port}")
        grpc = stack.enter_context(over_grpc.InferenceServerClient(f"127.0.0.1:{alone.port}"))
        assert grpc.is_model_ready("c")
        grpc.load_model("c")
        assert held()[0] == ["c"]
