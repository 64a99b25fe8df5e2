"""The time and memory that `snakeline analyze` takes over long logs."""

import json
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.report import table, target

WORKERS, WORK, LOAD, SIZES = 16, 0.2, 0.7, (100_000, 1_000_000)
FORMATS = {
    "BentoML": "{iso:.19}+0000 [INFO] [entry_service:Predictor:{worker}] 127.0.0.1:50400 "
    "(scheme=http,method=POST,path=/predict,type=application/json,length=71) "
    "(status=200,type=application/json,length=10) {ms:.3f}ms "
    "(trace={n:032x},span={n:016x},sampled=0,service.name=Predictor)",
    "Ray Serve": "\x1b[36m(ServeReplica:default:Model pid=13{worker})\x1b[0m INFO {day} "
    "{clock},{milli} default_Model replica{worker} {n:036x} -- CALL __call__ OK {ms:.1f}ms",
    "snakeline, text": "{iso}Z 127.0.0.1 POST /predict 200 61B pool=default "
    "worker=worker-{worker} queue=0.0ms work={ms:.1f}ms id={n:020x}",
    "snakeline, JSON": '{{"time": "{iso}Z", "id": "{n:020x}", "caller": "127.0.0.1", '
    '"method": "POST", "path": "/predict", "status": 200, "grpc_status": null, "bytes": 61, '
    '"pool": "default", "worker": "worker-{worker}", "queue_ms": 0.0, "model": null, '
    '"load_ms": 0.0, "waited_for": null, "work_ms": {ms:.3f}, "attempts": 1, "error": null}}',
    "CSV": "worker-{worker},{start:.6f},{ms:.3f}",
    "JSON Lines": '{{"worker": "worker-{worker}", "start": {start:.6f}, "duration_ms": {ms:.3f}}}',
}
# A child's peak includes its parent's size at the fork, so a small process starts the command.
PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)


def write_log(path, name, lines):
    """Workers are chosen at random and run one request at a time, so that many overlap."""
    chance, free, start = random.Random(1), [0.0] * WORKERS, 1.8e9
    with path.open("w") as log:
        log.write("worker,start,duration_ms\n" * (name == "CSV"))
        for n in range(lines):
            start += chance.expovariate(LOAD * WORKERS / WORK)
            worker = chance.randrange(WORKERS)
            end = free[worker] = max(free[worker], start) + chance.expovariate(1 / WORK)
            iso = datetime.fromtimestamp(end, UTC).isoformat("T", "milliseconds")[:23]
            times = {"iso": iso, "day": iso[:10], "clock": iso[11:19], "milli": iso[20:]}
            times |= {"start": start, "ms": (end - start) * 1000}
            print(FORMATS[name].format(n=n, worker=worker + 1, **times), file=log)


def measure(name, lines):
    with tempfile.TemporaryDirectory() as folder:
        write_log(log := Path(folder, "log"), name, lines)
        command = [sys.executable, "-m", "snakeline", "analyze", log, "--json"]
        began = time.monotonic()
        done = subprocess.run(
            [sys.executable, "-c", PEAK, *command, "--html", Path(folder, "page.html")],
            capture_output=True,
            check=True,
        )
        seconds = time.monotonic() - began
    assert json.loads(done.stdout)["lines"]["used"] == lines
    return seconds, int(done.stderr) * (1 if sys.platform == "darwin" else 1024) / 1e6


def long_logs():
    runs = {name: [measure(name, lines) for lines in SIZES] for name in FORMATS}
    table(
        ["Format", *(f"{lines:,} lines" for lines in SIZES)],
        [[name, *(f"{s:.1f} s, {mb:.0f} MB" for s, mb in run)] for name, run in runs.items()],
    )
    target("seconds for a million lines", max(big[0] for _, big in runs.values()), at_most=20)
    target("MB for a million lines", max(big[1] for _, big in runs.values()), at_most=500)
    ratio = max(big[0] / small[0] for small, big in runs.values())
    target("time for ten times the lines, as a multiple", ratio, at_most=12)
