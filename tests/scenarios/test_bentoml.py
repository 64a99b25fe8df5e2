"""The BentoML report: four workers of one thread each, and one doing nearly all the work."""

import json
from collections import Counter
from itertools import pairwise
from pathlib import Path

from tests.support.running import client, until

EXAMPLE = Path(__file__).parents[2] / "examples" / "bentoml"


def test_an_unchanged_service_is_served_evenly(snakeline, bentoml_env, background):
    running = snakeline(
        "serve", "service:Predictor", "--access-log", "json", cwd=EXAMPLE, env=bentoml_env
    )
    running.said("4 workers with 1 slot each, from threads=1")

    def call(times, seconds, headers=None):
        with client(running.url, headers=headers) as http:
            return [http.post("/predict", json={"seconds": seconds}).json() for _ in range(times)]

    # These are too few for a busy machine to make a worker count as slow, and so lose turns.
    for headers in (None, {"Connection": "close"}):
        served = Counter(answer["worker"] for answer in call(16, 0, headers))
        assert served == {1: 4, 2: 4, 3: 4, 4: 4}

    clients = [background(call, 5, 0.2) for _ in range(4)]
    answers = sorted((a for each in clients for a in each.result()), key=lambda a: a["started"])
    for index in (1, 2, 3, 4):
        own = [answer for answer in answers if answer["worker"] == index]
        assert own
        assert all(before["ended"] <= after["started"] for before, after in pairwise(own))
    # With as many workers as callers, a call never has cause to wait.
    until(lambda: len(running.stdout) == 52)
    assert {json.loads(line)["waited_for"] for line in running.stdout} == {None}
