"""Whose sequence a request belongs to, on a real Triton: by version, kind of id, and tenant."""

import json
import queue
from contextlib import closing

import grpc
import pytest
import tritonclient.grpc as over_grpc
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

from tests.support import triton
from tests.support.grpc_standin import INFER
from tests.support.raw import post
from tests.support.running import until
from tests.support.triton import Triton, inputs

KEYS = ("--tenant-key", "a=a", "--tenant-key", "b=b", "--api-key", "operator")
START, END = {"sequence_start": True}, {"sequence_end": True}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = triton.prepare(tmp_path_factory.mktemp("triton"))
    triton.add_versioned(directory, "sum")
    triton.add_ensemble(directory, "pipeline", "sum")
    with closing(Triton(directory, ["sum", "pipeline"], 0)) as started:
        yield started.wait_until_ready()


def body(digit, id_, **flags):
    tensor = {"name": "X", "shape": [1], "datatype": "FP32", "data": [digit]}
    return {
        "inputs": [tensor],
        "outputs": [{"name": "Y"}],
        "parameters": {"sequence_id": id_, **flags},
    }


def step(running, model, digit, id_=7, key="a", **flags):
    """The digits of the sequence so far, or else snakeline's error."""
    answer = running.http.post(
        f"/v2/models/{model}/infer", json=body(digit, id_, **flags), headers={"X-API-Key": key}
    )
    return answer.headers.get("Snakeline-Error") or answer.json()["outputs"][0]["data"][0]


@pytest.mark.parametrize("flags", [(), ("--models-per-worker", 9)], ids=["listed", "placed"])
def test_each_version_has_its_own_sequence_on_any_dispatcher(group, server, valkey, flags):
    one, two = group(2, server, *flags)
    assert step(one, "sum/versions/1", 1, **START) == 1
    assert step(one, "sum", 2, **START) == 2
    assert step(one, "sum/versions/2", 3, "7", **START) == 3
    assert valkey.leases() == 3
    assert step(two, "sum/versions/1", 4, **END) == 14
    assert step(two, "sum/versions/2", 5) == 25
    assert step(two, "sum", 6, "7", **END) == 36
    assert step(one, "sum/versions/02", 7) == 257
    assert step(one, "sum", 8, **END) == 2578
    until(lambda: valkey.leases() == 0)
    assert step(two, "sum/versions/2", 9) == "unknown_sequence"


@pytest.mark.parametrize("way", ["whole", "split"])
def test_on_a_stream_versions_and_tenants_are_kept_apart(proxy, server, way):
    running = proxy(server, *KEYS, *["--split-grpc-streams"] * (way == "split"))
    replies = queue.SimpleQueue()
    with over_grpc.InferenceServerClient(f"127.0.0.1:{running.port}") as client:
        client.start_stream(
            lambda result, error: replies.put(error or result), headers={"x-api-key": "b"}
        )

        def send(version, digit, id_=7, **flags):
            client.async_stream_infer(
                "sum", inputs(over_grpc, [digit]), version, sequence_id=id_, **flags
            )
            reply = replies.get(timeout=30)
            return str(reply) if isinstance(reply, Exception) else reply.as_numpy("Y")[0]

        assert step(running, "sum", 1, 8, **START) == 1
        assert "snakeline forbidden" in send("", 9, 8)
        assert [send("1", 1, **START), send("2", 2, **START)] == [1, 2]
        assert [send("1", 3, **END), send("", 4), send("2", 5, **END)] == [13, 24, 245]
        assert step(running, "sum", 2, 8, **END) == 12


def test_a_full_version_holds_up_no_other(snakeline, server, background):
    running = snakeline("proxy", f"grpc://127.0.0.1:{server.grpc_port}")
    until(lambda: any(each["models"] for each in running.workers().values()))
    with over_grpc.InferenceServerClient(f"127.0.0.1:{running.port}") as client:

        def send(version, id_, **flags):
            client.infer("sum", inputs(over_grpc, [1]), version, sequence_id=id_, **flags)

        send("", 1, **START), send("2", 2, **START)
        third = background(send, "", 3, **START, **END)
        until(lambda: running.pool()["waiting"])
        send("1", 4, **START, **END)
        send("", 1, **END), send("", 2, **END)
        third.result()


def test_a_tenant_cannot_touch_anothers_sequence(group, server, raw, channel, valkey):
    one, two = group(2, server, *KEYS)
    assert step(one, "sum", 1, **START) == 1
    assert step(one, "sum", 1, "x", **START) == 1
    for running in (one, two):
        for model in ("sum", "sum/versions/2", "sum/versions/02"):
            for flags in ({}, START, END):
                assert step(running, model, 9, key="b", **flags) == "forbidden"
        assert step(running, "pipeline", 9, key="b", **START) == "forbidden"
    assert step(one, "sum", 9, "x\0", key="b", **START) == "bad_message"

    # Triton reads each of these as sequence 7.
    plain = json.dumps(body(9, 7, **START))
    for text, status in (
        (plain.replace("sequence_id", r"sequence\u005fid"), 400),
        (plain.replace('"sequence_id": 7', '"sequence_id": 7, "sequence_id": 8'), 403),
    ):
        request = post("/v2/models/sum/infer", text.encode(), "X-API-Key: b\r\n")
        answer = raw(one, request).answer()
        assert answer.status == status and answer.header("Snakeline-Error")
    head = service_pb2.ModelInferRequest(model_name="sum", raw_input_contents=[bytes(9000)])
    tail = service_pb2.ModelInferRequest()
    head.parameters["sequence_id"].int64_param, tail.parameters["sequence_id"].int64_param = 8, 7
    message = head.SerializeToString() + tail.SerializeToString()
    call = channel(one).unary_unary(INFER)
    refusal = call.future(message, metadata=[("x-api-key", "b")], compression=grpc.Compression.Gzip)
    assert refusal.exception(30).code() is grpc.StatusCode.PERMISSION_DENIED

    assert step(two, "sum/versions/1", 5, key="b", **START, **END) == 5
    assert step(two, "sum", 2, key="operator") == 12
    assert step(one, "sum", 9, key="b") == "forbidden"
    assert step(one, "sum", 3, **END) == 123
    assert step(one, "sum", 2, "x", **END) == 12
    until(lambda: valkey.leases() == 0)
    assert step(one, "sum", 4, key="b", **START, **END) == 4


def test_under_placement_only_a_version_that_exists_is_ready(proxy, server):
    running = proxy(server, "--models-per-worker", 9)
    answers = [running.http.get(f"/v2/models/sum/versions/{n}/ready") for n in (1, 3)]
    assert [each.is_success for each in answers] == [True, False]
    with over_grpc.InferenceServerClient(f"127.0.0.1:{running.port}") as client:
        assert [client.is_model_ready("sum", n) for n in ("", "1", "3")] == [True, True, False]
        with pytest.raises(InferenceServerException, match="takes no parameter"):
            client.load_model("sum", config="{}")
