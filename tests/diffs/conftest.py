"""A tab of headless Chromium, which notes each error, dialog and request in `troubles`."""

import os
import shutil
from importlib.util import find_spec

import pytest


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None or find_spec("playwright") is None:
        give_up = pytest.fail if os.environ.get("RELAYWATCH_REQUIRE_ALL") == "1" else pytest.skip
        give_up("needs chromium on PATH, and playwright")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def tab(browser):
    tab = browser.new_page(viewport={"width": 1400, "height": 1000})
    tab.set_default_timeout(20_000)
    tab.troubles = []
    tab.on("pageerror", lambda error: tab.troubles.append(error.message))
    tab.on("console", lambda message: tab.troubles.append(message.text))
    tab.on("dialog", lambda dialog: (tab.troubles.append("a script ran"), dialog.dismiss()))
    tab.on("request", lambda r: r.is_navigation_request() or tab.troubles.append(r.url))
    return tab
