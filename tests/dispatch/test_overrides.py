"""The file of pins and aliases that were made by command."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from snakeline.dispatch.overrides import Overrides
from snakeline.settings.schema import Identity, PoolSettings

FORMAT_1 = """{"format": 1, "orders": [
    ["alias", "prod", "v2", "v1"], ["alias", "old", false, "v1"], ["pin", "v2", true, false]
]}"""
NAME = "models-2f513c086b8978a69b31fbfcadf3b575.json"


def opened_with(text):
    directory = Path(os.environ["XDG_STATE_HOME"], "snakeline")
    directory.mkdir()
    (directory / NAME).write_text(text)
    settings = PoolSettings(alias={"prod": "v1", "old": "v1"})
    with closing(
        Overrides(Identity("/etc/snakeline.toml", ":8080"), "default", settings)
    ) as opened:
        return opened.standing


def test_format_1_opens_whole():
    expected = {("alias", "prod"): "v2", ("alias", "old"): False, ("pin", "v2"): True}
    assert opened_with(FORMAT_1) == expected


@pytest.mark.parametrize(
    "text", ["", "[]", FORMAT_1[:40], '{"orders": [1, ["pin", "..", true, false]]}']
)
def test_a_damaged_file_leaves_the_settings_to_decide(text):
    assert opened_with(text) == {}
