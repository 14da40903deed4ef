"""Every container gives back the events that were put in, and a damaged one names its fault."""

import pickle

import dask
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr

import workbench as wb
from workbench.io import joining


@pytest.mark.parametrize("lazy", [False, True])
def test_each_container_gives_back_its_events(container, signals, tmp_path, lazy, monkeypatch):
    monkeypatch.setattr(joining, "CHUNK_BYTES", 5000)
    beam_x, beam_y = np.repeat([[-3.5, 0, 3.5], [1, 2, 1]], 100, axis=1)
    path = container(tmp_path / "run", signals, beam_x=beam_x, beam_y=beam_y)
    before = path.read_bytes()
    events = pickle.loads(pickle.dumps(wb.read_events(path, lazy=lazy)))
    assert bool(events.chunks) == lazy
    np.testing.assert_array_equal(events.signals[250:20:-7, 3], signals[250:20:-7, 3])
    np.testing.assert_array_equal(events.signals[[7, 3, 299]], signals[[7, 3, 299]])
    np.testing.assert_array_equal(events.signals, signals)
    np.testing.assert_array_equal([events.beam_x, events.beam_y], [beam_x, beam_y])
    assert events.signals.dtype.isnative
    assert path.read_bytes() == before
    assert str(tmp_path) not in str(events.attrs)


def test_a_cut_file_is_refused_by_name(container, signals, tmp_path):
    path = container(tmp_path / "run", signals)
    data = path.read_bytes()[: path.stat().st_size // 2]
    if path.suffix in (".csv", ".tsv"):
        data = data[: data.rindex(b"\n")] + b"\n1"
    path.write_bytes(data)
    with pytest.raises(wb.WorkbenchError, match=path.name):
        wb.read_events(path)


@pytest.mark.parametrize(
    "stored",
    [
        lambda s: s,
        lambda s: s.T,
        lambda s: np.ascontiguousarray(s.T),
        lambda s: s.astype(">f4"),
        lambda s: s.reshape(-1, 4, 4),
        lambda s: np.moveaxis(s.reshape(-1, 4, 4), 0, -1).copy(),
    ],
)
@pytest.mark.parametrize("lazy", [False, True])
def test_bare_arrays_need_no_options(signals, stored, lazy):
    np.save("run.npy", stored(signals))
    events = wb.read_events("run.npy", lazy=lazy)
    np.testing.assert_array_equal(events.signals[100:], signals[100:])


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((64, 100), (100, 64)),
        ((30, 64), (30, 64)),
        ((64, 512), (512, 64)),
        ((5, 8, 8), (5, 64)),
        ((1, 64), (1, 64)),
    ],
)
def test_the_shape_tells_events_from_channels(shape, expected):
    np.save("run.npy", np.ones(shape))
    assert wb.read_events("run.npy").signals.shape == expected


def test_a_shape_that_could_be_either_way_round_is_asked_about():
    np.save("run.npy", np.ones((16, 64)))
    with pytest.raises(wb.WorkbenchError, match="16 events of 64 channels or the reverse"):
        wb.read_events("run.npy")
    assert wb.read_events("run.npy", channels=16).signals.shape == (64, 16)


@pytest.mark.parametrize("events", [64, 128])
def test_matlabs_data_is_channels_by_events_where_the_shape_cannot_tell(events):
    signals = np.arange(64.0 * events).reshape(events, 64)
    scipy.io.savemat("run.mat", {"data": signals.T})
    np.testing.assert_array_equal(wb.read_events("run.mat").signals, signals)


@pytest.mark.parametrize("shape", [(30, 200, 64), (6, 5, 100, 64)])
def test_arrays_of_beams_or_waveforms_are_not_flattened(shape):
    np.save("run.npy", np.ones(shape, np.uint8))
    with pytest.raises(wb.WorkbenchError, match="not events x rows x columns"):
        wb.read_events("run.npy")


