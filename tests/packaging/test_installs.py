"""What users install runs outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.running import STAND_IN, Running

pytestmark = pytest.mark.timeout(600)

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_serves(source, tmp_path):
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        requirement = f"git+{ROOT.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    programs = tmp_path / "env" / "bin"
    pins = ("--constraint", ROOT / "constraints.txt")
    subprocess.run([programs / "pip", "install", "--quiet", *pins, requirement], check=True)

    running = Running("run", *STAND_IN, "{port}", cwd=tmp_path, program=[programs / "snakeline"])
    try:
        running.connect()
        assert running.http.post("/work").headers["Snakeline-Worker"] == "worker-0"
        status = [programs / "snakeline", "status", "--admin-url", running.admin_url]
        assert "worker-0" in subprocess.check_output(status, cwd=tmp_path, text=True)
    finally:
        running.close()
