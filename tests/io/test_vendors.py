"""PETsys and Janus files, written hit by hit as the vendors' programs write them, and real samples."""

import itertools
import pickle
import struct

import numpy as np
import pytest

import workbench as wb
from workbench.io import gathering
from workbench.io.readers import petsys
from workbench.io.readers.petsys import KINDS

IDS = [3, 70, 4100, 131_072 + 5, 131_072 + 4096 + 64, 131_072 + 9000]


def _photons(limit=3):
    """For each event, two sides' (hits counted, hits written), and the signals that they add up to."""
    rng = np.random.default_rng(2)
    events, signals = [], np.zeros((40, 6), np.float32)
    for event in range(40):
        sides = []
        for side in (0, 3):
            channels = side + rng.permutation(3)[: rng.integers(1, 4)]
            values = rng.integers(-4, 200, len(channels)) / 4
            signals[event, channels[:limit]] = values[:limit]
            time = 10**12 + event * 10**8 + side * 100
            hits = [(time + 50 * n, e, IDS[c]) for n, (e, c) in enumerate(zip(values, channels, strict=True))]
            sides.append((len(hits), hits[:limit]))
        events.append(sides)
    return events, signals


def _petsys_lines(kind, events):
    for (n1, one), (n2, two) in events:
        if kind == "singles":
            yield from one
        elif kind == "group":
            yield from ((n1, j, *hit) for j, hit in enumerate(one))
        elif kind == "coincidence":
            pairs = itertools.product(enumerate(one), enumerate(two))
            yield from ((n1, j, *a, n2, k, *b) for (j, a), (k, b) in pairs if not (j and k))
        elif kind == "compact-group":
            yield from [(len(one),), *one]
        else:
            yield from [(len(one), len(two)), *one, *two]


def write_petsys(path, kind, events):
    codes = {1: "B", 2: "BB", 3: "qfi", 5: "BBqfi", 10: "BBqfiBBqfi"}
    lines = list(_petsys_lines(kind, events))
    if path.suffix == ".ldat":
        path.write_bytes(b"".join(struct.pack("<" + codes[len(line)], *line) for line in lines))
    else:
        cells = ([f"{v:f}" if isinstance(v, float) else str(v) for v in line] for line in lines)
        path.write_text("".join("\t".join(line) + "\n" for line in cells))
    return path


@pytest.mark.parametrize("name", ["run.ldat", "run.dat"])
@pytest.mark.parametrize("kind", KINDS)
def test_petsys_kinds(tmp_path, kind, name):
    photons, signals = _photons()
    path = write_petsys(tmp_path / name, kind, photons)
    width = 6 if "coincidence" in kind else 3
    for format in (None, f"petsys-{kind}"):
        events = wb.read_events(path, format)
        np.testing.assert_array_equal(events.signals, signals[:, :width])
        np.testing.assert_allclose(events.time, 1 + np.arange(40) * 1e-4, rtol=1e-12)
        assert (events.detector.values.tolist(), events.zero_suppressed) == (IDS[:width], 1)
    for wrong in set(KINDS) - {kind}:
        with pytest.raises(wb.WorkbenchError, match=f"{name} is not petsys-{wrong}.* petsys-{kind}"):
            wb.read_events(path, f"petsys-{wrong}")
    data = path.read_bytes()
    path.write_bytes(data[:-5] if name == "run.ldat" else data[: data.rindex(b"\t")])
    with pytest.raises(wb.WorkbenchError, match=f"{name} .*cut"):
        wb.read_events(path, f"petsys-{kind}")


@pytest.mark.parametrize("kind", ["group", "coincidence"])
def test_petsys_without_multiple_hits_says_why_it_cannot_calibrate(tmp_path, kind, warnings_of):
    photons, signals = _photons(limit=1)
    with pytest.warns(UserWarning, match="cannot calibrate"):
        events = wb.read_events(write_petsys(tmp_path / "run.ldat", kind, photons))
    np.testing.assert_array_equal(events.signals, signals[:, : 3 if kind == "group" else 6])
    assert "--writeMultipleHits" in warnings_of(events)


