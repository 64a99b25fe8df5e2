"""The Triton report: each client sticks to one pod, and new pods get nothing."""

import queue
import threading
from collections import Counter
from contextlib import ExitStack, closing

import pytest
import tritonclient.grpc as over_grpc
import tritonclient.http as over_http

from tests.support.cluster import PODS
from tests.support.running import until
from tests.support.triton import Triton, inputs, replica_of

pytestmark = pytest.mark.timeout(400)


def test_one_client_is_spread_over_pods_that_are_all_replaced(
    snakeline, cluster, triton_directory, background
):
    with ExitStack() as stack:

        def start_pod(number):
            pod = Triton(triton_directory, ["double"], number, PODS[number], (8000, 8001))
            return stack.enter_context(closing(pod))

        old = [pod.wait_until_ready() for pod in [start_pod(number) for number in range(3)]]
        cluster.set_pods("triton", ready=PODS[:3])
        address = "k8s+http://triton.default:8000?grpc=8001"
        flags = ("--split-grpc-streams", "--access-log", "off")
        running = snakeline("proxy", *flags, address, env=cluster.env_for("admin"))
        for pod in old:
            running.until_state(pod.name, "ready")

        def calls(kind):
            """An unchanged, synchronous client, which yields who served each call."""
            module = over_http if kind == "http" else over_grpc
            with module.InferenceServerClient(f"127.0.0.1:{running.port}") as client:
                replies = queue.SimpleQueue()
                if kind == "stream":
                    client.start_stream(lambda result, error: replies.put(error or result))
                for number in range(10**6):
                    if kind == "stream":
                        client.async_stream_infer("double", inputs(module, [number]))
                    else:
                        replies.put(client.infer("double", inputs(module, [number])))
                    result = replies.get(timeout=60)
                    assert result.as_numpy("Y").tolist() == [2 * number]
                    yield replica_of(result)

        kinds = ("http", "grpc", "stream")
        for kind in kinds:
            counts = Counter()
            with closing(calls(kind)) as client:
                for _ in range(15):
                    counts[next(client)] += 1
                    # A stream's reply comes before its slot is free, and turns go by that order.
                    running.until_pool(running=0)
            # These are too few for a busy machine to make a pod count as slow, and so lose turns.
            assert counts == {0: 5, 1: 5, 2: 5}, kind

        served, stop = Counter(), threading.Event()

        def keep_calling(kind):
            with closing(calls(kind)) as client:
                while not stop.wait(0.01):
                    served[kind, next(client)] += 1

        callers = [background(keep_calling, kind) for kind in kinds]
        stack.callback(stop.set)
        for number, pod in enumerate(old):
            start_pod(number + 3).wait_until_ready()
            if number == 1:
                cluster.kill_api_server()
                cluster.start_api_server()
            cluster.set_pods(
                "triton", ready=PODS[number + 1 : number + 4], terminating=[PODS[number]]
            )
            until(lambda pod=pod: pod.name not in running.workers())  # A preStop waits this out.
            pod.close()
            until(
                lambda n=number: (
                    any(c.done() for c in callers) or all(served[k, n + 3] for k in kinds)
                )
            )
        stop.set()
        for caller in callers:
            caller.result()
