"""`k8s+` addresses and the Helm chart, against a real API server."""

import base64
import json
import signal

import pytest

from tests.support.cluster import CHART, PODS, SLICES
from tests.support.jobs import Jobs
from tests.support.raw import post
from tests.support.running import ANY_PORTS, client, command, until

pytestmark = pytest.mark.timeout(300)

PORT = 8000


@pytest.fixture
def pods(stand_ins):
    return [stand_ins(address=(host, PORT))[0] for host in PODS[:3]]


def states(running):
    return {name.partition(":")[0]: w["state"] for name, w in running.workers().items()}


def test_pods_join_drain_and_leave(snakeline, cluster, pods, raw, gates):
    a, b, c = PODS[:3]
    cluster.set_pods("moving", ready=[a], unready=[b])
    cluster.set_pods("another", ready=[c])
    running = snakeline(
        "proxy", "--slots", 1, f"k8s+http://moving:{PORT}", env=cluster.env_for("admin")
    )
    unfinished = raw(running, post("/work?gate=go"))
    until(lambda: pods[0].running)
    waiting = raw(running, post())
    running.until_pool(waiting=1)
    assert states(running) == {a: "ready"}

    cluster.set_pods("moving", ready=[b], terminating=[a])
    assert waiting.answer().header("Snakeline-Worker") == f"{b}:{PORT}"
    assert states(running) == {a: "leaving", b: "ready"}
    gates.open("go")
    assert unfinished.answer().status == 200

    cluster.set_pods("moving", ready=[b, c], slice_name="moving-2")
    until(lambda: states(running) == {b: "ready", c: "ready"})
    cluster.api.delete(f"{SLICES}/moving-2").raise_for_status()
    until(lambda: states(running) == {b: "ready"})


def test_a_deletion_that_was_missed_in_an_outage_is_found(snakeline, cluster, pods):
    a, b, _ = PODS[:3]
    cluster.set_pods("outage", ready=[a])
    cluster.set_pods("outage", ready=[b], slice_name="outage-2")
    running = snakeline("proxy", f"k8s+http://outage.default:{PORT}", env=cluster.env_for("admin"))
    cluster.kill_api_server()
    running.said("cannot reach the API server.*keeping the last list of 2")
    assert len({running.http.post("/work").headers["Snakeline-Worker"] for _ in range(2)}) == 2
    assert states(running) == {a: "ready", b: "ready"}

    # While it is stopped, the slice goes, and the version that it knew expires.
    running.process.send_signal(signal.SIGSTOP)
    try:
        cluster.start_api_server()
        cluster.api.delete(f"{SLICES}/outage-2").raise_for_status()
    finally:
        running.process.send_signal(signal.SIGCONT)
    until(lambda: states(running) == {a: "ready"})


def test_missing_access_is_named(snakeline, cluster, tmp_path):
    running = snakeline("proxy", "k8s+http://any:1", env=cluster.env_for("nobody"))
    running.said("grant list and watch on endpointslices")
    lost = command(
        "proxy", *ANY_PORTS, "k8s+http://any:1", env={"KUBECONFIG": str(tmp_path / "no")}
    )
    assert lost.returncode == 1 and "set KUBECONFIG" in lost.stderr


