"""Fixtures for the whole suite, and the rule that CI never skips."""

import os
import subprocess
import sys
from pathlib import Path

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
