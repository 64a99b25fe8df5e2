"""A model that says when it began."""

import time


def predict(seconds: float) -> dict:
    started = time.time()
    time.sleep(seconds)
    return {"started": started}