def test_one_module_is_picked_by_the_vendors_map(tmp_path, text, warnings_of):
    photons, signals = _photons()
    path = write_petsys(tmp_path / "run.ldat", "coincidence", photons)
    rows = [
        (n >> 17, n >> 12 & 31, n >> 6 & 63, n & 63, n >> 17, 0, 0, 3.2 * k, 0, 0) for k, n in enumerate(IDS)
    ]
    table = text("".join("\t".join(map(str, row)) + "\n" for row in rows[1:]), "map_channel.tsv")
    events = wb.read_events(path, channel_map=table, module=1)
    np.testing.assert_array_equal(events.signals, signals[:, 3:])
    np.testing.assert_allclose(events.sensor_x, [9.6, 12.8, 16])
    assert "lacks their ids: 3." in warnings_of(events)
    with pytest.raises(wb.WorkbenchError, match="maps 2 modules"):
        wb.read_events(path, channel_map=table)
    modules = wb.io.list_modules(path, channel_map=table)
    assert [module.read().detector.values.tolist() for module in modules] == [IDS[1:3], IDS[3:]]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_petsys_files_are_read_in_pieces_of_whole_events(tmp_path, monkeypatch, kind, lazy):
    monkeypatch.setattr(petsys, "PIECE_BYTES", 3 * 144)
    monkeypatch.setattr(gathering, "CHUNK_BYTES", 1)
    photons, signals = _photons()
    path = write_petsys(tmp_path / "run.ldat", kind, photons)
    events = pickle.loads(pickle.dumps(wb.read_events(path, lazy=lazy)))
    np.testing.assert_array_equal(events.signals, signals[:, : events.sizes["detector"]])
    np.testing.assert_array_equal(events.signals[17:31], signals[17:31, : events.sizes["detector"]])
    np.testing.assert_allclose(events.time, 1 + np.arange(40) * 1e-4, rtol=1e-12)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(wb.WorkbenchError, match=r"run.ldat is cut in mid-record"):
        wb.read_events(path, lazy=lazy)
    if lazy:  # so the events were not in memory
        with pytest.raises(wb.WorkbenchError, match=r"run.ldat is cut in mid-record"):
            events.compute()


def test_chips_that_share_a_regions_positions_are_modules(tmp_path, text):
    photons, signals = _photons()
    path = write_petsys(tmp_path / "run.ldat", "group", photons)
    lines = ["# portID\tslaveID\tchipID\tchannelID\tregionID\txi\tyi\tx\ty\tz"]
    for chip in (0, 1):
        lines += ["# Connector" + "\t" * 9, *(f"0\t0\t{chip}\t{n}\t0\t0\t{n}\t1.6\t{n}\t0" for n in range(8))]
    table = text("\n".join(lines), "map_channel.tsv")
    with pytest.raises(wb.WorkbenchError, match="2 modules: 0-0-0, 0-0-1"):
        wb.read_events(path, channel_map=table)
    events = wb.read_events(path, channel_map=table, module="0-0-1")
    assert events.signals.sel(detector=70).sum() == events.signals.sum() == signals[:, 1].sum()


@pytest.mark.parametrize("kind", KINDS[:3])
def test_petsys_trees(kind):
    import uproot

    photons, signals = _photons()
    fields = ["mh_n", "mh_j", "time", "energy", "channelID"]
    names = {"singles": fields[2:], "group": fields, "coincidence": [f + s for s in "12" for f in fields]}
    branches = dict(
        zip(names[kind], map(np.array, zip(*_petsys_lines(kind, photons), strict=True)), strict=True)
    )
    steps = dict.fromkeys(("step1", "step2"), np.zeros(len(branches[names[kind][0]])))
    with uproot.recreate("run.root") as file:
        file["data"], file["index"] = steps | branches, steps
    events = wb.read_events("run.root")
    np.testing.assert_array_equal(events.signals, signals[:, : 6 if kind == "coincidence" else 3])


def _janus_records():
    """(board, time in µs, trigger, hits of channel, LG, HG): two boards that share their triggers."""
    for trigger, board in itertools.product(range(3), (0, 1)):
        yield (
            board,
            50.0 * trigger + 0.008 * board,
            trigger,
            [(c, 100 * trigger + c + board, 4095) for c in (2, 63)],
        )


def _check_janus(path):
    events = wb.read_events(path)
    assert events.detector.values.tolist() == [2, 63, 66, 127]
    np.testing.assert_array_equal(events.signals, 100 * np.arange(3)[:, None] + [2, 63, 3, 64])
    np.testing.assert_allclose(events.time, [0, 50e-6, 100e-6])
    assert wb.read_events(path, "janus", columns={"value": "HG"}).signals.min() == 4095
    return events


@pytest.mark.parametrize(("mode", "in_ns"), [(1, 0), (3, 0), (3, 1), (0x83, 1)])
@pytest.mark.parametrize("minor", [1, 2, 3, 4])
def test_janus_binary(tmp_path, minor, mode, in_ns):
    data = bytes([3, minor, 3, 6, 0]) + struct.pack("<Hh", 5202, 7) * (minor >= 2)
    data += struct.pack("<BHBfQ", mode, 4096, in_ns, 0.5, 0)
    timing = mode & 2
    for board, time, trigger, hits in _janus_records():
        body = struct.pack("<Bd", board, time) + bytes(8) * (bool(mode & 0x80) + bool(minor >= 4 and timing))
        body += struct.pack("<QQ", trigger, 1 << 2 | 1 << 63) + struct.pack("<H", 2) * (minor >= 4)
        for channel, low, high in hits:
            body += struct.pack("<BBHH", channel, 0x33 if timing else 0x03, low, high)
            body += struct.pack("<ff" if in_ns else "<IH", 9, 9) * bool(timing)
        data += struct.pack("<H", len(body) + 2) + body
    (path := tmp_path / "Run7_list.dat").write_bytes(data)
    assert _check_janus(path).saturation.values.tolist() == [4095] * 4
    path.write_bytes(data[:-3])
    with pytest.raises(wb.WorkbenchError, match=r"Run7_list.dat is cut in mid-record"):
        wb.read_events(path)


