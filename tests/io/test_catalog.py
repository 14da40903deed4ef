"""The catalog, its many-module entries, and `workbench import`."""

import hashlib
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.core.files import starter_folder
from workbench.io.catalog import Entry

LAB = """
detectors:
  slab: {thickness: 10, material: LYSO, sensors: {rows: 4, cols: 4, pitch: 6}, pedestal_run: dark}
datasets:
  dark: {detector: slab, role: pedestal, files: dark.npy}
  scan: {detector: slab, role: scan, energy: 1e3, files: scan, masked: [010]}
"""


@pytest.fixture
def lab(tmp_path, signals):
    (tmp_path / "lab" / "scan").mkdir(parents=True)
    np.save("lab/dark.npy", np.full((50, 16), 7))
    np.save("lab/scan/1.0_2.0.npy", signals)
    (path := tmp_path / "lab" / "data_catalog.yaml").write_text(LAB)
    return path


def test_a_name_brings_geometry_and_conditioning(lab):
    events = wb.read_events("scan", catalog=lab)
    assert (events.thickness, events.material, events.energy, events.detector_name) == (
        10,
        "LYSO",
        1000,
        "slab",
    )
    assert (events.pedestal[0], events.sensor_x[1], events.beam_y[0], events.masked[10]) == (7, -3, 2, True)
    assert wb.read_events("scan", catalog=lab, pedestal=3).pedestal[0] == 3
    assert wb.read_events("lab/scan/1.0_2.0.npy", catalog=lab, detector="slab").pedestal[0] == 7
    assert [path.name for path in wb.open_catalog(lab).files("scan")] == ["1.0_2.0.npy", "dark.npy"]
    wb.save(events, "events.nc")
    assert str(lab.parent) not in str(wb.load("events.nc").attrs)


def test_a_pedestal_run_may_lie_in_the_folder_of_the_scan(lab, warnings_of):
    (lab.parent / "dark.npy").rename("lab/scan/dark.npy")
    lab.write_text(LAB.replace("dark.npy", "scan/dark.npy"))
    events = wb.read_events("scan", catalog=lab)
    assert (events.sizes["event"], events.pedestal[0], warnings_of(events)) == (300, 7, "")


def test_where_the_catalog_is_found(lab, monkeypatch):
    assert wb.open_catalog().path == starter_folder() / "data_catalog.yaml"
    monkeypatch.chdir(lab.parent)
    assert wb.read_events("scan").thickness == 10  # the name outranks the folder
    assert "thickness" not in wb.read_events("./scan").attrs
    monkeypatch.setenv("WORKBENCH_CATALOG", str(starter_folder()))
    assert "sim-scan" in wb.open_catalog()
    with pytest.raises(wb.WorkbenchError, match="Did you mean sim-scan"):
        wb.read_events("sim_scan")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("thickness", "thicknes", "detectors.slab.thicknes is not a known key. Did you mean thickness?"),
        ("pitch", "spacing", "sensors.spacing is not a known key. The choices are rows, cols, pitch, z"),
        ("role: scan", "role: scna", "datasets.scan.role should be 'scan', 'flood', 'slanted' or 'pedestal'"),
        ("thickness: 10", "thickness: -1", "thickness should be greater than 0; got -1"),
        ("thickness: 10", "thickness: true", "thickness should be a number"),
        ("scan: {detector: slab", "scan: {detector: slap", "scan.detector is slap.*Did you mean slab"),
        ("  scan:", "  dark:", "line 6 .*duplicate key"),
        ("  scan:", "\tscan:", "line 6 .*not tabs"),
        (", files: scan", "", "scan needs exactly one of files"),
        ("masked: [010]", "gain: [a]", "scan.gain should be a number, a list"),
        ("datasets:", "dataset:", "Did you mean datasets"),
        ("LYSO", "!!python/name:os.getcwd ''", "not valid YAML"),
    ],
)
def test_mistakes_give_the_key_and_the_choices(lab, old, new, cause):
    lab.write_text(LAB.replace(old, new))
    with pytest.raises(wb.WorkbenchError, match=f"data_catalog.yaml.*{cause}"):
        wb.open_catalog(lab)


def test_checksums(lab):
    digest = hashlib.sha256((lab.parent / "dark.npy").read_bytes()).hexdigest()
    lab.write_text(LAB.replace("dark.npy", f"dark.npy, sha256: {digest}"))
    assert wb.provenance_of(wb.read_events("dark", catalog=lab))["inputs"][0]["sha256"] == digest
    np.save("lab/dark.npy", np.full((50, 16), 8))
    with pytest.raises(wb.WorkbenchError, match=r"dark.npy has the SHA-256"):
        wb.read_events("scan", catalog=lab)


