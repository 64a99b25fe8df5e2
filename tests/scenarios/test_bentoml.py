"""The BentoML report: four workers of one thread each, and one doing nearly all the work."""

from collections import Counter
from itertools import pairwise
from pathlib import Path

from tests.support.running import client

EXAMPLE = Path(__file__).parents[2] / "examples" / "bentoml"


def test_an_unchanged_service_is_served_evenly(snakeline, bentoml_env, background):
    running = snakeline("serve", "service:Predictor", cwd=EXAMPLE, env=bentoml_env)
    running.said("4 workers with 1 slot each, from threads=1")

    def call(times, seconds, headers=None):
        with client(running.url, headers=headers) as http:
            return [http.post("/predict", json={"seconds": seconds}).json() for _ in range(times)]

    for headers in (None, {"Connection": "close"}):
        served = Counter(answer["worker"] for answer in call(100, 0, headers))
        assert served == {1: 25, 2: 25, 3: 25, 4: 25}

    clients = [background(call, 15, 0.2) for _ in range(4)]
    answers = sorted((a for each in clients for a in each.result()), key=lambda a: a["started"])
    for index in (1, 2, 3, 4):
        own = [answer for answer in answers if answer["worker"] == index]
        assert 13 <= len(own) <= 17
        assert all(before["ended"] <= after["started"] for before, after in pairwise(own))
    # With as many workers as callers, a call never has cause to wait.
    assert not [line for line in running.stdout if "waited_for" in line]
