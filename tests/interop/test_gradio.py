"""Real Gradio in Chromium."""

import json
import re
from pathlib import Path

from playwright.sync_api import expect

PYTHON = Path(__file__).parents[2] / ".venv-gradio/bin/python"


def test_each_browser_keeps_its_state_on_a_worker_of_its_own(browser, snakeline, services):
    command = ["env", "GRADIO_SERVER_PORT={port}", str(PYTHON), "counter.py"]
    (services / "snakeline.toml").write_text(
        f'[pools.app]\nrun = {json.dumps(command)}\nworkers = 3\nsticky = "cookie"\n'
        'route = "/app"\nstrip_route = true\n'
        'env = { GRADIO_ANALYTICS_ENABLED = "False", GRADIO_ROOT_PATH = "/app" }\n'
    )
    running = snakeline("up", services / "snakeline.toml", ready=False)
    pages = [browser.new_context(reduced_motion="reduce").new_page() for _ in range(3)]
    running.said("snakeline: ready on")
    for page in pages:
        page.goto(f"{running.url}/app/", wait_until="commit")
    homes = [set() for _ in pages]
    for count in (1, 2, 3):
        for page in pages:
            page.get_by_role("button", name="Add").dispatch_event("click", timeout=60_000)
        for page, home in zip(pages, homes, strict=True):
            shown = page.get_by_text(re.compile(f"count {count} on"))
            expect(shown).to_be_visible(timeout=60_000)
            home.add(shown.inner_text().split()[-1])
    assert sorted(homes, key=min) == [{"worker-0"}, {"worker-1"}, {"worker-2"}]
    assert [each["sessions"] for each in running.workers().values()] == [1, 1, 1]
    for page in pages:
        page.context.close()
