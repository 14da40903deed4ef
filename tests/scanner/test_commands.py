"""The commands for long runs and many modules."""

import csv

import numpy as np
import pytest
from typer.testing import CliRunner

import workbench as wb
from workbench.cli.common import app
from workbench.workflows import sources


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        done = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    return run


def test_a_scanner_from_floods_to_a_corrected_table(command, ring, maps, assert_same, tmp_path):
    (ring / "m2.npy").rename("m2.npy")
    (ring / "m2.npy").write_text("lost")
    assert "failed  m2: m2.npy" in command("crystals ring --rows 6 --cols 6 -o ring.nc")
    assert command("scanner summary ring.nc").splitlines()[1].split()[:2] == ["m2", "failed"]
    command("crystals m2.npy --rows 6 --cols 6 -o m2.nc")
    assert "4 good" in command("scanner put ring.nc m2 m2.nc -o ring.nc")
    assert "are the same: 4" in command("crystals ring --rows 6 --cols 6 -o ring.nc")
    command("scanner take ring.nc m2 -o taken.nc")
    assert_same(wb.load("taken.nc"), wb.scanner.select_module(maps, "m2"))
    wb.save(maps, "old.nc")
    command("scanner summary ring.nc --earlier old.nc -o table.csv")
    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    assert [(row["module"], float(row["peak_shift"])) for row in rows] == [(f"m{n}", 0) for n in range(4)]
    with pytest.raises(wb.WorkbenchError, match="also an input"):
        command("scanner take ring.nc m2 -o ring.nc")


def test_cameras_in_subfolders_or_in_files(command, scans, tmp_path, monkeypatch):
    for name, scan in scans.items():
        wb.save(scan, f"cameras/{name}/scan.nc")
    assert "Modules: 2 good" in command("calibrate cameras --method 2d -o models.nc")
    wb.save(wb.load("models.nc"), "cameras/models.nc")
    assert "are the same: 2" in command("calibrate cameras --method 2d -o cameras/models.nc")
    command("calibrate cameras/*/scan.nc --modules --method 2d -o same.nc")
    assert wb.load("same.nc")["response"].equals(wb.load("models.nc")["response"])
    monkeypatch.setattr(sources, "_STREAM_ABOVE", 0)
    told = command("locate models.nc cameras --module right -o found.nc")
    found = wb.locate("models.nc", scans["right"], module="right")
    assert np.array_equal(wb.load("found.nc")["x"], found["x"], equal_nan=True)
    assert f"Located {int((found['status'] == 0).sum()):,} of {found.sizes['event']:,} events." in told
    with pytest.raises(wb.WorkbenchError, match="also an input"):
        command("locate models.nc cameras/left --module left -o cameras/left/scan.nc")


def test_a_folder_of_beam_files_is_one_camera(command, scans, tmp_path):
    scan = scans["left"]
    (tmp_path / "scan").mkdir()
    for (x, y), beam in scan["beam_x"].to_series().groupby([scan["beam_x"].values, scan["beam_y"].values]):
        np.save(f"scan/{x:.3f}_{y:.3f}.npy", scan["signals"].values[beam.index])
    assert "from 49 beams" in command("calibrate scan --thickness 15 --material LYSO --method 2d -o model.nc")
    assert "module" not in wb.load("model.nc").dims
