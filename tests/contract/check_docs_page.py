import json
import shutil
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

SCREENSHOT = Path(__file__).parents[2] / "build/docs.png"


def test_an_example_runs_in_a_browser_with_no_network(server):
    outside = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(120_000)
        page.route(
            lambda url: not url.startswith(f"{server.url}/"),
            lambda route: (outside.append(route.request.url), route.abort()),
        )
        page.goto(f"{server.url}/docs")
        operation = page.locator("#operations-ops-softmax")
        operation.locator(".opblock-summary-control").click()
        operation.get_by_role("button", name="Execute", exact=True).click()
        reply = json.loads(operation.locator(".live-responses-table .highlight-code pre").inner_text())
        x = json.loads(operation.locator("textarea").input_value())["x"]
        operation.screenshot(path=SCREENSHOT)
    assert not outside
    powers = np.exp(np.reshape(x["data"], x["shape"]))
    assert np.allclose(reply["outputs"]["out"]["data"], (powers / powers.sum(-1, keepdims=True)).ravel())
