"""A real Kubernetes API server. No kubelet runs, so tests say what the pods are doing."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx

from snakeline.workers.launch import free_port
from tests.support.running import client, until

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / ".kubernetes" / "bin"
CHART = ROOT / "deploy" / "helm" / "snakeline"
PODS = [f"10.244.0.{host}" for host in range(11, 17)]
SLICES = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"
# Go's collector and its idle threads would else take a third of these programs' time.
THRIFTY_GO = {"GOGC": "400", "GOMAXPROCS": "1"}
# The command, with less patience for a quiet API server.
IMPATIENT = (
    *(sys.executable, "-c"),
    "import runpy; from snakeline.workers import deployment; "
    "from snakeline.workers.discovery import kubernetes as k; "
    "k.LONGEST_QUIET = deployment.REREAD_INTERVAL = 0.1; k.TIME_TO_ANSWER = 2; "
    "runpy.run_module('snakeline', run_name='__main__')",
)


class Cluster:
    def __init__(self, directory):
        # This fails anywhere but in the namespace that scripts/offline makes.
        socket.create_server((PODS[-1], 0)).close()
        self._directory = directory
        ports = set()
        for _ in range(3):
            ports.add(free_port(ports))
        self._port, clients, peers = ports
        self._etcd_url, peer_url = f"http://127.0.0.1:{clients}", f"http://127.0.0.1:{peers}"
        self.url = f"https://127.0.0.1:{self._port}"
        self.api = client(self.url, headers={"Authorization": "Bearer admin"})
        (directory / "tokens.csv").write_text('admin,admin,1,"system:masters"\nnobody,nobody,2\n')
        subprocess.run(["openssl", "genrsa", "-out", directory / "sa.key", "2048"], check=True)
        self._etcd = self._spawn(
            *("etcd", "--data-dir=etcd", f"--listen-client-urls={self._etcd_url}"),
            *(f"--advertise-client-urls={self._etcd_url}", f"--listen-peer-urls={peer_url}"),
            *(f"--initial-advertise-peer-urls={peer_url}", f"--initial-cluster=default={peer_url}"),
            "--experimental-watch-progress-notify-interval=1s",
        )
        self.start_api_server()

    def start_api_server(self):
        self._api_server = self._spawn(
            *("kube-apiserver", f"--etcd-servers={self._etcd_url}", f"--secure-port={self._port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--cert-dir=certs"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24"),
            *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC", "--profiling=false"),
            *("--service-account-key-file=sa.key", "--service-account-signing-key-file=sa.key"),
            *(f"--service-account-issuer={self.url}", "--min-request-timeout=4"),
        )

        def ready():
            try:
                routes = ("/readyz", "/api/v1/namespaces/default")
                return all(self.api.get(route).is_success for route in routes)
            except httpx.TransportError:
                return False

        until(ready, timeout=120, every=0.2)

    @contextmanager
    def controllers(self):
        """Those that turn a Deployment into pods."""
        names = "deployment,replicaset,serviceaccount"
        config = self.env_for("admin")["KUBECONFIG"]
        flags = ("--leader-elect=false", "--secure-port=0", f"--controllers={names}")
        with self._spawn("kube-controller-manager", f"--kubeconfig={config}", *flags) as manager:
            try:
                yield
            finally:
                manager.kill()

    @contextmanager
    def api_server_paused(self):
        self._api_server.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._api_server.send_signal(signal.SIGCONT)

    def kill_api_server(self):
        self._api_server.kill()
        self._api_server.wait()

    def close(self):
        self.api.close()
        self.kill_api_server()
        self._etcd.kill()
        self._etcd.wait()

    def env_for(self, token):
        """The environment in which a client calls as that user."""
        authority = str(self._directory / "certs" / "apiserver.crt")
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [
                {
                    "name": "test",
                    "cluster": {"server": self.url, "certificate-authority": authority},
                }
            ],
            "users": [{"name": "test", "user": {"token": token}}],
        }
        path = self._directory / f"kubeconfig-{token[-20:]}"
        path.write_text(json.dumps(config))
        path.chmod(0o600)
        return {"KUBECONFIG": str(path)}

    def run(self, program, *arguments, **options):
        env = os.environ | THRIFTY_GO | self.env_for("admin") | {"HOME": str(self._directory)}
        command = [PROGRAMS / program, *map(str, arguments)]
        return subprocess.run(command, env=env, capture_output=True, text=True, **options)

    def set_pods(self, service, ready=(), terminating=(), unready=(), slice_name=None):
        endpoints = [{"addresses": [host]} for host in ready]
        for hosts, conditions in (
            (terminating, {"ready": False, "serving": True, "terminating": True}),
            (unready, {"ready": False}),
        ):
            endpoints += [{"addresses": [host], "conditions": conditions} for host in hosts]
        name = slice_name or service
        body = {
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": service}},
            "addressType": "IPv4",
            "endpoints": endpoints,
        }
        self.api.patch(
            f"{SLICES}/{name}?fieldManager=test",
            content=json.dumps(body),
            headers={"Content-Type": "application/apply-patch+yaml"},
        ).raise_for_status()

    def _spawn(self, program, *arguments):
        return subprocess.Popen(
            [PROGRAMS / program, *arguments],
            cwd=self._directory,
            env=os.environ | THRIFTY_GO,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
