"""The smallest model: a function, which `snakeline serve` puts at POST /predict."""

import time


def shout(text: str) -> str:
    time.sleep(0.2)  # Stands in for a model.
    return text.upper()
