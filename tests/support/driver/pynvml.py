"""A stand-in for NVIDIA's driver. Its cards are those of model_server.py, which books on them."""

import os
import sys
from pathlib import Path
from types import SimpleNamespace

sys.path.append(str(Path(__file__).parents[1]))
from model_server import CARD, holdings


class NVMLError(Exception):
    pass


def nvmlInit():
    pass


def nvmlDeviceGetCount():
    return int(os.environ["CARDS"])


def nvmlDeviceGetHandleByIndex(index):
    if index >= nvmlDeviceGetCount():
        raise NVMLError("Invalid Argument")
    return str(index)


def nvmlDeviceGetMemoryInfo(card):
    used = sum(each.get(card, 0) for each in holdings().values())
    return SimpleNamespace(total=CARD, used=used, free=CARD - used)


def nvmlDeviceGetComputeRunningProcesses(card):
    """In a container, the driver knows the processes by the host's numbers."""
    shift = 10**7 * ("IN_A_CONTAINER" in os.environ)
    found = [(pid, each[card]) for pid, each in holdings().items() if card in each]
    return [SimpleNamespace(pid=pid + shift, usedGpuMemory=size) for pid, size in found]