@pytest.mark.parametrize(
    ("heading", "first", "other"),
    [
        (
            "Tstamp_us TrgID Brd Ch LG HG",
            "{t:16.3f} {n}  {b:02} {c:02} {lg} {hg} ",
            "      {b:02} {c:02} {lg} {hg} ",
        ),
        (
            "Tstamp_us TrgID Brd Ch LG HG ToA_ns",
            "{t} {n} {b} {c} {lg} {hg} 1.5 - ",
            "  {b} {c} {lg} {hg} - - ",
        ),
        ("Brd Ch LG HG Tstamp_us TrgID\t\tNHits", "{b} {c} {lg} {hg} {t} {n}\t\t2", "{b} {c} {lg} {hg} "),
        (
            "Brd Ch LG HG ToA_LSB ToT_LSB TStamp_us TStamp2_us Tref_TStamp_us TrgID NChs",
            "{b} {c} {lg} {hg} - - {t} 7 8 {n} 2",
            "{b} {c} {lg} {hg} 4 -",
        ),
        (
            "TStamp_us,Trg_Id,Board_Id,Num_Hits,ChannelMask,CH_Id,DataType,PHA_LG,PHA_HG",
            *["{t:f},{n},{b},2,0x8000000000000004,{c},0x3,{lg},{hg}"] * 2,
        ),
    ],
)
def test_janus_text(text, heading, first, other):
    lines = ["//****", "// Janus Release 3.6.0", "//****", heading]
    for board, time, trigger, hits in _janus_records():
        for form, (channel, low, high) in zip((first, other), hits, strict=True):
            lines.append(form.format(t=time, n=trigger, b=board, c=channel, lg=low, hg=high))
    _check_janus(text("\r\n".join(lines) + "\r\n", "Run1_list.txt"))
    with pytest.raises(wb.WorkbenchError, match=r"Run1_list.txt.* cut"):
        wb.read_events(text("\n".join([*lines, "1 2"]), "Run1_list.txt"))


def test_janus_modes_without_amplitudes(text):
    with pytest.raises(wb.WorkbenchError, match="counting mode"):
        wb.read_events(text("// Janus Release 3\nTstamp_us TrgID Brd Ch Cnt\n1.0 0 0 0 5\n", "Run1_list.txt"))


@pytest.mark.parametrize(
    ("name", "events", "channels", "total"),
    [
        ("tables/integrated_sensor_data_2.csv", 100, 64, 3_281_668),
        ("gate/OpticalSimulation_Reference.root", 2109, 1, 2109),
        ("petsys/chanCal_woSource.ldat", 1000, 507, 37_766.65),
        ("petsys/20221121_SourceSM1pos8_1000evt_coinc.ldat", 1000, 510, 62_945.35 + 58_372.03),
        ("janus/Run1_list.txt", 1425, 3, 524_833),
    ],
)
def test_real_samples(reference_data, name, events, channels, total):
    signals = wb.read_events(reference_data / "formats" / name).signals.values
    assert signals.shape == (events, channels)
    assert signals.sum(dtype=float) == pytest.approx(total, abs=0.01)


def test_the_sides_of_real_coincidences(reference_data):
    path = reference_data / "formats/petsys/20221121_SourceSM1pos8_1000evt_coinc.ldat"
    records = np.fromfile(path, "u1,u1,<i8,<f4,<i4").reshape(-1, 2)
    event = np.cumsum(~records["f1"].any(axis=1)) - 1
    sides = [np.bincount(event, records["f3"][:, n] * (records["f1"][:, 1 - n] == 0)) for n in (0, 1)]
    assert [side.sum() for side in sides] == pytest.approx([62_945.35, 58_372.03], abs=0.01)
    np.testing.assert_allclose(wb.read_events(path).signals.sum("detector"), sum(sides), atol=1e-3)


def test_real_singles_and_board_records(reference_data):
    singles = wb.read_events(reference_data / "formats/petsys/petsys_singles_test.ldat")
    assert np.count_nonzero(singles.signals) == 20
    assert singles.time[0] == pytest.approx(1362217424808e-12, rel=1e-14)
    assert singles.signals.sel(detector=717)[0] != 0
    boards = wb.read_events(reference_data / "formats/janus/Run54.first256_list.dat")
    assert (boards.sizes["event"], boards.signals.max(), set(boards.detector.values // 64)) == (
        256,
        4095,
        {0, 1, 2, 3},
    )


def test_real_bad_files(reference_data):
    formats = reference_data / "formats"
    with pytest.raises(wb.WorkbenchError, match="opaque MATLAB objects"):
        wb.read_events(formats / "matlab/LRF_2017-10-26_bulmaraw_H05_F.mat")
    with pytest.raises(wb.WorkbenchError, match="64 rows have only 15 distinct"):
        wb.read_events(
            formats / "tables/integrated_sensor_data_2.csv",
            channel_map=formats / "tables/sensor_positions.csv",
        )
