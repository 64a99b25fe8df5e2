"""Submit nine jobs with RunPod's own client, and count them by worker.

Run it with RUNPOD_ENDPOINT_BASE_URL=http://127.0.0.1:8080/jobs
"""

import collections
import os
import sys

import runpod

if "RUNPOD_ENDPOINT_BASE_URL" not in os.environ:
    sys.exit("set RUNPOD_ENDPOINT_BASE_URL, or the jobs would go to RunPod's own service")

runpod.api_key = os.environ.get("SNAKELINE_API_KEY", "any")
endpoint = runpod.Endpoint("default")
jobs = [endpoint.run({"seconds": 1.5}) for _ in range(9)]
workers = collections.Counter(job.output(timeout=60)["worker"] for job in jobs)
for worker, count in sorted(workers.items()):
    print(f"{worker}: {count} jobs")
