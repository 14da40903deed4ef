"""Events that are never all in memory."""

import tracemalloc

import dask.array
import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import xarray as xr

import workbench as wb
from workbench.core import cluster
from workbench.events.beams import draw_events


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(cluster, "_BATCH_BYTES", 1)


def streamed(calibration, events, path, method=None):
    found = wb.locate(calibration, events, method)
    assert found["status"].chunks
    wb.save(found, path)
    return wb.load(path)


@pytest.mark.parametrize("method", ["continuous", "centroid"])
def test_a_camera_streams_what_it_gives_in_memory(model, scans, tmp_path, small_batches, assert_same, method):
    events = scans["left"].head(event=3000).assign_coords(event=np.arange(3000) * 2)
    events["signals"] = events["signals"].astype(np.float32).where(events["event"] != 10)
    lazy = events.transpose("detector", "event").chunk(event=(1, 999, 0, *[250] * 8), detector=40)
    found, whole = streamed(model, lazy, tmp_path / "found.nc", method), wb.locate(model, events, method)
    xr.testing.assert_allclose(found, whole, rtol=1e-3, atol=1e-3)  # BLAS rounds by the size of a chunk
    assert_same(found.copy(data={name: whole[name].values for name in whole}), whole)
    assert found["status"][5] != 0


@pytest.mark.parametrize("readout", ["position", "corners", "both_ends"])
def test_a_module_streams_what_it_gives_in_memory(events_of, tmp_path, small_batches, assert_same, readout):
    events = events_of(0, readout=readout)
    crystals = wb.map_crystals(events)
    assert_same(wb.map_crystals(events.chunk(event=7000)), crystals)
    found = streamed(crystals, events.chunk(event=6000), tmp_path / "found.nc")
    assert_same(found, wb.locate(crystals, events))
    assert ("z" in found) == (readout == "both_ends")


def test_netcdf_streams_into_netcdf(model, scans, tmp_path, assert_same):
    wb.save(scans["left"].head(event=2000), tmp_path / "events.nc")
    lazy = wb.read_events(tmp_path / "events.nc", lazy=True)
    assert_same(streamed(model, lazy, tmp_path / "found.nc"), wb.locate(model, lazy.compute()))


def test_mistakes_show_before_the_long_run(model, scans):
    with pytest.raises(wb.WorkbenchError, match="64 channels and the events have 60"):
        wb.locate(model, scans["left"].head(detector=60).chunk(event=1000))


def test_a_file_that_shrinks_leaves_no_output(model, scans, tmp_path):
    np.save(tmp_path / "run.npy", scans["left"]["signals"].values[:5000])
    found = wb.locate(model, wb.read_events(tmp_path / "run.npy", lazy=True))
    with (tmp_path / "run.npy").open("r+b") as file:
        file.truncate(100_000)
    with pytest.raises(wb.WorkbenchError, match=r"run\.npy"):
        wb.save(found, tmp_path / "found.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["run.npy"]


def repeated(events, times):
    """A lazy run of `times` copies of some events, each made anew as if it were read."""

    def copies(values):
        chunks = ((len(values),) * times,)
        return dask.array.map_blocks(values.copy, chunks=chunks, meta=values[:0], name=f"copy-{id(values)}")

    return xr.Dataset({n: ("event", copies(events[n].values)) for n in ("flood_x", "flood_y", "amplitude")})


def peak_memory(work):
    tracemalloc.start()
    try:
        with wb.threads(2):
            work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_is_far_below_the_run(events_of, tmp_path, small_batches):
    events = events_of(0)
    crystals, run = (
        wb.map_crystals(events),
        repeated(xr.concat([events[["flood_x", "flood_y", "amplitude"]]] * 4, "event"), 60),
    )
    assert peak_memory(lambda: wb.save(wb.locate(crystals, run), tmp_path / "found.nc")) < run.nbytes / 3
    last = wb.load(tmp_path / "found.nc", thin=lambda found: found.tail(event=50_000))
    assert np.array_equal(last["crystal"], wb.locate(crystals, events)["crystal"])
    assert peak_memory(lambda: wb.map_crystals(run, 6, 6)) < run.nbytes / 3


@hypothesis.settings(max_examples=10)
@hypothesis.given(
    st.lists(st.integers(0, 5), min_size=1, max_size=5), st.sampled_from(["?", "u1", ">i4", "f4"])
)
def test_lazy_variables_are_saved_like_any(tmp_path_factory, chunks, dtype):
    values = np.random.default_rng(0).integers(0, 256, (2, sum(chunks))).astype(dtype)
    data = xr.Dataset(
        {"v": (("a", "event"), values, {"units": "mm"}), "word": ("a", ["x", "yy"]), "one": 1.0},
        {"time": ("event", np.arange(sum(chunks), dtype=float)), "place": ("a", [1, 2])},
    )
    folder = tmp_path_factory.mktemp("saved")
    wb.save(data, folder / "whole.nc")
    wb.save(data.assign(data[["v"]].chunk(event=tuple(chunks))), folder / "lazy.nc")
    wb.save(data.chunk(event=tuple(chunks)), folder / "all.nc")
    whole, *others = (
        wb.load(folder / f"{name}.nc").assign_attrs(created="") for name in ("whole", "lazy", "all")
    )
    for other in others:
        xr.testing.assert_identical(whole, other)
        assert other["v"].dtype == whole["v"].dtype


@pytest.mark.parametrize("value", [None, {"a": 1}, object()])
def test_what_netcdf_cannot_hold_is_refused(tmp_path, value):
    with pytest.raises(wb.WorkbenchError, match=r"Cannot write.*note"):
        wb.save(xr.Dataset({"v": ("a", [1], {"note": value})}), tmp_path / "result.nc")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("interleaved", [False, True])
def test_calibration_draws_evenly_over_a_long_scan(interleaved):
    count, beams = 2_500_000, 25
    index = dask.array.arange(count, chunks=300_000)
    beam = index % beams if interleaved else (beams * (index / count) ** 2).astype(int)
    run = xr.Dataset(
        {"number": ("event", index), "beam_x": ("event", beam % 5), "beam_y": ("event", beam // 5)}
    )
    drawn, beam = draw_events(run, 25_000)["number"].values, beam.compute()
    for each in range(beams):
        own = np.flatnonzero(beam == each)
        place = np.searchsorted(own, drawn[beam[drawn] == each]) / len(own)
        assert np.histogram(place, 10, (0, 1))[0] == pytest.approx(100, abs=1)
