"""Every worker of these models imports this, so it imports next to nothing itself."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[3]
ZOO = "tests.support.models.zoo"
ENV = {"PYTHONPATH": os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))}
