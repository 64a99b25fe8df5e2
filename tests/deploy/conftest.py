import json
import sys

import pytest

from tests.support.rack import SUPPORT
from tests.support.running import until

SERVER = [sys.executable, "-S", str(SUPPORT / "versioned.py"), "{port}"]


class Site:
    """A settings file whose pool runs from the link `current`."""

    def __init__(self, directory):
        self.directory, self.file = directory, directory / "snakeline.toml"

    def release(self, name, **version):
        (self.directory / name).mkdir()
        (self.directory / "next").symlink_to(name)
        (self.directory / "next").replace(self.directory / "current")
        self.overwrite(name, **version)

    def overwrite(self, name, **version):
        (self.directory / "current/version.json").write_text(json.dumps({"name": name} | version))

    def write(self, workers=3, seats=None, slots=1, more=""):
        room = f'env = {{ SEATS = {seats}, ROOM = "{self.directory}" }}' if seats else ""
        self.file.write_text(
            f'[pools.a]\nrun = {json.dumps(SERVER)}\ndirectory = "current"\nroute = "/"\n'
            f"workers = {workers}\nslots = {slots}\n{room}\n{more}"
        )


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.release("v1")
    return site


@pytest.fixture
def up(snakeline, site):
    def start(**options):
        site.write(**options)
        running = snakeline("up", site.file)
        running.states = lambda: {name: each["state"] for name, each in running.workers().items()}
        running.until_ready = lambda *names: until(
            lambda: running.states() == dict.fromkeys(names, "ready")
        )
        running.versions = lambda: {running.http.post("/work").json()["name"] for _ in range(8)}
        return running

    return start
