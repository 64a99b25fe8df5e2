"""An ordinary RunPod handler. Nothing in it knows about snakeline."""

import os
import time

import runpod


def handler(job):
    time.sleep(job["input"].get("seconds", 1))  # Stands in for a model.
    return {"worker": os.environ["RUNPOD_POD_ID"]}


runpod.serverless.start({"handler": handler})
