"""A small data folder, and what drives its pages with and without a browser."""

import html
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench import simulate

CATALOG = """
datasets:
  scan:
    description: "<img src=x onerror=alert(1)> ![a](http://localhost:1/a.png) $$x$$"
    type: monolithic
    role: scan
    files: scan.nc
  slanted:
    type: monolithic
    role: slanted
    files: slanted.nc
  block:
    role: flood
    simulate: {run: module_events, model: {rows: 6, cols: 8}, settings: {events: 60000}}
  ring:
    type: pixellated
    rows: 6
    cols: 6
    modules: ring
"""


@pytest.fixture(scope="session")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    camera = simulate.Camera(width_x=24, width_y=24, rows=4, cols=4, thickness=10)
    wb.save(simulate.scan(camera, beams=(6, 6), events=500, seed=1), folder / "scan.nc")
    wb.save(simulate.slanted(camera, angle=45, events=6000, seed=2), folder / "slanted.nc")
    (folder / "ring").mkdir()
    for n in range(3):
        flood = simulate.module_flood(simulate.Module(rows=6, cols=6, pixels=128, layout=n))
        np.save(folder / "ring" / f"m{n}.npy", flood["counts"].values)
    (folder / "ring" / "m3.npy").write_bytes(b"not an array")
    (folder / "data_catalog.yaml").write_text(CATALOG)
    return folder


@pytest.fixture
def data(originals, tmp_path):
    """A data folder of the test's own."""
    return Path(shutil.copytree(originals, tmp_path / "data"))


@pytest.fixture(scope="module")
def start_server():
    """Starts a command that serves, and gives the first URL that it prints."""

    def start(program, *args, **options):
        command = [Path(sys.executable).with_name(program), *map(str, args), "--port", "0"]
        server = stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
        )
        stack.callback(server.kill)
        return next(found[0] for line in server.stdout if (found := re.search(r"http://\S+/", line)))

    with ExitStack() as stack:
        yield start


class Hand:
    """Works a page's widgets by their labels, with no browser. Without an event loop, work ends at once."""

    def __init__(self, page):
        self.page = page

    def widget(self, label):
        import panel as pn

        return next(w for w in self.page.__panel__().select(pn.widgets.Widget) if w.label == label)

    def set(self, label, value):
        self.widget(label).value = value

    def press(self, label):
        self.widget(label).clicks += 1
        return self.message

    @property
    def message(self):
        return html.unescape(re.sub("<[^>]*>", "", self.page.work.message.object)).strip()


@pytest.fixture
def hand():
    return Hand


@pytest.fixture
def repeat(monkeypatch):
    """Runs a page's script in its data folder, and gives its variables."""

    def run(script, folder):
        monkeypatch.chdir(folder)
        exec(script, variables := {})
        return variables

    return run
