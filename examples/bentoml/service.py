"""An ordinary BentoML service. Nothing in it knows about snakeline."""

import time

import bentoml


@bentoml.service(workers=4, threads=1)
class Predictor:
    @bentoml.api
    def predict(self, seconds: float = 0.2) -> dict:
        started = time.time()
        time.sleep(seconds)  # Stands in for a model.
        return {
            "worker": bentoml.server_context.worker_index,
            "started": started,
            "ended": time.time(),
        }
