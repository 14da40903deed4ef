"""Fixtures for the whole suite, and the rule that CI never skips."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"A skip is a failure in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def reference_data():
    """The folder of other people's files, which are not in the repository."""
    folder = os.environ.get("WORKBENCH_REFERENCE_DATA")
    if not folder:
        pytest.skip("WORKBENCH_REFERENCE_DATA does not name the folder of reference files")
    return Path(folder)


@pytest.fixture(scope="session")
def geant4():
    """The folder of the Geant4 camera's files."""
    return Path(__file__).parents[1] / "notebooks" / "data" / "geant4"


@pytest.fixture
def run_command(tmp_path):
    """Runs `workbench ARGS` in the test's own folder and returns the finished process."""

    def run(*args):
        command = [Path(sys.executable).with_name("workbench"), *map(str, args)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    return run


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. It ends with the module, because Playwright holds this thread's event loop."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is not on PATH; install it to run the browser tests")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    """A 1366 x 768 tab. The test fails on a console error or a request off loopback in any of its tabs."""
    faults = []

    def requested(url):
        address = urlsplit(url)
        if address.netloc and address.hostname not in ("localhost", "127.0.0.1", "::1"):
            faults.append(f"request off loopback: {url}")

    def logged(message):
        if message.type == "error":
            faults.append(f"console error: {message.text} ({message.location['url']})")

    context = browser.new_context(viewport={"width": 1366, "height": 768})
    context.on("request", lambda request: requested(request.url))
    context.on("page", lambda tab: tab.on("websocket", lambda socket: requested(socket.url)))
    context.on("console", logged)
    context.on("weberror", lambda error: faults.append(f"page error: {error.error}"))
    yield context.new_page()
    seen = list(faults)  # closing a tab breaks its sockets, which is no fault of the page
    context.close()
    assert not seen, "\n".join(seen)
