"""The build refuses a list of hot modules that has fallen behind the source."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("wish", ["", "plain", "tuned"])
def test_a_hot_module_pattern_that_matches_nothing_is_named(wish, tmp_path):
    for name in ("hatch_build.py", "LICENSE", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "src").symlink_to(ROOT / "src")
    stale = 'hot-modules = ["core/moved", "wire/__init*",'  # No __init__ is ever compiled.
    project = (ROOT / "pyproject.toml").read_text().replace("hot-modules = [", stale)
    (tmp_path / "pyproject.toml").write_text(project)

    build = [ROOT / ".venv/bin/uv", "build", "--wheel", "--python", sys.executable, tmp_path]
    env = os.environ | {"BUILD_SNAKELINE": wish}
    ended = subprocess.run(build, cwd=ROOT, env=env, capture_output=True, text=True)
    assert ended.returncode != 0
    assert "no module matches these hot-modules: core/moved, wire/__init*\n" in ended.stderr
