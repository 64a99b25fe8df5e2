"""No child of snakeline's gets its secrets."""

import json
import os
import signal
from pathlib import Path

import psutil
from pydantic import SecretStr

import snakeline as library
from tests.support.running import STAND_IN


def test_children_inherit_no_secret_and_none_is_shown(collector, snakeline, stores, tmp_path):
    store = stores("--requirepass", "SECRET-1")
    env = {
        "SNAKELINE_STATE": f"redis://:SECRET-1@127.0.0.1:{store.port}",
        "SNAKELINE_API_KEYS": "SECRET-2",
        "TEAM_KEY": "SECRET-3",
        "TOKEN": "SECRET-4",
        "OTEL_EXPORTER_OTLP_HEADERS": "authorization=SECRET-5,key: SECRET-6",
        "NEXT_KEY": "rotated",
    }

    def write(key, own_env):
        (tmp_path / "file").write_text(f"""
            api_key = "{key}"
            admin_token = "${{TOKEN}}"
            otlp = "{collector.url}"
            [pools.a]
            run = {json.dumps([*STAND_IN, "{port}"])}
            env = {{ {own_env} }}
        """)

    def ask(key):
        return running.http.post("/?env=1", headers={"X-API-Key": key})

    write("${TEAM_KEY}", "")
    running = snakeline("up", tmp_path / "file", env=env, token="SECRET-4")
    running.until_group("joined")
    assert ask("${TEAM_KEY}").status_code == 401
    assert ask("SECRET-3").json()["env"]["NEXT_KEY"] == "rotated"
    children = psutil.Process(running.process.pid).children(recursive=True)
    assert len(children) == 2 and "SECRET" not in str([each.environ() for each in children])

    write("${UNSET}", "")
    running.process.send_signal(signal.SIGHUP)
    running.said("reload refused.*the variable UNSET is not set")
    write("${NEXT_KEY}", 'GIVEN = "${TOKEN}", KEPT = "${HOME}"')
    running.process.send_signal(signal.SIGHUP)
    running.said("reloaded on")
    found = ask("rotated").json()["env"]
    assert not env.keys() & found.keys()
    assert (found["GIVEN"], found["KEPT"]) == ("SECRET-4", "${HOME}")

    shown = [running.status(), running.admin.get("/metrics").text, running.stderr, running.stdout]
    assert "SECRET" not in str(shown)


def test_a_pools_workers_can_read_no_secret(monkeypatch):
    def look():
        directory = Path(psutil.Process().environ()["SNAKELINE_WORKER_PICKLE"]).parent
        files = [each.read_text("latin-1") for each in directory.iterdir() if each.is_file()]
        return dict(os.environ), files

    monkeypatch.setenv("TEAM_KEY", "SECRET-1")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "the=models")
    with library.Pool(look, api_key=["${TEAM_KEY}", SecretStr("SECRET-2")]) as pool:
        env, files = pool()
        with_the_second_key, _ = library.connect(pool.url, api_key="SECRET-2")()
    assert "SECRET-" not in str([env, files]) and with_the_second_key == env
    assert env["OTEL_EXPORTER_OTLP_HEADERS"] == "the=models"  # Without otlp, they are not ours.
