import shutil
from pathlib import Path

import pytest

SERVICES = Path(__file__).with_name("services")


@pytest.fixture
def services(tmp_path):
    """A directory of service files, in which they may leave notes."""
    return shutil.copytree(SERVICES, tmp_path / "services")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or "chromium")
