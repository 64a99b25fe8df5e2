"""Callers that keep every slot busy, and record what they were told. None ever sends twice."""

import itertools
import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress

import grpc

from tests.chaos import rules
from tests.chaos.records import Record
from tests.chaos.web import ask
from tests.support.grpc_standin import open_channel
from tests.support.running import until

KINDS = ["http"] * 3 + ["grpc"] * 2 + ["model"] * 2 + ["job"]
TIME_TO_FINISH_JOBS = 90
TIMEOUT = 120  # It outlasts the queue's timeout.
_QUICK_RECONNECTS = [("grpc.max_reconnect_backoff_ms", 200), ("grpc.enable_retries", 0)]


class Clients:
    def __init__(self, directory, ports, seed, slow_work, patience):
        self._record, self._ports, self._patience = Record(directory, "clients"), ports, patience
        self._served = Counter()  # By kind.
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

    def until_served(self, **counts):
        until(lambda: all(self._served[kind] >= counts[kind] for kind in counts), timeout=60)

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

    def call_while_alone(self, dispatchers):
        """Make one call through each, and give them time to be answered."""
        calls = [self._threads.submit(self._call, "http", at, 0, "alone") for at in dispatchers]
        wait(calls, self._patience)

    def fill_every_slot(self, kind, at, label, count):
        """Each call runs until all have begun, so a slot that has leaked shows."""
        arguments = kind, at, self._patience, label
        wait([self._threads.submit(self._call, *arguments, meet=count) for _ in range(count)])

    def call_for_everything(self, at):
        """A model may still be in the pause after a load that a fault broke, so it tries again."""
        give_up = time.monotonic() + self._patience

        def insist(kind, model=None):
            while not self._call(kind, at, 0, "last", model) and time.monotonic() < give_up:
                time.sleep(0.2)

        calls = [self._threads.submit(insist, "model", model) for model in rules.MODELS]
        wait([*calls, self._threads.submit(insist, "grpc")])

    def _loop(self, kind, at, chance):
        while not self._done.is_set():
            seconds = rules.SLOW_WORK if kind == "slow" else chance.choice(rules.WORK_TIMES)
            if kind == "job":
                self._submit(at, chance.choice(("calls", "pulled")), seconds / 2)
                self._done.wait(chance.expovariate(3))
            elif not self._call(kind, at, seconds, kind, chance.choice(rules.MODELS)):
                self._done.wait(0.2)

    def _call(self, kind, at, seconds, label, model=None, **more):
        id_, sent = f"{label}-{next(self._numbers)}", time.monotonic()
        body = {"id": id_, "seconds": seconds, **more}
        try:
            if kind == "grpc":
                method = self._channels[at].unary_unary("/test.Chaos/Work")
                # Otherwise the channel itself refuses calls until it has connected again.
                reply = method(json.dumps(body).encode(), timeout=TIMEOUT, wait_for_ready=True)
                answer = json.loads(reply)
            else:
                path = {"model": f"/v2/models/{model}/infer", "slow": "/slow"}.get(kind, "/work")
                _, answer = ask(self._ports[at], path, body, timeout=TIMEOUT)
        except (OSError, grpc.RpcError) as error:
            answer = " ".join(repr(error).split())[:200]
        if is_served := answer == {"id": id_}:
            self._served[kind] += 1
        about = {"id": id_, "dispatcher": f"dispatcher-{at}", "sent": sent, "kind": kind}
        about |= {"model": model if kind == "model" else None, "answer": answer}
        self._record.write("served" if is_served else "failed", **about)
        return is_served

    def _submit(self, at, pool, seconds):
        given = {"id": f"job-{next(self._numbers)}", "seconds": seconds}
        with suppress(OSError):
            status, answer = ask(self._ports[at], f"/jobs/{pool}/run", {"input": given})
            if status == 200:
                self._jobs.append((pool, answer["id"], given["id"]))
                self._record.write("acknowledged", id=given["id"], job=answer["id"])
