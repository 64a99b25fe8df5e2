"""A quick stand-in for a RunPod handler. Its job's input is a Python expression for the result."""

import json
import os
import pathlib
import time
import urllib.request

WORKER = os.environ["RUNPOD_POD_ID"]


def meet(directory, workers):
    """Return once that many have come."""
    pathlib.Path(directory, WORKER).touch()
    while len(list(pathlib.Path(directory).iterdir())) < workers:
        time.sleep(0.01)


NAMES = {"os": os, "time": time, "Path": pathlib.Path, "meet": meet}


def call(url, body=None):
    with urllib.request.urlopen(url.replace("$RUNPOD_POD_ID", WORKER), body) as answer:
        return json.loads(answer.read() or "null")


while True:
    take = os.environ["RUNPOD_WEBHOOK_GET_JOB"].replace("$ID", WORKER) + "&job_in_progress=0"
    if job := call(take):
        output = eval(job["input"], NAMES)
        result = {"output": output, "stopPod": output == "refresh"}
        done = os.environ["RUNPOD_WEBHOOK_POST_OUTPUT"].replace("$ID", job["id"])
        call(done, json.dumps(result).encode())
