"""Submit jobs while the dispatcher and its workers are killed, and judge by the client's record."""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from snakeline.workers.launch import free_port
from tests.support.jobs import FINAL
from tests.support.running import Running, client, until


class Campaign:
    def __init__(self, verb, arguments, input_for, directory, env=None):
        """The workers must answer `input_for(number)` with that number."""
        port = free_port()
        flags = ("--listen", port, "--job-store", directory / "jobs.db", "--access-log", "off")
        self._start = lambda: Running(verb, *flags, *arguments, env=env, cwd=directory)
        self._input_for = input_for
        self._http = client(f"http://127.0.0.1:{port}/jobs/default")
        self._ids = {}  # Of the jobs that were acknowledged, by number.
        self._first_seen = {}  # The first final report of each.
        self._is_over = threading.Event()
        self.kills = Counter()

    def run(self, jobs, kills, seed):
        """Return each job's final report. Raises AssertionError if a promise is broken."""
        generator = random.Random(seed)
        self._restart()
        try:
            with ThreadPoolExecutor(2) as threads:
                try:
                    submitting = threads.submit(self._submit, jobs)
                    reading = threads.submit(self._read_until, jobs)
                    for progress in sorted(generator.sample(range(jobs * 9 // 10), kills)):
                        until(lambda p=progress: len(self._first_seen) >= p or reading.done(), 120)
                        time.sleep(generator.random() * 0.05)
                        self._kill(generator)
                    reading.result(300)
                    submitting.result()
                finally:
                    self._is_over.set()
            self._running.process.kill()  # What was reported must be there after this too.
            self._restart(after=self._running)
            self._is_over.clear()
            reports = {n: self._call("GET", f"status/{id_}") for n, id_ in self._ids.items()}
            counts = self._call("GET", "health")["jobs"]
        finally:
            self._http.close()
            self._running.close()
        assert reports == self._first_seen
        assert all(r["output"] == n for n, r in reports.items() if r["status"] == "COMPLETED")
        assert counts["completed"] + counts["failed"] == jobs == len(set(self._ids.values()))
        return list(reports.values())

    def _restart(self, after=None):
        if after is not None:
            after.close()
        self._running = self._start()
        self._running.connect()
        self._running.said("ready on")

    def _kill(self, generator):
        if generator.random() < 0.5:
            self.kills["dispatcher"] += 1
            self._running.process.kill()
            self._restart(after=self._running)
        else:
            self.kills["worker"] += 1
            ready = until(lambda: [w for w in self._running.workers().values() if w["running"]])
            with suppress(ProcessLookupError, TypeError):
                os.kill(generator.choice(ready)["pid"], signal.SIGKILL)

    def _submit(self, jobs):
        for number in range(jobs):
            # So that submissions go on throughout, and kills hit them too.
            until(lambda n=number: n < len(self._first_seen) + 100 or self._is_over.is_set(), 120)
            body, key = {"input": self._input_for(number)}, {"Idempotency-Key": str(number)}
            self._ids[number] = self._call("POST", "run", json=body, headers=key)["id"]

    def _read_until(self, jobs):
        while len(self._first_seen) < jobs:
            for number in sorted(self._ids.copy().keys() - self._first_seen.keys())[:30]:
                report = self._call("GET", f"status/{self._ids[number]}")
                if report["status"] in FINAL:
                    self._first_seen[number] = report
            assert not self._is_over.wait(0.01)

    def _call(self, method, route, **options):
        while not self._is_over.is_set():
            try:
                return self._http.request(method, route, **options).raise_for_status().json()
            except httpx.TransportError:
                time.sleep(0.02)
        raise AssertionError("the campaign was cut short")
