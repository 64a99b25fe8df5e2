"""The metrics, alert rules and Grafana queries, judged by Prometheus itself."""

import json
import re
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests.support.repository import RepositoryStandIn
from tests.support.running import client, until

DEPLOY = Path(__file__).parents[2] / "deploy"
ALERTS = DEPLOY / "prometheus" / "alerts.yaml"
AT = 'job="j",instance="i"'
POOL = f'{AT},pool="p"'
WORKER = f'{POOL},worker="w"'
# For each alert: series that stay the same, and one more when all is well and when it is not.
CASES = {
    "Unreachable": ({f"snakeline_build_info{{{AT}}}": "1"}, f"up{{{AT}}}", "1x40", "1 0x39"),
    "StateDown": ({}, f"snakeline_state_up{{{AT}}}", "1x39 0", "1x35 0x5"),
    "NoWorker": (
        {f"snakeline_work{{{POOL}}}": "3x40"},
        *(f"snakeline_worker_up{{{WORKER}}}", "1x40", "1x15 0x25"),
    ),
    "QueueNearlyFull": (
        {f"snakeline_queue_limit{{{POOL}}}": "100x40"},
        *(f"snakeline_waiting_requests{{{POOL}}}", "50x40", "90x40"),
    ),
    "LongWaits": (
        {f'snakeline_wait_seconds_bucket{{{POOL},le="{le}"}}': "0+100x40" for le in (30, "+Inf")},
        *(f'snakeline_wait_seconds_bucket{{{POOL},le="5"}}', "0+99x40", "0+80x40"),
    ),
    "Refusing": (
        {
            f'snakeline_requests_total{{{POOL},code="503"}}': "0+100x40",
            f'snakeline_errors_total{{{POOL},error="unknown_model"}}': "0+50x40",
            f'snakeline_errors_total{{{POOL},error="key_reused"}}': "0+30x40",
        },
        *(f'snakeline_errors_total{{{POOL},error="queue_full"}}', "0+1x40", "0+10x40"),
    ),
    "WorkerOut": ({}, f"snakeline_worker_up{{{WORKER}}}", "1x30 0x10", "0x40"),
    "WorkerRestarting": ({}, f"snakeline_worker_restarts_total{{{WORKER}}}", "5x40", "0+1x40"),
    "LoadsFailing": (
        {},
        f'snakeline_model_loads_total{{{POOL},result="failed"}}',
        "1x40",
        "0+1x40",
    ),
    "WaitBesideFreeSlot": (
        {f'snakeline_wait_with_free_slot_seconds_total{{{POOL},reason="model"}}': "0+9x40"},
        f'snakeline_wait_with_free_slot_seconds_total{{{POOL},reason="unexplained"}}',
        *("0x40", "0x35 1x5"),
    ),
}


def promtool(*arguments, **options):
    done = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_for_its_trouble_and_not_without(tmp_path):
    assert re.findall(r"alert: Snakeline(\w+)", ALERTS.read_text()) == list(CASES)
    tests = []
    for name, (steady, varied, well, unwell) in CASES.items():
        firing = f'count(ALERTS{{alertname="Snakeline{name}",alertstate="firing"}})'
        for values, samples in [(well, []), (unwell, [{"labels": "{}", "value": 1}])]:
            series = [{"series": k, "values": v} for k, v in (steady | {varied: values}).items()]
            check = {"expr": firing, "eval_time": "40m", "exp_samples": samples}
            tests.append({"interval": "1m", "input_series": series, "promql_expr_test": [check]})
    (tmp_path / "t.json").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("test", "rules", tmp_path / "t.json")


