import shutil
from pathlib import Path

import pytest

SERVICES = Path(__file__).with_name("services")


@pytest.fixture
def services(tmp_path):
    """A directory of BentoML service files, in which they may leave notes."""
    return shutil.copytree(SERVICES, tmp_path / "services")
