"""Real MLServers, which show no model configuration and mark no reply as the last."""

import json
from collections import Counter

import pytest
from tritonclient.grpc import service_pb2

from tests.support.grpc_standin import INFER, STREAM_INFER
from tests.support.timed_servers import MLSERVER

MODEL = """
import asyncio
import os
from mlserver import MLModel
from mlserver.types import InferenceResponse

class Who(MLModel):
    async def predict(self, request):
        return InferenceResponse(model_name="who", model_version=os.environ["REPLICA"], outputs=[])

    async def predict_stream(self, requests):
        async for request in requests:
            if request.id == "slow":  # Its first reply must not overtake the end of the requests.
                assert [each async for each in requests] == []
            yield await self.predict(request)
            if request.id == "slow":
                while not os.path.exists("go"):
                    await asyncio.sleep(0.01)
                yield await self.predict(request)
"""


@pytest.mark.parametrize("split", [False, True])
def test_http_grpc_and_streams(snakeline, channel, tmp_path, split):
    (tmp_path / "who.py").write_text(MODEL)
    (tmp_path / "model-settings.json").write_text(
        json.dumps({"name": "who", "implementation": "who.Who"})
    )
    (tmp_path / "settings.json").write_text(
        json.dumps(
            {"host": "127.0.0.1", "parallel_workers": 0, "metrics_endpoint": None, "debug": False}
        )
    )
    ports = ("MLSERVER_HTTP_PORT={port}", "MLSERVER_GRPC_PORT={grpc_port}", "REPLICA={index}")
    flags = ("-n", 2, "--slots", 1, *["--split-grpc-streams"] * split)
    running = snakeline("run", *flags, "env", *ports, MLSERVER, "start", ".", cwd=tmp_path)

    answers = [running.http.post("/v2/models/who/infer", json={"inputs": []}) for _ in range(10)]
    assert Counter(answer.json()["model_version"] for answer in answers) == {"0": 5, "1": 5}

    codecs = (
        service_pb2.ModelInferRequest.SerializeToString,
        service_pb2.ModelInferResponse.FromString,
    )
    calls, request = channel(running), service_pb2.ModelInferRequest(model_name="who")
    infer = calls.unary_unary(INFER, *codecs)
    assert Counter(infer(request).model_version for _ in range(10)) == {"0": 5, "1": 5}

    replies = list(calls.stream_stream(STREAM_INFER, *codecs)(iter([request] * 10)))
    assert len(replies) == 10
    assert len({reply.model_version for reply in replies}) == (2 if split else 1)
    running.until_pool(running=0)

    # A request that has given one of its replies still has its slot, and outlasts a drain.
    request.id = "slow"
    replies = calls.stream_stream(STREAM_INFER, *codecs)(iter([request]))
    next(replies)
    running.until_pool(running=1)
    running.process.terminate()
    running.said("draining")
    (tmp_path / "go").touch()
    assert len(list(replies)) == 1
