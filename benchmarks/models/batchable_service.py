"""A BentoML service whose batchable route keeps `threads` from saying how many calls it runs."""

import time

import bentoml


@bentoml.service(workers=2)
class Batchable:
    @bentoml.api
    def plain(self, seconds: list[float]) -> list[dict]:
        return _work(seconds)

    @bentoml.api(batchable=True, max_batch_size=8)
    def batched(self, seconds: list[float]) -> list[dict]:
        return _work(seconds)


def _work(seconds):
    time.sleep(max(seconds))
    return [{"batch": len(seconds), "ended": time.time()}] * len(seconds)
