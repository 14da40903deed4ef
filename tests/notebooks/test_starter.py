"""`workbench init`, `demo` and `lab`."""

import json
import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import psutil
import pytest

import workbench as wb
from workbench.cli import starter


def test_init_lays_down_a_catalog_that_reads(run_command, tmp_path):
    assert run_command("init", "my lab").returncode == 0
    folder = tmp_path / "my lab"
    catalog = wb.open_catalog(folder)
    assert all(file.is_relative_to(folder) for file in catalog.files("geant4-flood"))
    assert wb.read_events("geant4-flood", catalog=catalog).sizes["event"] == 6000
    assert len(list(folder.glob("notebooks/*.ipynb"))) == 10
    assert (folder / "apps/camera.py").is_file()


def test_init_leaves_the_users_files_alone(tmp_path, capsys):
    (tmp_path / "apps").mkdir()
    (tmp_path / "data_catalog.yaml").write_text("mine")
    (tmp_path / "apps/camera.py").symlink_to("moved.py")
    starter.init(tmp_path)
    assert (tmp_path / "data_catalog.yaml").read_text() == "mine"
    assert (tmp_path / "apps/camera.py").readlink() == Path("moved.py")
    assert "Left as they were: data_catalog.yaml, apps/camera.py\n" in capsys.readouterr().out


def test_copies_of_read_only_files_are_writable(tmp_path, monkeypatch):
    original = tmp_path / "data_catalog.yaml"
    original.touch(0o444)
    monkeypatch.setattr(starter, "starter_folder", lambda: tmp_path)
    starter.init(tmp_path / "copy")
    assert (tmp_path / "copy/data_catalog.yaml").stat().st_mode & stat.S_IWUSR


@pytest.mark.parametrize("command", ["init", "demo", "lab"])
def test_file_in_place_of_the_folder_is_refused(command, run_command, tmp_path):
    (tmp_path / "taken").write_text("mine")
    failed = run_command(command, "taken")
    assert failed.returncode == 1
    assert failed.stderr.startswith("Error: Cannot make the folder") and "it is a file" in failed.stderr


def test_demo_writes_both_reports_beside_a_users_own_catalog(run_command, tmp_path):
    (tmp_path / "data_catalog.yaml").write_text("datasets: {}")
    done = run_command("demo")
    assert (done.returncode, done.stderr) == (0, "")
    for name, heading in (("camera", "Beam FWHM, middle"), ("module", "Crystal map")):
        report = tmp_path / "demo" / f"demo-{name}.html"
        assert report.as_uri() in done.stdout and heading in report.read_text()
    assert "workbench lab" in done.stdout and "workbench serve" in done.stdout


@pytest.fixture
def lab(tmp_path):
    """`workbench lab` in an empty folder: the process, and the address and token that it records."""
    private = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = os.environ | dict.fromkeys(private, str(tmp_path / "jupyter"))
    environment.pop("WORKBENCH_CATALOG", None)
    command = [
        Path(sys.executable).with_name("workbench"),
        "lab",
        tmp_path / "lab",
        "--no-browser",
        "--port",
        "0",
    ]
    with subprocess.Popen(command, env=environment) as server:
        try:
            while not list((tmp_path / "jupyter").glob("jpserver-*-open.html")):
                assert server.poll() is None
                time.sleep(0.2)
            yield server, json.loads((tmp_path / f"jupyter/jpserver-{server.pid}.json").read_text())
        finally:
            server.terminate()


def test_plot_shows_in_jupyterlab_with_no_internet(lab, page, tmp_path):
    server, settings = lab
    listening = [
        each.laddr.ip for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]
    assert page.request.get(f"{settings['url']}api/contents").status == 403

    # The name is only in the folder's own catalog, one level above the notebook.
    (tmp_path / "lab/data_catalog.yaml").write_text("datasets: {mine: {simulate: {run: module_flood}}}")
    tour = tmp_path / "lab/notebooks/01-quick-tour.ipynb"
    book = nbformat.read(tour, 4)
    book.cells[2:] = [nbformat.v4.new_code_cell('plots.flood(wb.read_flood("mine"))')]
    nbformat.write(book, tour)

    page.set_default_timeout(180_000)
    page.goto(f"{settings['url']}?token={settings['token']}")
    page.get_by_text("Python 3 (ipykernel) | Idle").wait_for()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.get_by_text("Run All Cells", exact=True).click()
    plot = page.locator(".bk-Figure")
    plot.scroll_into_view_if_needed()
    plot.hover(position={"x": 170, "y": 150})
    page.locator(".bk-tooltip-content", has_text="events per pixel").wait_for()
    assert page.locator("mjx-container").count() > 0