@pytest.mark.parametrize(
    "modules", ["ring", "ring/*.npy", "[ring/m2.npy, ring/m10.npy]", "{m2: ring/m2.npy, m10: ring/m10.npy}"]
)
def test_many_modules(tmp_path, text, modules):
    (tmp_path / "ring").mkdir()
    for number in (2, 10):
        np.save(f"ring/m{number}.npy", np.full((20, 20), number))
    text(f"datasets:\n  ring: {{rows: 4, cols: 5, modules: {modules}}}", "data_catalog.yaml")
    found = pickle.loads(pickle.dumps(wb.io.list_modules("ring")))
    assert [(m.name, m.files[0].name, m.read().counts[0, 0], m.read().cols) for m in found] == [
        ("m2", "m2.npy", 2, 5),
        ("m10", "m10.npy", 10, 5),
    ]
    assert len(wb.open_catalog().files("ring")) == 2
    assert [module.name for module in wb.io.list_modules(tmp_path / "ring")] == ["m2", "m10"]
    with pytest.raises(wb.WorkbenchError, match="many modules"):
        wb.read_flood("ring")


def test_simulated_modules_differ_and_their_keys_are_checked(text):
    entry = "datasets: {ring: {modules: 2, simulate: {run: module_flood, model: {rows: 4, cols: 4}}}}"
    text(entry, "data_catalog.yaml")
    first, second = (module.read() for module in wb.io.list_modules("ring"))
    assert not first.true_peak_x.equals(second.true_peak_x)
    text(entry.replace("rows", "row"), "data_catalog.yaml")
    with pytest.raises(wb.WorkbenchError, match="Did you mean rows"):
        wb.io.list_modules("ring")[0].read()


def test_every_shipped_entry_works():
    for name, entry in wb.open_catalog().items():
        data = wb.io.list_modules(name)[-1].read()
        assert data.simulated
        assert ("beam_x" in data) == (entry.role == "scan")
        assert {"rows", "cols"} <= data.attrs.keys() if "signals" not in data else data.thickness == 15


def test_the_commented_examples_are_valid(text):
    shipped = (starter_folder() / "data_catalog.yaml").read_text()
    opened = wb.open_catalog(text(re.sub(r"(?m)^  # (?=[ a-z])", "  ", shipped), "data_catalog.yaml"))
    assert {"cmice-scan", "tofpet-scan", "block-flood", "ring"} <= opened.keys()


def test_import_summarises_and_saves(run_command, tmp_path):
    scan = wb.simulate.scan(wb.simulate.Camera(dead=(5,)), beams=(3, 3), events=200)
    np.savez("scan.npz", signals=scan.signals, beam_x=scan.beam_x, beam_y=scan.beam_y)
    done = run_command(
        "import", "scan.npz", "-o", "events.nc", "--set", "masked=[9]", "--set", "thickness=15"
    )
    for line in (
        r"Events: +1,800 from 1 npz file",
        r"Channels: +64",
        r"Beams: +9,",
        r"Dead: +5\n",
        r"Masked: +9\n",
    ):
        assert re.search(line, done.stdout), done.stderr
    events = wb.read_events("events.nc")
    np.testing.assert_array_equal(events.signals, scan.signals)
    assert (events.thickness, events.masked[9]) == (15, True)


def test_short_beam_files_are_not_taken_for_floods(tmp_path):
    (tmp_path / "scan").mkdir()
    for name in ("scan/0_0.npy", "scan/0_1.npy"):
        np.save(name, np.ones((200, 64)))
    assert wb.io.read_flood_or_events("scan").signals.shape == (400, 64)
    assert wb.io.find_source("scan/0_0.npy").read(prefer_events=True).signals.shape == (200, 64)


def test_import_never_overwrites_an_input(run_command, lab):
    before = (lab.parent / "dark.npy").read_bytes()
    done = run_command("import", "scan", "--catalog", lab, "-o", "lab/dark.npy")
    assert done.returncode == 1
    assert "also an input" in done.stderr
    assert (lab.parent / "dark.npy").read_bytes() == before


def test_the_manual_lists_every_key():
    manual = (Path(__file__).parents[2] / "docs" / "catalog.md").read_text()
    rows = " ".join(re.findall(r"(?m)^\| (.*?) \|", manual))
    assert not [key for key in Entry.model_fields if f"`{key}`" not in rows]


def test_no_checksum_of_a_module_goes_unchecked(tmp_path):
    for module in "ab":
        (tmp_path / "ring" / module).mkdir(parents=True)
        np.save(tmp_path / "ring" / module / f"{module}.npy", np.ones((70, 70)))
    catalog = tmp_path / "lab.yaml"
    catalog.write_text(f"datasets: {{ring: {{modules: ring, sha256: {{b.npy: {'f' * 64}}}}}}}")
    unchecked, checked = wb.io.list_modules("ring", catalog)
    assert unchecked.read()["counts"].sum() == 4900
    with pytest.raises(wb.WorkbenchError, match="has changed"):
        checked.read()
    catalog.write_text(catalog.read_text().replace("b.npy", "c.npy"))
    with pytest.raises(wb.WorkbenchError, match=r"c\.npy, which no module has"):
        wb.io.list_modules("ring", catalog)
