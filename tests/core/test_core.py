"""Files written whole, threads, progress, flags and provenance."""

import hashlib
import os
from enum import IntEnum

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.core.files import atomic_write
from workbench.core.labels import flags
from workbench.core.parallel import map_threads, progress_to, slices, thread_count
from workbench.core.provenance import file_record, stamp


def test_a_failed_write_keeps_the_earlier_file(tmp_path):
    target = tmp_path / "model.nc"
    target.write_text("earlier")
    with pytest.raises(KeyboardInterrupt), atomic_write(target) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.iterdir()] == ["model.nc"]
    assert target.read_text() == "earlier"


def test_what_a_killed_writer_left_is_removed(tmp_path):
    dead, alive = (tmp_path / f".a[1].nc.{pid}.0123abcd.part" for pid in (2**22 + 1, os.getpid()))
    dead.touch(), alive.touch()
    with atomic_write(tmp_path / "a[1].nc") as temporary:
        temporary.touch()
    assert {path.name for path in tmp_path.iterdir()} == {alive.name, "a[1].nc"}


def test_an_impossible_target_is_named(tmp_path):
    (tmp_path / "file").touch()
    for target in (tmp_path, tmp_path / "file" / "model.nc"):
        with pytest.raises(wb.WorkbenchError, match="Cannot write"), atomic_write(target):
            pass


@given(st.integers(0, 200), st.integers(1, 50))
def test_slices_cover_every_item_once(length, size):
    parts = [range(length)[part] for part in slices(length, size)]
    assert [item for part in parts for item in part] == list(range(length))
    assert all(0 < len(part) <= size for part in parts)


def test_threads_keep_the_order_and_do_not_nest():
    with wb.threads(3):
        assert map_threads(lambda n: (n, thread_count()), range(20)) == [(n, 1) for n in range(20)]
        assert thread_count() == 3


def test_a_listener_sees_progress_and_can_cancel():
    seen, done = [], []

    def listen(*step):
        seen.append(step)
        if len(seen) == 2:
            raise InterruptedError

    with wb.threads(1), progress_to(listen), pytest.raises(InterruptedError):
        map_threads(done.append, range(100), "Counting")
    assert seen == [("Counting", 1, 100), ("Counting", 2, 100)]
    assert done == [0, 1]


def test_flags_carry_their_meanings():
    meanings = IntEnum("Status", {"DEAD": 4, "GOOD": 0})
    status = xr.DataArray(flags("i", [0, 4, 0], meanings, "status"))
    assert wb.flag_names(status).values.tolist() == ["good", "dead", "good"]


def test_another_programs_attributes_are_not_read_as_provenance():
    foreign = xr.Dataset(attrs={"parameters": "fast", "inputs": 3})
    assert wb.provenance_of(stamp(foreign, "events", parents=[foreign]))["inputs"] == []


def test_provenance_is_inherited_and_holds_no_folder(tmp_path):
    (source := tmp_path / "scan.bin").write_bytes(b"signals")
    parent = stamp(xr.Dataset(), "events", inputs=[file_record(source)], simulated=True)
    child = stamp(
        xr.Dataset(), "flood", parents=[parent, parent], parameters={"map": source, "n": np.int8(3)}
    )
    record = wb.provenance_of(child)
    assert record["inputs"] == [{"name": "scan.bin", "sha256": hashlib.sha256(b"signals").hexdigest()}]
    assert record["simulated"]
    assert record["parameters"] == {"map": "scan.bin", "n": 3}