def test_an_npz_of_variable_names_is_read_as_it_is(signals):
    arrays = {
        "signals": signals,
        "weight": np.arange(300.0),
        "pedestal": np.arange(16.0),
        "x": np.arange(300.0),
    }
    np.savez("run.npz", **arrays, detector=np.arange(16) * 3, thickness=12.0, energy=662)
    events = wb.read_events("run.npz")
    for name, values in arrays.items():
        np.testing.assert_array_equal(events[name], values)
    assert (events.pedestal.dims, events.detector[-1], events.thickness, events.energy) == (
        ("detector",),
        45,
        12,
        662,
    )


def test_saved_events_come_back_whole():
    events = wb.simulate.module_events(wb.simulate.Module(rows=4, cols=5, readout="corners"), events=200)
    wb.save(events, "run.nc")
    again = wb.read_events("run.nc")
    for name in events.variables:
        xr.testing.assert_identical(again[name], events[name])
    assert (again.simulated, again.rows, again.cols) == (1, 4, 5)


def test_the_top_of_an_adc_is_not_taken_for_a_fill_value():
    xr.Dataset({"signals": (("event", "detector"), np.full((5, 4), 65535, np.uint16))}).to_netcdf("run.nc")
    assert wb.read_events("run.nc").signals.min() == 65535


def test_several_candidates_are_named(signals):
    np.savez("run.npz", low=signals, high=2 * signals)
    with pytest.raises(wb.WorkbenchError, match=r"low \(300 x 16\), high .*`variable`"):
        wb.read_events("run.npz")
    np.testing.assert_array_equal(wb.read_events("run.npz", variable="high").signals, 2 * signals)


def test_pickles_are_never_loaded():
    np.save("run.npy", np.array([{}]))
    np.savez("run.npz", signals=np.array([{}]))
    for name in ("run.npy", "run.npz"):
        with pytest.raises(wb.WorkbenchError, match=f"{name} holds pickled"):
            wb.read_events(name)


def test_headers_that_claim_too_much(tmp_path, signals):
    with (tmp_path / "run.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**12, 64)}
        )
    with h5py.File("run.h5", "w") as file:
        file.create_dataset("signals", (10**12, 64), "f4", chunks=(100, 64))[0] = 1
    xr.Dataset({"signals": (("event", "detector"), signals)}).to_netcdf("run.nc", format="NETCDF3_CLASSIC")
    (tmp_path / "run.nc").write_bytes((tmp_path / "run.nc").read_bytes()[:9000])
    for name in ("run.npy", "run.h5", "run.nc"):
        with pytest.raises(wb.WorkbenchError, match=f"{name}.* claims"):
            wb.read_events(name)


def test_matlab_cells_are_explained():
    scipy.io.savemat("fits.mat", {"fits": np.array([[np.ones(3), "a"]], object)})
    with pytest.raises(wb.WorkbenchError, match=r"fits.mat .*opaque MATLAB objects"):
        wb.read_events("fits.mat")


@pytest.mark.parametrize("lazy", [False, True])
def test_described_raw_records(tmp_path, signals, lazy):
    records = np.zeros(300, [("time", ">u8"), ("adc", ">u2", 16), ("spare", "u1")])
    records["time"], records["adc"] = np.arange(300) * 1000, signals
    (tmp_path / "run.bin").write_bytes(b"header!" + records.tobytes())
    layout = {"dtype": {"time": "uint64", "adc": ["uint16", 16], "spare": "uint8"}, "byte_order": "big"}
    events = wb.read_events("run.bin", header=7, time_unit="ns", lazy=lazy, **layout)
    np.testing.assert_array_equal(events.signals, signals)
    np.testing.assert_allclose(events.time, np.arange(300) * 1e-6)
    with pytest.raises(wb.WorkbenchError, match=r"run.bin .*41-byte records.*mid-record"):
        wb.read_events("run.bin", **layout)
    with pytest.raises(wb.WorkbenchError, match="Give its `dtype`"):
        wb.read_events("run.bin")


def test_large_runs_are_lazy_by_themselves_and_read_only_what_is_asked(tmp_path):
    with (tmp_path / "run.bin").open("wb") as file:
        file.seek(2**33 - 128)  # a sparse file of 8 GiB
        file.write(np.arange(64, dtype="<u2").tobytes())
    events = wb.read_events("run.bin", dtype="uint16", channels=64)
    assert events.sizes["event"] == 2**26
    np.testing.assert_array_equal(events.signals[-1], np.arange(64))


