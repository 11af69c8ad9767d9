import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 120_000
OFFLINE = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    assert path, "The tests need `chromium` on PATH; `make test` installs it."
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", *OFFLINE])


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1400, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()
