"""What users install runs outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.running import Running

pytestmark = pytest.mark.timeout(600)

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_fresh_install_serves(source, tmp_path):
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        requirement = f"git+{ROOT.as_uri()}"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    programs = tmp_path / "env" / "bin"
    pip = (sys.executable, "-m", "pip", "--python", programs / "python")
    pins = ("--no-compile", "--constraint", ROOT / "constraints.txt")
    subprocess.run([*pip, "install", "--quiet", *pins, requirement], check=True)

    (tmp_path / "app.py").write_text("def shout(text: str): return text.upper()")
    running = Running("serve", "app:shout", cwd=tmp_path, program=[programs / "snakeline"])
    try:
        running.connect()
        assert running.http.post("/predict", data={"text": "hi"}).json() == "HI"
        assert "<script" in running.http.get("/docs").text
        status = [programs / "snakeline", "status", "--admin-url", running.admin_url]
        assert "worker-0" in subprocess.check_output(status, cwd=tmp_path, text=True)
    finally:
        running.close()

    script = "import snakeline; print(*snakeline.Pool(lambda x: x + 1).map([1], progress=True))"
    assert subprocess.check_output([programs / "python", "-c", script], cwd=tmp_path) == b"2\n"
