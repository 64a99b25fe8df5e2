"""Taking up changed files and code, where a Python class loads models by name."""

import signal
import sys

import pytest

from snakeline.workers.launch import free_port
from tests.support.file_gate import FileGate
from tests.support.running import until

APP = """
import asyncio
from pathlib import Path

import snakeline

class Files:
    def list_models(self):
        return [each.stem for each in Path().glob("*.model")]

    def load_model(self, name):
        return {"value": int(Path(f"{name}.model").read_text()), "name": name}

    def unload_model(self, model):
        Path(f"unloaded-{model['name']}-{model.pop('value')}").touch()

    async def __call__(self, gate: str = "") -> int:
        snakeline.context.model
        Path(f"{gate}.reached").touch()
        while gate and not Path(gate).exists():
            await asyncio.sleep(0.005)
        return snakeline.context.model["value"]
"""


@pytest.fixture
def home(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    for name in "abc":
        (tmp_path / f"{name}.model").write_text("1")
    return tmp_path


def call(running, name, **arguments):
    return running.http.post("/predict", json={"model": name, **arguments})


def loaded(running):
    models = running.admin.get("/models").json()["pools"][0]["models"]
    return {m["name"]: c["worker"] for m in models for c in m["copies"] if c["state"] == "ready"}


def test_the_model_may_be_named_among_the_arguments(snakeline, home):
    running = snakeline("serve", "app:Files", "--models-per-worker", 1, cwd=home)
    assert call(running, "a").json() == 1
    assert running.http.post("/predict", files={"model": (None, "b")}).json() == 1
    assert running.http.post("/predict?model=c").json() == 1
    assert running.http.post("/predict?model=c", json={"gate": ""}).json() == 1
    assert running.http.get("/v1/models/a").json()["id"] == "a"
    assert call(running, "a", other=1).status_code == 422
    assert [each["id"] for each in running.http.get("/v1/models").json()["data"]] == list("abc")


def test_reload_keeps_the_old_copy_until_the_new_has_loaded_and_its_calls_have_ended(
    snakeline, home, background
):
    running = snakeline("serve", "app:Files", "--models-per-worker", 1, cwd=home)
    gate = FileGate(home / "gate")
    long = background(call, running, "a", gate=gate.name)
    gate.reached()
    (home / "a.model").write_text("corrupt")
    failed = running.command("models", "reload", "a")
    assert (
        failed.returncode and "keeps its old copy" in failed.stderr and "corrupt" in failed.stderr
    )
    assert call(running, "a").json() == 1
    (home / "a.model").write_text("2")
    reloading = background(running.command, "models", "reload", "a")
    until(lambda: call(running, "a").json() == 2)
    assert not (home / "unloaded-a-1").exists()
    gate.open()
    assert (long.result().json(), reloading.result().returncode) == (1, 0)
    until((home / "unloaded-a-1").exists)


def test_reload_makes_room_for_both_copies_or_says_that_there_is_none(snakeline, home):
    sizes = ("--model-size", "a=4GiB,b=4GiB,c=6GiB")
    running = snakeline("serve", "app:Files", "--model-memory", "10GiB", *sizes, cwd=home)
    assert [call(running, name).json() for name in "ab"] == [1, 1]
    assert running.command("models", "reload", "a").returncode == 0
    assert list(loaded(running)) == ["a"] and call(running, "c").json() == 1
    assert "no room for a new copy" in running.command("models", "reload", "c").stderr
    assert list(loaded(running)) == ["a", "c"]


def test_a_model_that_has_left_the_repository_stops_being_served(snakeline, home):
    running = snakeline("serve", "app:Files", "--models-per-worker", 2, "--pin", "a", cwd=home)
    assert call(running, "a").json() == 1
    (home / "a.model").unlink()
    assert "there is no model 'a'" in running.command("models", "reload", "a").stderr
    assert call(running, "a").status_code == 404
    until((home / "unloaded-a-1").exists)


def test_the_known_names_follow_the_repository_unasked(snakeline, home):
    quick = "from snakeline.models import loader; loader.SURVEY_INTERVAL = 0\n"
    program = (sys.executable, "-c", quick + "from snakeline.cli import main; main()")
    flags = ("--models-per-worker", 1, "--health-interval", "20ms")
    running = snakeline("serve", "app:Files", *flags, cwd=home, program=program)
    (home / "a.model").rename(home / "d.model")
    until(lambda: [m["id"] for m in running.http.get("/v1/models").json()["data"]] == list("bcd"))


def test_new_code_loads_again_what_was_loaded_and_is_still_there(snakeline, home):
    file, text = home / "snakeline.toml", '[pools.p]\nserve = "app:Files"\nmodels_per_worker = 3\n'
    file.write_text(text)
    running = snakeline("up", file)
    assert [call(running, name).json() for name in "ab"] == [1, 1]
    (home / "b.model").unlink()
    file.write_text(text + 'env = { VERSION = "2" }')
    running.process.send_signal(signal.SIGHUP)
    until(lambda: loaded(running) == {"a": "p-0-r2"})
    assert call(running, "b").status_code == 404


def test_two_that_run_the_same_command_at_once_keep_their_own_aliases(snakeline, home):
    def start(name, *more):
        flags = ("--models-per-worker", 3, "--alias", f"prod={name}", *more)
        return snakeline("serve", "app:Files", *flags, cwd=home)

    (home / "b.model").write_text("2")
    first = start("a")
    assert first.command("models", "alias", "prod", "b").returncode == 0
    assert call(start("c", "--listen", free_port()), "prod").json() == 1
    first.process.terminate()
    first.wait()
    assert call(start("a"), "prod").json() == 2


@pytest.mark.parametrize("is_in_a_group", [False, True])
def test_an_alias_outlasts_a_restart_unless_its_flag_has_changed(
    snakeline, home, stores, is_in_a_group
):
    state = ("--state", stores().url) if is_in_a_group else ()
    for number, name in enumerate("abc"):
        (home / f"{name}.model").write_text(str(number))
    for flag, expected in (("a", 1), ("a", 1), ("c", 2), ("c", 2)):
        flags = ("--models-per-worker", 3, "--alias", f"prod={flag}", *state)
        running = snakeline("serve", "app:Files", *flags, cwd=home)
        if not (home / "moved").exists():
            assert running.command("models", "alias", "prod", "b").returncode == 0
            (home / "moved").touch()
        assert call(running, "prod").json() == expected
        running.process.terminate()
        running.wait()
