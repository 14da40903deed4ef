"""Folders of beam files, beam arrays, channel maps and pedestals."""

import numpy as np
import pandas as pd
import pytest
import scipy.io

import workbench as wb

SENSORS = {"rows": 4, "cols": 4, "pitch": 6}


@pytest.fixture
def folder(tmp_path, signals):
    """Writes the signals as four files with these names."""

    def write(*names):
        (scan := tmp_path / "scan [2]").mkdir(exist_ok=True)
        for name, part in zip(names, np.split(signals, [60, 130, 210]), strict=True):
            scipy.io.savemat(scan / f"{name}.mat", {"data": part.T})
        (scan / "README.txt").write_text("Last night's scan")
        return scan

    return write


def beams(events):
    return list(dict.fromkeys(zip(events.beam_x.values.tolist(), events.beam_y.values.tolist(), strict=True)))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("names", "options"),
    [
        (
            ["ROW01_COL01", "ROW01_COL02", "ROW03_COL01", "ROW03_COL02"],
            {"step": [2.5, 1], "origin": [-2.5, 0]},
        ),
        (["-2.500_0.000", "0.000_0.000", "-2.500_2.000", "0_2"], {}),
        (["run_xm2p5_y0", "run_x0_y0", "run_X-2.5_Y2", "run_x0mm_y2mm"], {}),
        (["a0at-2.5", "a0at0", "a2at-2.5", "a2at0"], {"pattern": "a{y}at{x}.mat"}),
    ],
)
def test_positions_from_names(folder, signals, names, options, lazy, warnings_of):
    events = wb.read_events(folder(*names), lazy=lazy, **options)
    np.testing.assert_array_equal(events.signals, signals)
    assert beams(events) == [(-2.5, 0), (0, 0), (-2.5, 2), (0, 2)]
    assert not warnings_of(events)


def test_rows_and_columns_without_a_step_say_so(folder, warnings_of):
    events = wb.read_events(folder("ROW01_COL01", "ROW01_COL02", "ROW03_COL07", "dark"))
    assert beams(events) == [(0, 0), (1, 0), (6, 2)]
    assert "1 mm apart" in warnings_of(events)
    assert "no beam position in its name: dark.mat" in warnings_of(events)
    with pytest.raises(wb.WorkbenchError, match="too few to lie 1 mm apart on a crystal of 50 mm"):
        wb.read_events("scan [2]", width_x=50, width_y=50)


@pytest.mark.parametrize(
    "table",
    [
        "File;X [cm];Y [cm]\nC:\\runs\\1.MAT;0,1;0\n2;0,2;0\n3.mat;0,3;0\n10.mat;0,4;0\n",
        "run,motor_x,motor_y\n1,1,0\n2,2,0\n3,3,0\n10,4,0\n",
        "1.mat 1 0\n2.mat 2 0\n3.mat 3 0\n10.mat 4 0\n",
    ],
)
def test_positions_from_a_table_in_the_folder(folder, signals, table):
    scan = folder("1", "2", "3", "10")
    np.testing.assert_array_equal(wb.read_events(scan).signals, signals)
    (scan / "positions.csv").write_text(table)
    assert beams(wb.read_events(scan)) == [(1, 0), (2, 0), (3, 0), (4, 0)]
    (scan / "3.mat").unlink()
    with pytest.raises(wb.WorkbenchError, match=r"positions.csv, data row 3 lists '3"):
        wb.read_events(scan)


def test_two_files_for_one_position(folder):
    with pytest.raises(wb.WorkbenchError, match=r"copy\).mat and .*COL02.mat are two files for one position"):
        wb.read_events(folder("ROW01_COL01", "ROW01_COL02", "ROW01_COL02 (copy)", "ROW02_COL02"))


@pytest.mark.parametrize("odd", ["1_1", "2_2"])
def test_a_file_with_another_channel_count(folder, odd):
    scan = folder("1_1", "1_2", "2_1", "2_2")
    scipy.io.savemat(scan / f"{odd}.mat", {"data": np.ones((15, 64))})
    with pytest.raises(wb.WorkbenchError, match=f"{odd}.mat has 15 channels; the other 3 files have 16"):
        wb.read_events(scan)


