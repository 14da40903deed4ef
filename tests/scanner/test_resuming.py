"""A run that is repeated, interrupted, killed or out of disk space."""

import os
import resource
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest

import workbench as wb
from workbench import pixellated, scanner
from workbench.core.parallel import progress_to


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out" / "ring.nc"


@pytest.fixture
def redone(monkeypatch):
    """The files of the modules that have been read since it was last called."""
    names, read = [], wb.io.Source.read
    monkeypatch.setattr(wb.io.Source, "read", lambda self, *a: names.append(self.name) or read(self, *a))

    def taken():
        found = sorted(names)
        names.clear()
        return found

    return taken


def listed(folder):
    return sorted(path.name for path in folder.iterdir())


def test_only_what_changed_is_redone(ring, output, redone, flood_of, maps, assert_same):
    scanner.map_modules(ring, 6, 6, output=output)
    assert len(redone()) == 4
    ring = ring.rename(ring.with_name("moved"))
    (ring / "m0.npy").touch()
    assert_same(scanner.map_modules(ring, 6, 6, output=output), maps)
    assert redone() == []
    before = (ring / "m2.npy").stat()
    np.save(ring / "m2.npy", flood_of(2, seed=9))
    os.utime(ring / "m2.npy", ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and date
    np.save(ring / "m4.npy", flood_of(4))
    scanner.map_modules(ring, 6, 6, output=output)
    assert redone() == ["m2", "m4"]
    assert_same(wb.load(output), scanner.map_modules(ring, 6, 6))
    assert listed(output.parent) == ["ring.nc"]


def test_parameters_options_and_the_start_count(ring, output, redone, maps):
    scanner.map_modules(ring, 6, 6, output=output)
    for source, settings in [
        (ring, {"energy": 662}),
        (wb.io.list_modules(ring, thickness=10), {"energy": 662}),
        (ring, {"start": maps}),
    ]:
        assert len(redone()) == 4
        scanner.map_modules(source, 6, 6, output=output, **settings)
    assert len(redone()) == 4
    edited = pixellated.edit_crystals(scanner.select_module(maps, "m3"), {(0, 0): (20, 20)})
    scanner.map_modules(ring, 6, 6, output=output, start=scanner.replace_module(maps, "m3", edited))
    assert redone() == ["m3"]


def test_cameras_in_memory_resume(scans, models, output, assert_same):
    wb.save(models, output)
    again = scanner.calibrate_modules(scans, output=output)
    assert again.attrs["modules_reused"] == 2
    assert_same(again, models)
    halved = scans | {"right": scans["right"].isel(event=slice(None, None, 200))}
    assert scanner.calibrate_modules(halved, output=output).attrs["modules_reused"] == 1


def test_an_interrupted_run_resumes(ring, output, redone, maps, assert_same):
    def interrupt(stage, done, total):
        if (stage, done) == ("Modules", 3):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), progress_to(interrupt):
        scanner.map_modules(ring, 6, 6, output=output)
    assert not output.exists()
    redone()
    next(output.with_name(".ring.nc.modules").iterdir()).write_bytes(b"damaged")
    scanner.map_modules(ring, 6, 6, output=output)
    assert len(redone()) == 2
    assert_same(wb.load(output), maps)


def test_a_correction_is_kept_and_never_lost(ring, output, maps, flood_of, assert_same):
    edited = pixellated.edit_crystals(scanner.select_module(maps, "m1"), {(0, 0): None})
    corrected = scanner.replace_module(maps, "m1", edited)
    wb.save(corrected, output)
    assert_same(scanner.map_modules(ring, 6, 6, output=output), corrected)
    np.save(ring / "m1.npy", flood_of(1, seed=9))
    origin = wb.provenance_of(scanner.map_modules(ring, 6, 6, output=output))
    (kept,) = output.parent.glob("ring.earlier-*.nc")
    assert_same(wb.load(kept), corrected)
    assert origin["edits"] == []
    assert kept.name in origin["warnings"][0]


def test_a_sound_module_is_not_lost_to_a_failure(ring, output, maps, assert_same):
    wb.save(maps, output)
    with pytest.raises(wb.WorkbenchError, match="All 4 modules failed"):
        scanner.map_modules(ring, 9, 9, output=output)
    assert listed(output.parent) == ["ring.nc"]
    assert_same(wb.load(output), maps)
    (ring / "m0.npy").write_bytes(b"")
    assert scanner.map_modules(ring, 6, 6, output=output)["verdict"].values[0] == "failed"
    assert_same(wb.load(*output.parent.glob("ring.earlier-*.nc")), maps)


def test_an_input_is_never_the_output(ring):
    before = (ring / "m1.npy").read_bytes()
    with pytest.raises(wb.WorkbenchError, match="also an input"):
        scanner.map_modules(ring, 6, 6, output=ring / "m1.npy")
    assert (ring / "m1.npy").read_bytes() == before


@contextmanager
def disk_of(size):
    """The system refuses to grow any file past `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(("size", "left"), [(50_000, 4), (250_000, 0)], ids=["for a module", "for the stack"])
def test_a_full_disk_loses_nothing(ring, output, maps, redone, assert_same, size, left):
    scanner.map_modules(ring, 6, 6, output=output, energy=662)
    before = output.read_bytes()
    with pytest.raises(wb.WorkbenchError, match=r"Cannot write .*may be full"), disk_of(size):
        scanner.map_modules(ring, 6, 6, output=output)
    assert output.read_bytes() == before
    assert not list(output.parent.rglob("*.part"))
    redone()
    assert_same(scanner.map_modules(ring, 6, 6, output=output), maps)
    assert len(redone()) == left


def test_a_full_disk_while_streaming_loses_nothing(maps, events_of, output):
    events = events_of(0)
    found = wb.locate(wb.map_crystals(events), events.chunk(event=5000))
    wb.save(found.head(event=10), output)
    with pytest.raises(wb.WorkbenchError, match="may be full"), disk_of(300_000):
        wb.save(found, output)
    assert listed(output.parent) == ["ring.nc"]
    assert wb.load(output).sizes["event"] == 10


def test_the_command_killed_at_random_moments_resumes(ring, output, flood_of, assert_same):
    wb.save(earlier := scanner.map_modules(ring, 6, 6, energy=662), output)
    for number in range(4, 24):
        np.save(ring / f"m{number}.npy", flood_of(number))
    unbroken, kept = scanner.map_modules(ring, 6, 6), output.with_name(".ring.nc.modules")
    command = [sys.executable, "-c", "from workbench.cli import main; main()", "crystals", ring]
    random = np.random.default_rng(0)

    def begun(pattern, folder, count):
        return lambda: len(list(folder.glob(pattern))) >= count

    # Twice among the modules, and then as the stack is written.
    for ready, delay in [
        (begun("*.nc", kept, 2), random.uniform(0, 0.03)),
        (begun("*.nc", kept, 12), random.uniform(0, 0.03)),
        (begun("*.part", output.parent, 1), 0),
    ]:
        with subprocess.Popen([*command, "--rows", "6", "--cols", "6", "-o", output]) as process:
            while process.poll() is None and not ready():
                time.sleep(0.002)
            time.sleep(delay)
            process.kill()
        saved = wb.load(output)
        assert_same(saved, earlier if saved.sizes["module"] == 4 else unbroken)
    resumed = scanner.map_modules(ring, 6, 6, output=output)
    assert resumed.attrs["modules_reused"] == 24
    assert_same(wb.load(output), unbroken)
    assert listed(output.parent) == ["ring.nc"]
