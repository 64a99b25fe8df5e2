"""A stand-in worker on a real grpcio server. Its messages are plain bytes.

As with the HTTP stand-in, the metadata keys `gate` and `status` choose what a call does.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

NO_LIMITS = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]
INFER = "/inference.GRPCInferenceService/ModelInfer"
STREAM_INFER = "/inference.GRPCInferenceService/ModelStreamInfer"


@dataclass
class GrpcCall:
    method: str
    metadata: dict
    context: grpc.ServicerContext
    time_left: float | None
    messages: list = field(default_factory=list)


class GrpcStandIn(grpc.GenericRpcHandler):
    def __init__(self, gates, port=0, options=(), credentials=None):
        self.gates = gates
        self.calls = []
        self.running = 0
        self.peak = 0
        self._lock = threading.Lock()
        self._closed = False
        self.health = health.HealthServicer()
        self._server = grpc.server(ThreadPoolExecutor(64), [self], options=[*NO_LIMITS, *options])
        health_pb2_grpc.add_HealthServicer_to_server(self.health, self._server)
        reflection.enable_server_reflection(["grpc.health.v1.Health"], self._server)
        if credentials:
            self.port = self._server.add_secure_port(f"127.0.0.1:{port}", credentials)
        else:
            self.port = self._server.add_insecure_port(f"127.0.0.1:{port}")
        self.name = f"127.0.0.1:{self.port}"
        self.url = f"grpc{'s' * bool(credentials)}://{self.name}"
        self._server.start()

    def stop_gracefully(self):
        return self._server.stop(60)

    def close(self):
        self._server.stop(0).wait(5)
        self._closed = True  # Only now, since a call that this lets through its gate would answer.

    def service(self, details):
        if details.method.startswith("/test.") or details.method in (INFER, STREAM_INFER):
            return grpc.stream_stream_rpc_method_handler(
                lambda messages, context: self._serve(details.method, messages, context)
            )
        return None

    def _serve(self, method, messages, context):
        metadata = dict(context.invocation_metadata())
        time_left = context.time_remaining()
        call = GrpcCall(method, metadata, context, time_left if time_left < 1e9 else None)
        with self._lock:
            self.calls.append(call)
            self.running += 1
            self.peak = max(self.peak, self.running)
        try:
            yield from self._work(call, messages, context)
        finally:
            with self._lock:
                self.running -= 1

    def _work(self, call, messages, context):
        if "status" in call.metadata:
            context.abort(grpc.StatusCode[call.metadata["status"]], "as asked: 100% naïve")
        context.send_initial_metadata([("worker", self.name)])
        context.set_trailing_metadata([("farewell-bin", b"\0\xff")])
        if call.method.endswith("/Greet"):
            yield b"the server speaks first"
        for message in messages:
            call.messages.append(message)
            gate = call.metadata.get("gate")
            # It computes on after a cancel, as a model does.
            while gate and not self.gates[gate].wait(0.1) and not self._closed:
                pass
            time.sleep(float(call.metadata.get("seconds", 0)))
            if not call.method.endswith("/Join"):
                yield from [message] * int(call.metadata.get("copies", 1))
        if call.method.endswith("/Join"):
            yield b"".join(call.messages)


def open_channel(port, credentials=None, options=()):
    options = [
        *NO_LIMITS,
        ("grpc.enable_http_proxy", 0),
        ("grpc.use_local_subchannel_pool", 1),
        *options,
    ]
    if credentials:
        return grpc.secure_channel(f"127.0.0.1:{port}", credentials, options)
    return grpc.insecure_channel(f"127.0.0.1:{port}", options)


def failure_of(call):
    """The error of a future, or of a stream once it has been read."""
    error = call.exception(60)
    assert error is not None, "the call succeeded"
    return error.code(), error.details()