def test_the_chart_installs_and_its_pod_would_work(snakeline, cluster, pods):
    values = ["--set=image.repository=snakeline,workers.service=charted,workers.grpcPort=null"]
    values += ["--set=workers.namespace=default", "--namespace=front"]
    assert (
        "workers.service"
        in cluster.run("helm", "template", CHART, "--set=image.repository=x").stderr
    )
    cluster.run("kubectl", "create", "namespace", "front", check=True)
    policy = "pod-security.kubernetes.io/warn=restricted"
    cluster.run("kubectl", "label", "namespace", "front", policy, check=True)
    rendered = cluster.run("helm", "template", "ml", CHART, *values, check=True).stdout
    checked = cluster.run(
        "kubectl", "apply", "--dry-run=server", "--validate=strict", "-f-", input=rendered
    )
    assert (checked.returncode, checked.stderr) == (0, "")
    cluster.run("helm", "install", "ml", CHART, *values, check=True)

    def get(kind, name):
        return json.loads(cluster.run("kubectl", "get", "-nfront", kind, name, "-ojson").stdout)

    def admin_token():
        return base64.b64decode(get("secret", "ml-snakeline-admin")["data"]["token"]).decode()

    token = admin_token()
    cluster.run("helm", "upgrade", "ml", CHART, *values, check=True)
    assert admin_token() == token

    pod = get("deployment", "ml-snakeline")["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    pre_stop = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert "--drain-timeout=60s" in container["args"]
    assert pod["terminationGracePeriodSeconds"] > pre_stop + 60

    # Start it as a kubelet would: with its arguments, its secret and its service account.
    account = cluster.run(
        "kubectl", "create", "token", "-nfront", pod["serviceAccountName"]
    ).stdout.strip()
    env = {each["name"]: each.get("value", token) for each in container["env"]}
    cluster.set_pods("charted", ready=PODS[:2])
    running = snakeline(*container["args"], env=env | cluster.env_for(account), token=token)
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    pod_ip = PODS[-1]
    with client() as kubelet:
        for probe in (container[kind]["httpGet"] for kind in ("livenessProbe", "readinessProbe")):
            assert kubelet.get(f"http://{pod_ip}:{ports[probe['port']]}{probe['path']}").is_success
        for port in get("service", "ml-snakeline")["spec"]["ports"]:
            assert kubelet.post(f"http://{pod_ip}:{ports[port['targetPort']]}/work").is_success

        watched = ("--api-versions=monitoring.coreos.com/v1", "-stemplates/podmonitor.yaml")
        monitor = cluster.run("helm", "template", "ml", CHART, *values, *watched).stdout
        assert "port: admin" in monitor and "{name: ml-snakeline-admin, key: token}" in monitor
        metrics = f"http://{pod_ip}:{ports['admin']}/metrics"
        assert kubelet.get(metrics).status_code == 401
        assert "snakeline_worker_up" in kubelet.get(metrics, headers=running.admin.headers).text
    assert len(running.workers()) == 2

    for route in ("/api/v1/namespaces/default/pods", SLICES.replace("default", "front")):
        as_snakeline = {"Authorization": f"Bearer {account}"}
        assert cluster.api.get(route, headers=as_snakeline).status_code == 403


def test_the_chart_with_jobs_scales_a_deployment_and_removes_idle_pods(
    snakeline, cluster, pods, tmp_path, raw, gates
):
    cluster.run("kubectl", "create", "deployment", "model", "--image=none", check=True)
    values = ["--set=image.repository=snakeline,workers.service=model,workers.grpcPort=null"]
    cluster.run("helm", "install", "jobs", CHART, *values, check=True)
    values += ["--set=jobs.enabled=true,autoscaling.deployment=model"]
    values += ["--set=autoscaling.minWorkers=0,autoscaling.maxWorkers=3"]
    cluster.run("helm", "upgrade", "jobs", CHART, *values, check=True)
    spec = cluster.api.get("/apis/apps/v1/namespaces/default/deployments/jobs-snakeline").json()[
        "spec"
    ]
    assert (spec["replicas"], spec["strategy"]) == (1, {"type": "Recreate"})
    pod = spec["template"]["spec"]
    claim = pod["volumes"][1]["persistentVolumeClaim"]["claimName"]
    cluster.run("kubectl", "get", "pvc", claim, check=True)
    (container,) = pod["containers"]
    mounted = container["volumeMounts"][1]["mountPath"]
    arguments = [each.replace(mounted, str(tmp_path)) for each in container["args"]]
    account = cluster.run("kubectl", "create", "token", pod["serviceAccountName"]).stdout.strip()

    def ready_pods():
        """Do a kubelet's part, and return the pods' addresses."""
        route = "/api/v1/namespaces/default/pods"
        found = cluster.api.get(route, params={"labelSelector": "app=model"}).json()["items"]
        taken = [each["status"]["podIP"] for each in found if "podIP" in each["status"]]
        for each in found:
            if "podIP" not in each["status"]:
                taken.append(address := min(set(PODS[:3]) - set(taken)))
                ready = [{"type": "Ready", "status": "True"}]
                status = {"phase": "Running", "podIP": address, "conditions": ready}
                cluster.api.patch(
                    f"{route}/{each['metadata']['name']}/status",
                    json={"status": status | {"podIPs": [{"ip": address}]}},
                    headers={"Content-Type": "application/merge-patch+json"},
                ).raise_for_status()
        cluster.set_pods("model", ready=sorted(taken))
        return sorted(taken)

    flags = ("--slots", 1, "--scale-down-after", "2s", "--job-route", "/?gate=jobs")
    env = cluster.env_for(account) | {"SNAKELINE_ADMIN_TOKEN": "token"}
    with cluster.controllers():
        until(ready_pods, every=0.1)
        running = snakeline(*arguments, *flags, env=env, token="token")
        until(lambda: not ready_pods(), every=0.1)

        jobs = Jobs(running)
        ids = [jobs.run(), jobs.run()]
        until(lambda: ready_pods() and jobs.counts()["inProgress"] == 2, every=0.1)
        # The newest pod gets this, and is the one that Kubernetes would remove by itself.
        caller = raw(running, post("/work?gate=request"))
        until(lambda: ready_pods() and pods[2].running, every=0.1)
        gates.open("jobs")
        until(lambda: len(ready_pods()) == 1, every=0.1)
        assert ready_pods() == [PODS[2]]
        gates.open("request")
        assert caller.answer().status == 200
        assert [jobs.status(job)["attempts"] for job in ids] == [1, 1]
        assert running.pool()["scaling"]["trouble"] is None
