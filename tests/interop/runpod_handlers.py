"""Handlers for RunPod's SDK: python runpod_handlers.py NAME [CONCURRENCY]"""

import asyncio
import os
import sys
import time

import runpod


def blocking(job):
    time.sleep(job["input"]["seconds"])
    return os.environ["RUNPOD_POD_ID"]


async def varied(job):
    given = job["input"]
    if "progress" in given:
        runpod.serverless.progress_update(job, given["progress"])
    await asyncio.sleep(given.get("seconds", 0))
    if "raise" in given:
        raise KeyError(given["raise"])
    return {"a": {1, 2}} if "unsendable" in given else given.get("give")


async def streaming(job):
    for word in job["input"]["words"]:
        yield word
    await asyncio.sleep(job["input"].get("seconds", 0))


name, concurrency = [*sys.argv[1:], "1"][:2]
sys.argv[1:] = []
runpod.serverless.start(
    {"handler": globals()[name], "concurrency_modifier": lambda _: int(concurrency)}
)
