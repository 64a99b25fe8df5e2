"""Callers that keep every slot busy, and record what they were told. None ever sends twice."""

import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc

from tests.chaos import rules
from tests.chaos.records import Record
from tests.chaos.web import ask
from tests.support.grpc_standin import open_channel

KINDS = ["http"] * 3 + ["grpc"] * 2 + ["model"] * 2 + ["job"]
TIME_TO_FINISH_JOBS = 90
TIME_TO_RETURN_SLOW_SLOTS = 30
_QUICK_RECONNECTS = [("grpc.max_reconnect_backoff_ms", 200), ("grpc.enable_retries", 0)]


class Clients:
    def __init__(self, directory, ports, seed, slow_work):
        self._record, self._ports = Record(directory, "clients"), ports
        self._numbers, self._jobs, self._done = itertools.count(), [], threading.Event()
        self._channels = [open_channel(port, options=_QUICK_RECONNECTS) for port in ports]
        self._threads = ThreadPoolExecutor(100)
        self._loops = [
            self._threads.submit(self._loop, kind, at, random.Random(f"{seed} {at} {number}"))
            for at in range(len(ports))
            for number, kind in enumerate(KINDS)
        ]
        for at in [*range(len(ports))] * 2 * slow_work:
            self._threads.submit(self._loop, "slow", at, random.Random(seed))

    def stop(self):
        self._done.set()
        for loop in self._loops:
            loop.result()

    def close(self):
        self._done.set()
        self._threads.shutdown()
        for channel in self._channels:
            channel.close()
        self._record.close()

    def ask_after_jobs(self):
        give_up = time.monotonic() + TIME_TO_FINISH_JOBS
        for number, (pool, job, id_) in enumerate(self._jobs):
            port = self._ports[number % len(self._ports)]
            while True:
                _, report = ask(port, f"/jobs/{pool}/status/{job}")
                is_open = report["status"] in ("IN_QUEUE", "IN_PROGRESS")
                if not is_open or time.monotonic() > give_up:
                    break
                time.sleep(0.1)
            self._record.write(
                "report", id=id_, status=report["status"], output=report.get("output")
            )

    def fill_every_slot(self, at):
        """Through one dispatcher, in order that a slot which has leaked shows."""
        count = rules.SLOTS * rules.WORKERS["calls"]
        calls = [
            self._threads.submit(self._call, "http", at, 1.0, f"fill{at}") for _ in range(count)
        ]
        calls += [self._threads.submit(self._call, "model", at, 0, "last", m) for m in rules.MODELS]
        calls.append(self._threads.submit(self._call, "grpc", at, 0, "last"))
        for call in calls:
            call.result()

    def fill_every_slow_slot(self):
        """A lost dispatcher's may rightly be held for a while yet, so it tries until they fit."""
        give_up = time.monotonic() + TIME_TO_RETURN_SLOW_SLOTS
        while (began := time.monotonic()) < give_up:
            calls = [
                self._threads.submit(self._call, "slow", 0, 1.0, "fillslow")
                for _ in range(rules.SLOTS)
            ]
            are_served = [call.result() for call in calls]
            if all(are_served) and time.monotonic() < began + 2:
                return

    def _loop(self, kind, at, chance):
        while not self._done.is_set():
            seconds = rules.SLOW_WORK if kind == "slow" else chance.choice(rules.WORK_TIMES)
            if kind == "job":
                self._submit(at, chance.choice(("calls", "pulled")), seconds / 2)
                self._done.wait(chance.expovariate(3))
            elif not self._call(kind, at, seconds, kind, chance.choice(rules.MODELS)):
                self._done.wait(0.2)

    def _call(self, kind, at, seconds, label, model=None):
        body, sent = {"id": f"{label}-{next(self._numbers)}", "seconds": seconds}, time.monotonic()
        try:
            if kind == "grpc":
                method = self._channels[at].unary_unary("/test.Chaos/Work")
                answer = json.loads(method(json.dumps(body).encode(), timeout=60))
            else:
                path = {"model": f"/v2/models/{model}/infer", "slow": "/slow"}.get(kind, "/work")
                _, answer = ask(self._ports[at], path, body, timeout=60)
        except (OSError, grpc.RpcError) as error:
            answer = " ".join(repr(error).split())[:200]
        is_served = answer == {"id": body["id"]}
        about = {"id": body["id"], "dispatcher": f"dispatcher-{at}", "sent": sent, "kind": kind}
        self._record.write("served" if is_served else "failed", **about, answer=answer)
        return is_served

    def _submit(self, at, pool, seconds):
        given = {"id": f"job-{next(self._numbers)}", "seconds": seconds}
        with suppress(OSError):
            status, answer = ask(self._ports[at], f"/jobs/{pool}/run", {"input": given})
            if status == 200:
                self._jobs.append((pool, answer["id"], given["id"]))
                self._record.write("acknowledged", id=given["id"], job=answer["id"])
