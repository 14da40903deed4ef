"""`workbench calibrate` and `workbench locate`, as a user runs them."""

import subprocess
import sys

import numpy as np
import xarray as xr


def test_a_scan_becomes_located_events_that_plain_xarray_reads(run_command, geant4, tmp_path):
    done = run_command(
        "calibrate", geant4 / "scan.npz", "--thickness", 15, "--material", "LYSO", "-o", "model.nc"
    )
    assert done.returncode == 0, done.stderr
    assert "energy window" in done.stdout
    done = run_command("locate", "model.nc", geant4 / "flood.npz", "-o", "found.nc")
    assert done.returncode == 0, done.stderr
    found = xr.load_dataset(tmp_path / "found.nc")
    assert np.nanmedian(abs(found["z"] - found["true_z"])) < 1.2
    assert "scan.npz" in found.attrs["inputs"]
    assert str(geant4) not in str(found.attrs)


def test_a_mistake_gives_one_message_and_no_file(run_command, geant4, tmp_path):
    done = run_command(
        "calibrate", geant4 / "flood.npz", "--thickness", 15, "--material", "LYSO", "-o", "model.nc"
    )
    assert done.returncode == 1
    assert done.stderr.count("\n") == 1
    assert "beam positions" in done.stderr
    assert not list(tmp_path.iterdir())


def test_an_input_is_never_overwritten(run_command, tmp_path):
    (tmp_path / "scan.nc").write_text("precious")
    assert "also an input" in run_command("calibrate", "scan.nc", "-o", "scan.nc").stderr
    assert (tmp_path / "scan.nc").read_text() == "precious"


def test_the_command_line_starts_without_the_numerical_libraries():
    code = "import sys, workbench.cli; print(*{'numpy', 'xarray', 'numba', 'panel'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
