from pathlib import Path

from tests.support.running import until


class FileGate:
    """Holds a model's call until it is opened. `name` is what the call is given."""

    def __init__(self, path):
        self.name = str(path)

    def reached(self):
        until(Path(f"{self.name}.reached").exists)

    def open(self):
        Path(self.name).touch()