def test_small_steps_through_a_compressed_array_decode_it_once(signals, monkeypatch):
    np.savez_compressed("run.npz", signals=signals)
    events, decoded = wb.read_events("run.npz", lazy=True), []
    read = np.lib.format.read_array
    monkeypatch.setattr(np.lib.format, "read_array", lambda *a, **k: decoded.append(1) or read(*a, **k))
    steps = [events.signals[start : start + 50].values for start in range(0, 300, 50)]
    np.testing.assert_array_equal(np.concatenate(steps), signals)
    assert len(decoded) == 1


def test_lazy_netcdf_is_read_by_many_threads_at_once(signals, monkeypatch):
    monkeypatch.setattr(joining, "CHUNK_BYTES", 500)
    wb.save(xr.Dataset({"signals": (("event", "detector"), signals)}), "run.nc")
    with dask.config.set(scheduler="threads", num_workers=8):
        np.testing.assert_array_equal(wb.read_events("run.nc", lazy=True).signals, signals)


def test_list_mode_tables():
    columns = {"X": [0.1, 0.2, 0.3], "Y": [0.4, 0.5, 0.6], "Energy (keV)": [511.0, 300, 480]}
    pd.DataFrame(columns).to_csv("list.csv", index=False)
    np.save("list.npy", np.tile(list(columns.values()), 2).T)
    with pytest.raises(wb.WorkbenchError, match="3 unnamed columns"):
        wb.read_events("list.npy")
    bare = wb.read_events("list.npy", columns={"flood_x": 1, "flood_y": 2, "amplitude": 3})
    for events in (wb.io.read_flood_or_events("list.csv"), bare.isel(event=slice(3))):
        np.testing.assert_array_equal(
            [events.flood_x, events.flood_y, events.amplitude], list(columns.values())
        )


def test_corner_signals(text):
    events = wb.read_events(text("D,B,A,C,time_us\n4,2,1,3,5\n"))
    assert (events.signals.values.tolist(), events.time.item()) == ([[1, 2, 3, 4]], pytest.approx(5e-6))


def test_gate_runs_restart_their_event_ids():
    import uproot

    hits = {
        "PDGEncoding": [22, -22, -22, -22, 11, -22],
        "runID": [0, 0, 0, 0, 1, 1],
        "eventID": [5, 5, 5, 5, 5, 5],
        "crystalID": [0, 0, 0, 0, 0, 0],
        "pixelID": [-1, 3, 3, 7, -1, 7],
        "unused3ID": [-1] * 6,
    }
    with uproot.recreate("gate.root") as file:
        file["Hits_crystal"] = {name: np.array(values, np.int32) for name, values in hits.items()}
        file["Singles"] = {"energy": np.ones(2)}
    events = wb.read_events("gate.root")
    assert (events.signals.values.tolist(), events.detector.values.tolist()) == ([[2, 1], [0, 1]], [3, 7])
    assert events.simulated


def test_a_tree_with_lists_of_hits():
    import awkward as ak
    import uproot

    with uproot.recreate("run.root") as file:
        file["run"] = {"channel": ak.Array([[1, 2], [2]]), "charge": ak.Array([[1.5, 2.5], [4.0]])}
    assert wb.read_events("run.root").signals.values.tolist() == [[1.5, 2.5], [0, 4]]


def test_pedestals_outlast_a_mapped_channel_that_never_fired(tmp_path):
    signals, pedestal = np.arange(200).reshape(50, 4), [10.0, 20, 30, 40]
    np.savez(tmp_path / "run.npz", signals=signals, pedestal=pedestal, zero_suppressed=True)
    (tmp_path / "map.csv").write_text("channel,x,y\n" + "".join(f"{n},{n},0\n" for n in range(5)))
    events = wb.read_events(tmp_path / "run.npz", channel_map=tmp_path / "map.csv")
    assert events["pedestal"].values[:4].tolist() == pedestal
    assert not events["signals"].sel(detector=4).any()