@pytest.mark.parametrize("turned", [False, True])
def test_a_square_file_lies_as_the_others_do(signals, tmp_path, turned):
    for beam, part in enumerate(np.split(signals, [16, 100])):
        np.save(f"{beam}_0.npy", part.T if turned else part)
    np.testing.assert_array_equal(wb.read_events(tmp_path).signals, signals)


def test_a_channel_that_never_fired_leaves_a_gap_in_the_array(text):
    path = text("event,channel,value\n0,64,5\n1,65,6\n1,67,7\n")
    events = wb.read_events(path, sensors={"rows": 2, "cols": 2, "pitch": 2})
    assert (events.sensor_x.values.tolist(), events.sensor_y.values.tolist()) == ([-1, 1, 1], [-1, -1, 1])


def test_hit_lists_share_the_channels_of_all_files(text, tmp_path):
    text("event,channel,value\n0,1,5\n1,2,6\n", "0.0_0.0.csv")
    text("event,channel,value\n0,7,8\n", "1.0_0.0.csv")
    events = wb.read_events(tmp_path / "*.csv")
    assert (events.signals.values.tolist(), events.zero_suppressed) == ([[5, 0, 0], [0, 6, 0], [0, 0, 8]], 1)


@pytest.mark.parametrize("stops", [1, 4])
def test_a_beam_array_is_resolved_out_to_the_edges(stops, tmp_path):
    camera = wb.simulate.Camera(scatter=False, dead=(9,), noise_triggers=0.4)
    shifts = (np.arange(stops) - (stops - 1) / 2) * 3.6
    lines = (np.arange(4) - 1.5) * 12
    stage = [(x, y) for y in shifts for x in shifts]
    places = [(x + a, y + b) for x, y in stage for b in lines for a in lines]
    scan = wb.simulate.scan(camera, events=100, positions=places)
    (tmp_path / "scan").mkdir()
    for (x, y), part in zip(stage, np.split(scan.signals.values, len(stage)), strict=True):
        np.save(f"scan/{x:.2f}_{y:.2f}.npy", part)
    layout = {
        "sensors": {"rows": 8, "cols": 8, "pitch": 6.25},
        "beam_array": {"rows": 4, "cols": 4, "pitch": 12},
    }
    events = wb.read_events("scan", **layout)
    right = np.hypot(events.beam_x - scan.beam_x, events.beam_y - scan.beam_y) < 0.01
    assert right[scan.true_energy > 500].mean() > 0.995
    if stops > 1:
        mirrored = pd.DataFrame({"channel": range(64), "x": -scan.sensor_x, "y": scan.sensor_y})
        mirrored.to_csv("map.csv")
        with pytest.raises(wb.WorkbenchError, match="mirrored or turned"):
            wb.read_events("scan", channel_map="map.csv", **layout)


def test_shuffled_channels_and_pedestals_are_undone(container, signals, tmp_path):
    rng = np.random.default_rng(3)
    sensor, pedestal = rng.permutation(16), rng.integers(50, 300, 16)
    dark = pedestal + np.resize([-1, 0, 1], (300, 1))
    dark[:3] += 900  # stray gammas
    pd.DataFrame({"channel": range(16), "sensor": sensor}).to_csv("map.csv", index=False)
    options = {
        "channel_map": "map.csv",
        "sensors": SENSORS,
        "pedestal_run": container(tmp_path / "dark", dark),
    }
    events = wb.read_events(container(tmp_path / "run", signals[:, sensor] + pedestal), **options)
    by_position = events.isel(detector=np.lexsort([events.sensor_x, events.sensor_y]))
    np.testing.assert_array_equal(wb.events.corrected_signals(by_position), signals)
    assert len(wb.provenance_of(events)["inputs"]) == 3


@pytest.fixture(scope="module")
def clean():
    """A small camera's scan, other events of it, and where the scan's calibration puts those."""
    camera = wb.simulate.Camera(width_x=24, width_y=24, thickness=8, rows=4, cols=4)
    scan = wb.simulate.scan(camera, beams=(6, 6), events=300)[["signals", "beam_x", "beam_y"]]
    flood = wb.simulate.flood(camera, events=500)[["signals"]]
    return scan, flood, wb.locate(wb.calibrate(scan, 8, 0.083), flood)