def test_the_alerts_see_a_group_as_a_whole(tmp_path):
    def member(name, worker_up=None, waiting=0, shares=True):
        at = f'job="j",instance="{name}",pod="{name}"'
        pool = f'{at},pool="p"'
        series = {
            f"snakeline_work{{{pool}}}": "3x40",
            f"snakeline_waiting_requests{{{pool}}}": f"{waiting}x40",
            f'snakeline_model_loads_total{{{pool},result="failed"}}': "0x35 1x5",
        }
        if shares:
            series[f"snakeline_state_up{{{at}}}"] = "1x40"
        if worker_up is not None:
            series[f'snakeline_worker_up{{{pool},worker="w"}}'] = f"{worker_up}x40"
        return series

    tests = []
    for name, members, count in [
        ("NoWorker", member("leader", worker_up=1) | member("other"), 0),
        ("NoWorker", member("leader", worker_up=0) | member("other"), 2),
        ("NoWorker", member("a", worker_up=1) | member("cut-off", worker_up=0, waiting=1), 1),
        ("NoWorker", member("a", worker_up=1, shares=False) | member("b", shares=False), 1),
        ("LoadsFailing", member("a"), 0),
        ("LoadsFailing", member("a") | member("b") | member("c"), 1),
    ]:
        firing = f'count(ALERTS{{alertname="Snakeline{name}",alertstate="firing"}}) or vector(0)'
        series = [{"series": k, "values": v} for k, v in members.items()]
        samples = [{"labels": "{}", "value": count}]
        check = {"expr": firing, "eval_time": "40m", "exp_samples": samples}
        tests.append({"interval": "1m", "input_series": series, "promql_expr_test": [check]})
    (tmp_path / "t.json").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": tests}))
    promtool("test", "rules", tmp_path / "t.json")


@pytest.fixture
def eventful(snakeline, worker, gates, tmp_path):
    """A dispatcher that has something to say in every metric but those of a group."""
    with closing(RepositoryStandIn(gates, {"m"})) as repository:
        (tmp_path / "f.toml").write_text(
            f'[pools.a]\nproxy = ["{worker.url}"]\nroute = "/a"\njobs = true\nmax_workers = 2\n'
            f'[pools.b]\nproxy = ["{repository.url}"]\nroute = "/"\nmodels_per_worker = 1\n'
        )
        running = snakeline("up", tmp_path / "f.toml", cwd=tmp_path)
        assert running.http.post("/a/work").is_success
        for name, status in [("m", 200), ("absent%22%0A", 404)]:
            assert running.http.post(f"/v2/models/{name}/infer", json={}).status_code == status
        yield running


@pytest.fixture
def member(group, worker):
    return group(1, worker)[0]


def test_the_metrics_keep_the_conventions_and_have_all_that_the_alerts_name(eventful, member):
    pages = [each.admin.get("/metrics").text for each in (eventful, member)]
    for page in pages:
        promtool("check", "metrics", input=page)
    page = "".join(pages)
    assert "absent" not in page
    named = set(re.findall(r"snakeline_\w+", ALERTS.read_text()))
    assert named - set(re.findall(r"^\w+", page, re.M)) == set()


def test_every_query_of_the_grafana_dashboard_finds_data(eventful, member, tmp_path):
    target = {"targets": [each.admin_url.removeprefix("http://") for each in (eventful, member)]}
    scrape = {"job_name": "snakeline", "scrape_interval": "200ms", "static_configs": [target]}
    (tmp_path / "p.json").write_text(json.dumps({"scrape_configs": [scrape]}))
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
    flags = [f"--config.file={tmp_path}/p.json", f"--web.listen-address={address}"]
    panels = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]

    def finds_data(query):
        query = query.replace("$pool", "(a|b|default)").replace("$__rate_interval", "1m")
        try:
            answer = http.get("/api/v1/query", params={"query": query})
        except httpx.ConnectError:
            return False
        assert answer.status_code != 400, answer.text
        return answer.is_success and answer.json()["data"]["result"]

    prometheus = ["prometheus", *flags, f"--storage.tsdb.path={tmp_path}/data"]
    with subprocess.Popen(prometheus) as server, client(f"http://{address}") as http:
        try:
            for query in queries:
                print(query)  # Shown if it finds none.
                until(lambda query=query: finds_data(query), timeout=60, every=0.1)
        finally:
            server.kill()
