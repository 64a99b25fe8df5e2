"""A real Triton and a real BentoML service take turns in one budget."""

import json

import tritonclient.grpc as over_grpc
import tritonclient.http as over_http

from tests.support import triton

SERVICE = """
import bentoml

@bentoml.service
class Shouter:
    @bentoml.api
    def shout(self, text: str) -> str:
        return text.upper()
"""


def test_each_is_reached_by_its_own_clients(snakeline, tmp_path, bentoml_env):
    directory, file = triton.prepare(tmp_path), tmp_path / "snakeline.toml"
    command = triton.command(directory, ["double"], "127.0.0.1", "{port}", "{grpc_port}", "0")
    (tmp_path / "service.py").write_text(SERVICE)
    file.write_text(
        'device_memory = "3GiB"\n'
        f'[models.double]\nrun = {json.dumps(command)}\nmemory = "2GiB"\n'
        '[models.shouter]\nserve = "service:Shouter"\nmemory = "2GiB"\n'
    )
    running = snakeline("up", file, env=bentoml_env)
    for module in (over_grpc, over_http):
        with module.InferenceServerClient(f"127.0.0.1:{running.port}") as client:
            assert client.infer("double", triton.inputs(module, [2])).as_numpy("Y") == [4]
    assert running.http.post("/shout", json={"model": "shouter", "text": "a"}).text == "A"
    assert running.workers("double")["double-0"]["state"] == "stopped"
