import os

import bentoml
import work

SETTINGS = {
    "workers": int(os.environ["WORKERS"]),
    "threads": 1,
    "logging": {"access": {"enabled": False}},
}


@bentoml.service(**SETTINGS)
class Sleep:
    @bentoml.api
    def predict(self, seconds: float) -> dict:
        return work.sleep(seconds)


@bentoml.service(**SETTINGS)
class Nothing:
    @bentoml.api
    def predict(self, text: str) -> dict:
        return work.nothing(text)
