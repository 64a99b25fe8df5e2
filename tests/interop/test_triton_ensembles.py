"""Placement of ensembles, on a real Triton."""

from contextlib import closing

import pytest
import tritonclient.grpc as over_grpc

from tests.support import triton
from tests.support.running import client, until
from tests.support.triton import Triton


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = triton.prepare(tmp_path_factory.mktemp("triton"))
    triton.add_ensemble(directory, "inner", "double")
    triton.add_ensemble(directory, "outer", "inner", "double")
    triton.add_ensemble(directory, "sibling", "double")
    triton.add_ensemble(directory, "cousin", "double")
    triton.add_ensemble(directory, "broken", "double", "absent")
    with closing(Triton(directory, [], 0)) as started:
        yield started.wait_until_ready()


def held(server):
    with client(f"http://{server.name}") as http:
        index = http.post("/v2/repository/index", json={}).json()
    return {each["name"] for each in index if each.get("state", "UNAVAILABLE") != "UNAVAILABLE"}


def listing(running):
    return running.admin.get("/models").json()["pools"][0]


def booked(running):
    models = listing(running)["models"]
    return {m["name"] for m in models if any(each["state"] == "ready" for each in m["copies"])}


def infer(running, model):
    tensor = {"name": "X", "shape": [1], "datatype": "FP32", "data": [1]}
    answer = running.http.post(
        f"/v2/models/{model}/infer", json={"inputs": [tensor], "outputs": [{"name": "Y"}]}
    )
    return answer.headers.get("Snakeline-Error") or answer.json()["outputs"][0]["data"][0]


def test_idle_parts_stay_for_as_long_as_any_ensemble_needs_them(group, server):
    one, two = group(2, server, "--models-per-worker", 4)
    assert infer(one, "outer") == 4
    assert booked(one) == held(server) == {"outer", "inner", "double"}
    until(lambda: booked(two) == held(server))
    one.admin.post("/models/pin", json={"model": "outer"}).raise_for_status()
    until(lambda: any(each["pinned"] for each in listing(two)["models"]))

    # The other dispatcher has to make room, and the parts have never been asked for.
    assert [infer(two, name) for name in ("cousin", "sibling")] == [2, 2]
    assert held(server) == {"outer", "inner", "double", "sibling"}
    assert [infer(two, "outer"), infer(one, "outer")] == [4, 4]
    assert [listing(each)["loads"] for each in (one, two)] == [1, 2]
    assert two.http.post("/v2/repository/models/double/unload").status_code == 409

    one.admin.post("/models/unpin", json={"model": "outer"}).raise_for_status()
    with over_grpc.InferenceServerClient(f"127.0.0.1:{one.port}") as grpc:
        grpc.unload_model("outer", unload_dependents=True)
        until(lambda: booked(two) == held(server) == {"sibling", "double"})
        grpc.unload_model("double")
        until(lambda: not (booked(one) or booked(two) or held(server)))

    assert infer(one, "broken") == "load_failed"
    until(lambda: booked(one) == booked(two) == held(server) == {"double"})


def test_parts_are_read_over_grpc_too(snakeline, server):
    running = snakeline("proxy", "--models-per-worker", 1, f"grpc://127.0.0.1:{server.grpc_port}")
    with over_grpc.InferenceServerClient(f"127.0.0.1:{running.port}") as grpc:
        for _ in range(3):
            result = grpc.infer("outer", triton.inputs(over_grpc, [1])[:1])
            assert result.as_numpy("Y").tolist() == [4]
    assert booked(running) == held(server) == {"outer", "inner", "double"}
    assert listing(running)["loads"] == 1
