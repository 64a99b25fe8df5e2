"""The reference pages list what the code has, and the guides' code runs."""

import re
import subprocess
import sys
from pathlib import Path

from snakeline import __all__ as public_names
from snakeline.inference.routes import USUAL_BYPASS
from snakeline.settings import load
from snakeline.settings.schema import FLAGS, PoolSettings

ROOT = Path(__file__).parents[1]


def page(name):
    return (ROOT / "docs" / name).read_text()


def test_every_setting_is_listed_with_its_default():
    text = page("settings.md")
    listed = dict(re.findall(r"`(--[\w-]+)[^`]*` \| `?([^|`]*)`? \|", text))
    assert listed == {flag.name: flag.default or "" for flag in FLAGS.values()}
    assert all(f"| `{key}` |" in text for key in PoolSettings.model_fields.keys() - FLAGS.keys())


def test_the_bypass_routes_are_listed():
    assert [route for route in USUAL_BYPASS if f"`{route}`" not in page("requests.md")] == []


def test_every_metric_is_listed(group, worker):
    served = re.findall(r"# TYPE (snakeline_\w+)", group(1, worker)[0].admin.get("/metrics").text)
    assert set(served) == set(re.findall(r"\| `(snakeline_\w+)`", page("operating.md")))


def test_the_example_file_is_valid(tmp_path):
    (tmp_path / "vision").mkdir()
    (tmp_path / "f.toml").write_text(re.search(r"```toml\n(.*?)```", page("running.md"), re.S)[1])
    assert list(load.from_file(tmp_path / "f.toml", {}, {}).pools) == ["embed", "chat", "vision"]


def test_every_public_name_has_its_heading():
    assert set(re.findall(r"### `(\w+)`", page("python-api.md"))) == set(public_names)


def test_the_python_guide_runs(snakeline, tmp_path):
    for name, code in re.findall(r"```python\n# (\w+\.py)\n(.*?)```", page("python.md"), re.S):
        (tmp_path / name).write_text(code)

    served = snakeline("serve", "app:Model", cwd=tmp_path)
    assert served.http.post("/predict", json={"text": "one queue"}).json() == [1, 2]
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["[1, 2]", "['h', 'i']", "2", "1"]
    uvicorn = (sys.executable, "-m", "uvicorn", "web:app", "--port", "{port}")
    web = snakeline("run", "--", *uvicorn, cwd=tmp_path)
    assert web.http.get("/numbers", params={"text": "queue"}).json() == [2]


def test_the_guide_to_many_models_runs(tmp_path):
    blocks = dict(re.findall(r"```(python|toml)\n(.*?)```", page("models.md"), re.S))
    (tmp_path / "f.toml").write_text(blocks["toml"])
    pool = load.from_file(tmp_path / "f.toml", {}, {}).pools["default"]
    assert pool.model_size["bert-*"] == 2 * 2**30
    (tmp_path / "translators.py").write_text(blocks["python"])
    assert subprocess.check_output([sys.executable, "translators.py"], cwd=tmp_path) == b"un\n"


def test_links_lead_somewhere():
    for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", path.read_text()):
            assert (path.parent / target).exists(), f"{path.name} links to {target}"
