"""The one Python model behind all the test's Triton models. It reports who ran it, and when."""

import json
import os
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import triton_python_backend_utils as triton


def _input(request, name, default=None):
    tensor = triton.get_input_tensor_by_name(request, name)
    return default if tensor is None else tensor.as_numpy()


def _pause(seconds):
    """A negative number is that of a gate, which stays shut while its file exists."""
    gate = Path(tempfile.gettempdir(), f"triton-gate{int(seconds)}")
    with suppress(FileNotFoundError):
        os.truncate(gate, 1)  # The sign that a call has reached it.
    while gate.exists():
        time.sleep(0.01)
    time.sleep(max(seconds, 0))


def _response(values, started):
    record = np.array([float(os.environ["REPLICA"]), started, time.time()])
    return triton.InferenceResponse([triton.Tensor("Y", values), triton.Tensor("RECORD", record)])


class TritonPythonModel:
    def initialize(self, args):
        config = json.loads(args["model_config"])
        self.decoupled = config.get("model_transaction_policy", {}).get("decoupled")
        self.stateful = "sequence_batching" in config
        self.totals = {}

    def execute(self, requests):
        responses = []
        for request in requests:
            started, values = time.time(), _input(request, "X")
            pause = float(_input(request, "SECONDS", np.zeros(1)).flat[0])
            if self.decoupled:
                sender = request.get_response_sender()
                threading.Thread(target=self._reply_to_each, args=(sender, values, pause)).start()
                continue
            _pause(pause)
            if self.stateful:  # A running total, which is right only on one replica and in order.
                key = request.correlation_id()
                starts = request.flags() & triton.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START
                values = self.totals[key] = values + (0 if starts else 10 * self.totals[key])
            else:
                values = values * 2
            responses.append(_response(values, started))
        return None if self.decoupled else responses

    def _reply_to_each(self, sender, values, pause):
        for value in values:
            time.sleep(max(pause, 0))
            sender.send(_response(np.array([value]), time.time()))
            _pause(min(pause, 0))
        sender.send(flags=triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
