"""Run as: python for_ray.py WORK PORT WORKERS SETUP [TIMING]

With TIMING, the name of a function in `timing`, it prints that for a handle, and ends.
"""

import asyncio
import json
import signal
import sys

import ray
import work
from ray import serve
from ray.serve.config import RequestRouterConfig

from benchmarks import timing

ROUND_ROBIN = "ray.serve.experimental.round_robin_router:RoundRobinRouter"
SETUPS = {
    "default": {},
    "one-at-a-time": {"max_ongoing_requests": 1},
    "round-robin": {"request_router_config": RequestRouterConfig(request_router_class=ROUND_ROBIN)},
}


class Function:
    def __init__(self, name):
        self.function = getattr(work, name)

    def call(self, argument):
        return self.function(argument)

    async def __call__(self, request):
        return await asyncio.to_thread(self.function, **await request.json())


def main(name, port, workers, setup, timed=None):
    ray.init(include_dashboard=False, _node_ip_address="127.0.0.1", log_to_driver=False)
    serve.start(http_options={"host": "127.0.0.1", "port": int(port)})
    quiet = {"enable_access_log": False}
    deployment = serve.deployment(
        num_replicas=int(workers),
        ray_actor_options={"num_cpus": 0},
        logging_config=quiet,
        **SETUPS[setup],
    )
    handle = serve.run(deployment(Function).bind(name), logging_config=quiet).call
    if timed:
        print(json.dumps(asyncio.run(getattr(timing, timed)(handle.remote))), flush=True)
    else:
        signal.pause()


main(*sys.argv[1:])
