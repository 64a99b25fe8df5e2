"""Apart from the zoo, so that a model which only waits need not import NumPy."""

import time
from pathlib import Path


def pass_gate(name):
    """Say that the call has come, and wait until the test opens the gate."""
    if name:
        Path(f"{name}.reached").touch()
        while not Path(name).exists():
            time.sleep(0.005)
