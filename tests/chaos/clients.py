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

KINDS = ["http"] * 3 + ["grpc"] * 2 + ["model"] * 2 + ["chat"] * 4 + ["job"]
PATHS = {
    "http": "/work",
    "model": "/v2/models/{}/infer",
    "chat": "/v1/chat/completions",
    "slow": "/slow",
}
CALLS_IN_TURN = 75
PAUSE_AFTER_FAILURE = 0.1
TIME_TO_FINISH_JOBS = 90
TIMEOUT = 120  # It outlasts the queue's timeout.
_QUICK_RECONNECTS = [("grpc.max_reconnect_backoff_ms", 200), ("grpc.enable_retries", 0)]


class Clients:
    def __init__(self, directory, ports, patience):
        self._record, self._ports, self._patience = Record(directory, "clients"), ports, patience
        self._served = Counter()  # By kind.
        self._numbers, self._jobs, self._done = itertools.count(), [], threading.Event()
        self._channels = [open_channel(port, options=_QUICK_RECONNECTS) for port in ports]
        self._threads = ThreadPoolExecutor(100)
        self._loops, self._slow_work_is_done = [], threading.Event()

    def start(self, seed, has_slow_work):
        self._served.clear()
        self._loops = [
            self._threads.submit(self._loop, kind, at, random.Random(f"{seed} {at} {number}"))
            for at in range(len(self._ports))
            for number, kind in enumerate(KINDS)
        ]
        for at in [*range(len(self._ports))] * 2 * has_slow_work:
            self._threads.submit(self._loop, "slow", at, random.Random(seed))

    def until_served(self, **counts):
        until(lambda: all(self._served[kind] >= counts[kind] for kind in counts), timeout=60)

    def stop_slow_work(self):
        self._slow_work_is_done.set()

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

    def call_in_turn(self, at):
        """Make so many quick calls that a sick worker would get more than its due."""
        for _ in range(CALLS_IN_TURN):
            self._call("http", at, 0, "turn")

    def send_poison(self, pool, seconds):
        """Through the first dispatcher comes one input again and again, and else ever new ones."""
        kind = next(kind for kind in PATHS if rules.POOLS[kind] == pool)
        burst, end = next(self._numbers), time.monotonic() + seconds

        def insist(at):
            model = rules.MODELS[(burst + at) % len(rules.MODELS)]
            while time.monotonic() < end:
                self._call(
                    kind, at, 0, "poison", model, poison=next(self._numbers) if at else burst
                )
                time.sleep(0.05)

        list(self._threads.map(insist, range(len(self._ports))))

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
        wait([*calls, *(self._threads.submit(insist, kind) for kind in ("grpc", "chat"))])

    def _loop(self, kind, at, chance):
        while not (self._done.is_set() or (kind == "slow" and self._slow_work_is_done.is_set())):
            times = {"slow": [rules.SLOW_WORK], "chat": rules.CHAT_TIMES}
            seconds = chance.choice(times.get(kind, rules.WORK_TIMES))
            if kind == "job":
                self._submit(at, chance.choice(("calls", "pulled")), seconds / 2)
                self._done.wait(chance.expovariate(3))
            elif not self._call(kind, at, seconds, kind, chance.choice(rules.MODELS)):
                self._done.wait(PAUSE_AFTER_FAILURE)

    def _call(self, kind, at, seconds, label, model=None, **more):
        id_, sent = f"{label}-{next(self._numbers)}", time.monotonic()
        # Poison has its id only in a header, so that a caller's next try has the same body.
        body = more if "poison" in more else {"id": id_, "seconds": seconds, **more}
        if kind == "chat":
            messages = [{"role": "user", "content": json.dumps(body)}]
            body = body | {"model": "chat", "messages": messages, "stream": True}
        try:
            if kind == "grpc":
                method = self._channels[at].unary_unary("/test.Chaos/Work")
                # Otherwise the channel itself refuses calls until it has connected again.
                reply = method(json.dumps(body).encode(), timeout=TIMEOUT, wait_for_ready=True)
                answer = json.loads(reply)
            else:
                path = PATHS[kind].format(model)
                _, answer = ask(self._ports[at], path, body, TIMEOUT, {"X-Request-Id": id_})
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
