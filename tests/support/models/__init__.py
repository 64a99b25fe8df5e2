import os
from pathlib import Path

from tests.support.running import until

ROOT = Path(__file__).parents[3]
ZOO = "tests.support.models.zoo"
ENV = {"PYTHONPATH": os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))}


class FileGate:
    """Holds a model's call until it is opened. `name` is what the call is given."""

    def __init__(self, path):
        self.name = str(path)

    def reached(self):
        until(Path(f"{self.name}.reached").exists)

    def open(self):
        Path(self.name).touch()
