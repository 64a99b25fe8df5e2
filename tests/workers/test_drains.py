"""Only `resume` ends an operator's drain."""

import asyncio
import json
import signal
from contextlib import closing

import psutil

from snakeline.dispatch.dispatcher import Dispatcher
from snakeline.dispatch.drains import MOST_ABSENT
from snakeline.dispatch.live_worker import LiveWorker, Slots
from snakeline.settings.address import Address
from snakeline.settings.schema import PoolSettings
from tests.support.dns_server import DnsServer
from tests.support.raw import post
from tests.support.running import STAND_IN, until

SERVER = (*STAND_IN, "{port}")


def order(running, verb, **arguments):
    return running.admin.post(f"/{verb}", json=arguments).raise_for_status().json()


def until_states(running, states):
    until(lambda: {name: each["state"] for name, each in running.workers().items()} == states)


def cards_that_serve(running):
    answers = (running.http.post("/work?env=1").json() for _ in range(4))
    return {answer["env"]["CUDA_VISIBLE_DEVICES"] for answer in answers}


def test_it_outlasts_scaling_restarts_and_reloads(snakeline, tmp_path):
    def write(version):
        settings = f"run = {json.dumps(SERVER)}\nworkers = 2\ngpus = [0, 1]\nenv.V = {version}"
        (tmp_path / "file").write_text(f"[pools.a]\n{settings}")

    def reload(version):
        write(version)
        running.process.send_signal(signal.SIGHUP)

    write(1)
    running = snakeline("up", tmp_path / "file")
    order(running, "drain", worker="a-0")
    order(running, "scale", workers=0)
    running.until_pool(workers=[], drained_and_absent=["a-0"])
    order(running, "scale", workers=1)
    until_states(running, {"a-1": "ready"})
    reload(2)
    until_states(running, {"a-1-r2": "ready"})
    assert cards_that_serve(running) == {"1"}

    order(running, "scale", workers=2)
    until_states(running, {"a-0-r2": "drained", "a-1-r2": "ready"})
    reload(3)
    until_states(running, {"a-0-r3": "drained", "a-1-r3": "ready"})
    psutil.Process(running.workers()["a-0-r3"]["pid"]).kill()
    running.said("a-0-r3 is ready again")
    assert cards_that_serve(running) == {"1"}

    assert order(running, "resume", worker="a-0")["state"] == "ready"
    assert cards_that_serve(running) == {"0", "1"}


def test_the_autoscaler_works_round_it(snakeline, raw):
    scaling = ("--min-workers", 0, "--max-workers", 2, "--scale-down-after", "200ms")
    quickly = ("--scale-wait", "100ms", "--slots", 1)
    running = snakeline("run", *scaling, *quickly, "--gpus", "0,1", *SERVER, ready=False)
    holder = raw(running, post("/work?gate=never"))
    running.until_pool(running=1)
    order(running, "drain", worker="worker-0")
    assert cards_that_serve(running) == {"1"}
    psutil.Process(running.workers()["worker-0"]["pid"]).kill()
    assert holder.answer().status == 502
    running.until_pool(workers=[], drained_and_absent=["worker-0"])

    callers = [raw(running, post("/work?gate=never")), raw(running, post("/work?env=1"))]
    until(lambda: [each for each in running.pool()["waiting_requests"] if each["age_ms"] > 500])
    until_states(running, {"worker-1": "ready"})
    assert running.workers()["worker-1"]["gpus"] == ["1"]
    assert order(running, "resume", worker="worker-0")["state"] == "absent"
    assert json.loads(callers[1].answer().body)["env"]["CUDA_VISIBLE_DEVICES"] == "0"


def test_it_outlasts_dns_alone_and_in_a_group(snakeline, stand_ins, valkey):
    (drained,) = stand_ins()
    stand_ins(address=("127.0.0.2", drained.port))
    other = f"127.0.0.2:{drained.port}"
    with closing(DnsServer()) as dns:
        dns.records["models.test."] = both = ["127.0.0.1", "127.0.0.2"]
        flags = ("--slots", 1, "--dns-server", dns.address, "--dns-interval", "100ms")
        alone, first, second = everyone = [
            snakeline("proxy", *flags, *state, f"dns+http://models.test.:{drained.port}")
            for state in ((), ("--state", valkey.url), ("--state", valkey.url))
        ]

        def set_hosts(hosts, states):
            dns.records["models.test."] = hosts
            for running in everyone:
                until_states(running, states | {other: "ready"})

        for running in (alone, first):
            order(running, "drain", worker=drained.name)
        set_hosts(both[1:], {})
        set_hosts(both, {drained.name: "drained"})
        assert all(each.http.post("/").is_success for each in everyone * 2) and not drained.calls

        set_hosts(both[1:], {})
        assert f"drained and absent: {drained.name}" in second.command("status").stdout
        assert "is absent, and will be given work" in second.command("resume", drained.url).stdout
        order(alone, "resume", worker=drained.name)
        set_hosts(both, {drained.name: "ready"})


def test_it_outlasts_the_silence_of_a_worker_that_pulls(with_jobs, background):
    jobs = with_jobs("proxy", "--pull", "--health-timeout", "100ms")
    jobs.run()
    worker = jobs.worker("a")
    worker.take()
    order(jobs.running, "drain", worker="a")
    worker.ping()
    jobs.running.until_pool(workers=[], drained_and_absent=["a"])
    background(worker.ask)
    jobs.running.until_state("a", "drained")


def test_only_the_oldest_of_very_many_absent_drains_is_forgotten():
    async def drain_many():
        pool = Dispatcher("a", PoolSettings())
        for number in range(MOST_ABSENT + 3):
            pool.add(worker := LiveWorker(str(number), Address(), Slots(1, "")))
            pool.drain(worker)
            if number:
                pool.remove(worker)
        return list(pool.drains.by_place)

    kept = asyncio.run(drain_many())
    assert (kept[:2], len(kept)) == (["0", "2"], MOST_ABSENT + 2)
