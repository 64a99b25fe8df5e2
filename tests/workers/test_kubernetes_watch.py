"""The answers that a real API server cannot be made to give on demand."""

import asyncio
import json
import queue

from lightkube.resources.discovery_v1 import EndpointSlice

from snakeline.workers.discovery.families import Families
from snakeline.workers.discovery.kubernetes import serving_hosts
from tests.support.cluster import IMPATIENT
from tests.support.running import until
from tests.support.standin import chunk

EXPIRED = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}


def endpoint_slice(name, kind, host, pod, **conditions):
    endpoints = [{"addresses": [host], "targetRef": {"uid": pod}, "conditions": conditions}]
    return {"metadata": {"name": name}, "addressType": kind, "endpoints": endpoints}


def env_for(api, tmp_path):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": api.url}}],
        "users": [{"name": "c", "user": {"token": "t"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    return {"KUBECONFIG": str(tmp_path / "config")}


def test_a_dual_stack_pod_is_one_worker_at_an_address_where_it_listens():
    slices = [
        endpoint_slice("a", "IPv6", "fd00::1", "both"),
        endpoint_slice("b", "IPv4", "10.0.0.1", "both"),
        endpoint_slice("c", "IPv6", "fd00::2", "deaf-on-ipv4"),
        endpoint_slice("d", "IPv4", "10.0.0.2", "deaf-on-ipv4"),
        endpoint_slice("e", "IPv6", "fd00::3", "ending"),  # This slice has yet to say so.
        endpoint_slice("f", "IPv4", "10.0.0.3", "ending", terminating=True),
        endpoint_slice("g", "IPv6", "fd00::4", None),
        endpoint_slice("h", "IPv4", "10.0.0.4", None),
        endpoint_slice("i", "IPv6", "fd00::5", "only-ipv6"),
    ]

    async def listens(host):
        return host != "10.0.0.2"

    families = Families(listens)
    families.update(serving_hosts(map(EndpointSlice.from_dict, slices)))
    asyncio.run(families.choose())
    assert families.hosts.keys() == {"10.0.0.1", "fd00::2", "10.0.0.4", "fd00::5"}


def test_an_expired_watch_leads_to_a_new_list(snakeline, stand_ins, gates, tmp_path):
    api, worker = stand_ins(2)
    slices = [
        endpoint_slice("v6", "IPv6", "::1", "one-pod"),
        endpoint_slice("v4", "IPv4", "127.0.0.1", "one-pod"),
    ]

    def answer(call):
        call.sock.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        document = {
            "kind": "EndpointSliceList",
            "metadata": {"resourceVersion": "7"},
            "items": slices,
        }
        if "watch" in call.query:
            gates["expire"].wait(60)
            document = EXPIRED
        call.sock.sendall(chunk(json.dumps(document).encode() + b"\n") + chunk(b""))
        return True

    api.script = answer
    env = env_for(api, tmp_path)
    running = snakeline("proxy", f"k8s+http://models.ml:{worker.port}", env=env)
    assert until(running.workers).keys() == {worker.name}  # Both addresses are the one pod's.
    until(lambda: len(api.calls) == 2)
    assert "/namespaces/ml/" in api.calls[1].target and api.calls[1].query["resourceVersion"] == "7"

    slices.clear()  # Deleted, in the events that the watch has missed.
    gates.open("expire")
    running.until_pool(workers=[])
    assert not [line for line in running.stderr if "warning" in line]


def test_a_quiet_watch_leads_to_a_new_list_and_no_warning(snakeline, stand_ins, tmp_path):
    api, worker = stand_ins(2)
    slices = [endpoint_slice("a", "IPv4", "127.0.0.1", "pod")]

    def answer(call):
        call.sock.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        if "watch" in call.query:
            call.sock.recv(1)  # Until it hangs up.
            return False
        listed = {"metadata": {"resourceVersion": "7"}, "items": slices}
        call.sock.sendall(chunk(json.dumps(listed).encode()) + chunk(b""))
        return True

    api.script = answer
    address = f"k8s+http://models.ml:{worker.port}"
    running = snakeline("proxy", address, env=env_for(api, tmp_path), program=IMPATIENT)
    until(lambda: running.workers() and len(api.calls) >= 4)
    slices.clear()
    running.until_pool(workers=[], warnings=[])
    assert not [line for line in running.stderr if "warning" in line]


def test_a_drain_stays_with_its_pod_and_not_with_its_address(snakeline, stand_ins, tmp_path):
    (api, worker), events = stand_ins(2), queue.SimpleQueue()

    def answer(call):
        call.sock.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        empty = {"kind": "EndpointSliceList", "metadata": {"resourceVersion": "7"}, "items": []}
        for document in iter(events.get, None) if "watch" in call.query else [empty]:
            call.sock.sendall(chunk(json.dumps(document).encode() + b"\n"))
        call.sock.sendall(chunk(b""))

    def announce(pod, **conditions):
        changed = endpoint_slice("a", "IPv4", "127.0.0.1", pod, **conditions)
        changed["metadata"]["resourceVersion"] = "8"
        events.put({"type": "MODIFIED", "object": changed})

    api.script = answer
    running = snakeline("proxy", f"k8s+http://models.ml:{worker.port}", env=env_for(api, tmp_path))
    announce("old")
    running.until_state(worker.name, "ready")
    running.admin.post("/drain", json={"worker": worker.name}).raise_for_status()
    announce("old", ready=False)
    running.until_pool(workers=[], drained_and_absent=[worker.name])
    announce("old")
    running.until_state(worker.name, "drained")
    announce("new")
    running.until_state(worker.name, "ready")
    events.put(None)
