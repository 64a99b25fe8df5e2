"""The source of the commits that wrote earlier job formats, taken from the repository's history."""

import subprocess
from pathlib import Path

FORMAT_1, FORMAT_2, FORMAT_3 = "0cc0191", "81bbaa8", "44e889a"


def unpack(directory, commit=FORMAT_1):
    """Return the variables under which the command runs that release."""
    archive = directory / "source.tar"
    command = ["git", "archive", "--output", archive, commit, "src"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    subprocess.run(["tar", "-xf", archive], cwd=directory, check=True)
    return {"PYTHONPATH": str(directory / "src"), "SNAKELINE_HTTP2_ENGINE": "h2"}
