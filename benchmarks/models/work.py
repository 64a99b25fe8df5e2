"""The work that each server is given, as plain functions."""

import os
import time


def sleep(seconds: float) -> dict:
    started = time.time()
    time.sleep(seconds)
    return {"worker": os.getpid(), "started": started}


def nothing(text: str) -> dict:
    return {"text": text}


def echo(array):
    return array