def test_a_shuffled_scan_with_pedestals_calibrates_as_the_clean_one(container, clean, tmp_path):
    scan, flood, expected = clean
    rng = np.random.default_rng(3)
    sensor, pedestal = rng.permutation(16), rng.integers(50, 300, 16)
    pd.DataFrame({"channel": range(16), "sensor": sensor}).to_csv("map.csv", index=False)

    def wired(events):
        return events.signals.values[:, sensor].astype(np.int32) + pedestal

    path = container(tmp_path / "scan", wired(scan), beam_x=scan.beam_x.values, beam_y=scan.beam_y.values)
    dark = container(tmp_path / "dark", np.tile(pedestal, (200, 1)))
    events = wb.read_events(path, channel_map="map.csv", sensors=SENSORS, pedestal_run=dark)
    found = wb.locate(wb.calibrate(events, 8, 0.083), container(tmp_path / "flood", wired(flood)))
    for axis in "xyz":  # the fit amplifies rounding; its own error is over 1 mm
        assert abs(found[axis] - expected[axis]).median() < 0.02


def test_a_suppressed_run_gives_no_pedestals(signals):
    np.save("run.npy", signals)
    np.save("dark.npy", np.where(signals > 40, signals, 0))
    with pytest.raises(wb.WorkbenchError, match=r"dark.npy is zero-suppressed"):
        wb.read_events("run.npy", pedestal_run="dark.npy")


def test_conditioning_in_every_spelling(signals, text):
    np.save("run.npy", signals)
    values = np.arange(16) + 1.5
    np.save("values.npy", values)
    rows = "".join(f"{n},{values[n]}\n" for n in reversed(range(16)))
    spellings = [
        values,
        dict(enumerate(values)),
        "values.npy",
        text("Channel,Gain\n" + rows),
        text(rows, "bare.csv"),
    ]
    for gain in spellings:
        events = wb.read_events("run.npy", gain=gain, pedestal=7, threshold=9, saturation=4095, masked=[3])
        np.testing.assert_array_equal(events.gain, values)
        assert np.flatnonzero(events.masked).tolist() == [3]
        assert (events.pedestal[5], events.threshold[5], events.saturation[5]) == (7, 9, 4095)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"pedestal": [1, 2]}, "2 values for 16 channels"),
        ({"gain": {0: 1}}, "no gain for the channels 1, 2"),
        ({"gain": 0}, "not above 0"),
        ({"masked": [16]}, "`masked` names 16"),
        ({"sensors": {"rows": 8, "cols": 8, "pitch": 6}}, "has 16 channels .* describes 64"),
        ({"pedestals": 1}, "Did you mean pedestal?"),
        ({"format": "petsis"}, "'petsys-group'.*got 'petsis'"),
        ({"module": 1}, "`channel_map`"),
        ({"pattern": "{x}.npy"}, "needs {x} and {y}"),
    ],
)
def test_bad_options(signals, options, cause):
    np.save("run.npy", signals)
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.read_events("run.npy", **options)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("channel,x,y\n0,0,0\n0,1,0\n", "only 1 distinct"),
        ("channel,x,y\n0,0,0\n1,0,0\n", "share their positions"),
        ("channel,x,y\n0,0,0\n1,,0\n", "channel 1 lacks its x or y"),
        ("channel,x,y\n0,0,0\n99,1,0\n", "channels 99, which run.npy lacks"),
        ("channel,x,y\n98,0,0\n99,1,0\n", "gives this detector"),
        ("channel,x\n0,0\n", "not a channel map"),
    ],
)
def test_broken_maps(signals, text, table, cause):
    np.save("run.npy", signals)
    with pytest.raises(wb.WorkbenchError, match=f"map.csv.*{cause}"):
        wb.read_events("run.npy", channel_map=text(table, "map.csv"))


def test_channels_that_the_map_lacks_are_reported(signals, text, warnings_of):
    np.save("run.npy", signals)
    events = wb.read_events("run.npy", channel_map=text("".join(f"{n} {n} 0\n" for n in range(1, 16))))
    np.testing.assert_array_equal(events.signals, signals[:, 1:])
    assert "lacks their ids: 0." in warnings_of(events)
