"""A settings file of [models] whose servers are stand-ins, and those servers' own record."""

import json
import os
import sys
from pathlib import Path

SUPPORT = Path(__file__).parent
TWO_CARDS = 'gpus = [0, 1]\ndevice_memory = "24GiB"\n'
ONE_CARD = 'gpus = [0]\ndevice_memory = "24GiB"\n'


def table(name, gibibytes, *options, is_stated=True, served=None, **keys):
    command = [sys.executable, "-S", str(SUPPORT / "model_server.py"), "{port}", served or name]
    keys = {"run": [*command, str(gibibytes), *map(str, options)]} | keys
    keys |= {"memory": f"{gibibytes}GiB"} if is_stated and "memory" not in keys else {}
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    return f"[models.{json.dumps(name)}]\n{''.join(lines)}"


class Rack:
    def __init__(self, directory):
        self.directory, self.file = directory, directory / "snakeline.toml"
        (directory / "events").touch()

    def write(self, *parts):
        self.file.write_text("".join(parts))

    def env(self, cards=0, **more):
        """With `cards`, snakeline finds a stand-in for the driver."""
        path = os.pathsep.join([str(SUPPORT / "driver"), os.environ.get("PYTHONPATH", "")])
        driver = {"PYTHONPATH": path, "CARDS": str(cards)} if cards else {}
        return {"RACK": str(self.directory)} | driver | more

    def events(self, *kinds):
        lines = (self.directory / "events").read_text().splitlines()
        return [each for each in map(json.loads, lines) if not kinds or each["event"] in kinds]

    def history(self):
        return [f"{each['event']} {each['name']}" for each in self.events()]

    @property
    def starts(self):
        return [each["name"] for each in self.events("start")]


def chat(running, model, headers=None, **more):
    body = {"model": model, "messages": [{"role": "user", "content": "Hello"}]} | more
    return running.http.post("/v1/chat/completions", json=body, headers=headers)


def answer(running, model, **more):
    response = chat(running, model, **more)
    assert response.status_code == 200, response.text
    return response.json()


def placement(running):
    return running.admin.get("/models").json()["pools"][0]


def model(running, name):
    return next(each for each in placement(running)["models"] if each["name"] == name)
