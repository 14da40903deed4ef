"""Reading speed beside each container's own library, many beam files, scaling, and lazy memory.

The product's times include checking the file, building the events and the SHA-256 of the provenance record.
Files are read from the page cache.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import scipy.io
import uproot
import xarray as xr
from timing import Row, best_time, print_table

import workbench as wb

EVENTS, TEXT_EVENTS, BEAM_FILES = 400_000, 40_000, 48 * 48
_HIT = [("t", "<i8"), ("e", "<f4"), ("id", "<i4")]
_MEMBER = [("n", "u1"), ("j", "u1"), *_HIT]
_JANUS_HEADER = "// Janus Release 3.0.2\n       Tstamp_us        TrgID   Brd  Ch       LG       HG\n"
#: Prints the user CPU time and the peak kB that a file adds to a process that has read a small one.
_MEASURE = """
import os, re, sys, workbench as wb
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
small, path, lazy = sys.argv[1], sys.argv[2], sys.argv[3] == "True"
wb.read_events(small, lazy=lazy).compute()
before, start = peak(), os.times().user
events = wb.read_events(path, lazy=lazy)
for first in range(0, events.sizes["event"], step := 2**23 // events.sizes.get("detector", 4)):
    events.isel(event=slice(first, first + step)).compute()
print(os.times().user - start, peak() - before)
"""


def _signals(events: int) -> np.ndarray:
    return np.resize(np.random.default_rng(0).gamma(1, 200, (20_000, 64)).astype(np.uint16), (events, 64))


def _frame(signals: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(signals).add_prefix("ch")


def _long(signals: np.ndarray) -> pd.DataFrame:
    event, channel = np.indices(signals.shape).reshape(2, -1)
    return pd.DataFrame({"event": event, "channel": channel, "value": signals.ravel()})


def _members(signals: np.ndarray, hits: int = 16) -> np.ndarray:
    """PETsys group records (event, hit): 16 of a module's 64 channels fire."""
    records = np.zeros((len(signals), hits), _MEMBER)
    event = np.arange(len(signals))[:, None]
    records["n"], records["j"], records["e"] = hits, np.arange(hits), signals[:, :hits] / 8
    records["t"], records["id"] = 10**12 + event * 10**7 + records["j"] * 50, (event + 4 * records["j"]) % 64
    return records


def _petsys(kind: str, path: Path, signals: np.ndarray) -> None:
    members = _members(signals)
    hits = members[["t", "e", "id"]].astype(_HIT)
    if kind == "coincidence":
        other = members.copy()
        other["id"] += 4096
        first, second = np.r_[np.zeros(16, int), 1:16], np.r_[0:16, np.zeros(15, int)]
        np.stack([members[:, first], other[:, second]], axis=-1).tofile(path)
    elif kind == "compact":
        np.column_stack([np.full(len(hits), 16, np.uint8), hits.view(np.uint8)]).tofile(path)
    elif kind == "text":
        pd.DataFrame(members.ravel()).to_csv(path, sep="\t", header=False, index=False, float_format="%f")
    else:
        (hits if kind == "singles" else members).tofile(path)


def _janus(path: Path, signals: np.ndarray) -> None:
    hit = [("channel", "u1"), ("flags", "u1"), ("low", "<u2"), ("high", "<u2")]
    head = [("size", "<u2"), ("board", "u1"), ("time", "<f8"), ("trigger", "<u8"), ("mask", "<u8")]
    records = np.zeros(len(signals), [*head, ("hits", hit, 64)])
    records["size"], records["trigger"] = records.itemsize, np.arange(len(signals))
    records["hits"]["channel"], records["hits"]["flags"], records["hits"]["low"] = np.arange(64), 3, signals
    path.write_bytes(bytes([3, 3, 3, 6, 0, 0x52, 0x14, 1, 0, 1, 0, 0x10]) + bytes(13) + records.tobytes())


def _janus_text(path: Path, signals: np.ndarray) -> None:
    with path.open("w") as file:
        file.write(_JANUS_HEADER)
        for event, row in enumerate(signals[: len(signals) // 4].tolist()):
            lines = [f"   00  {channel:02} {value:8} {value:8} \n" for channel, value in enumerate(row)]
            file.write(f"{event * 7.5:16.3f} {event:12} " + (" " * 30).join(lines))


def _hdf5(path: Path, signals: np.ndarray) -> None:
    with h5py.File(path, "w") as file:
        file["signals"] = signals


def _read_hdf5(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        return file["signals"][()]


def _root(path: Path, signals: np.ndarray) -> None:
    with uproot.recreate(path, compression=None) as file:
        file.mktree("run", {"adc": np.dtype((signals.dtype, 64))}).extend({"adc": signals})


def _netcdf(path: Path, signals: np.ndarray) -> None:
    xr.Dataset({"signals": (("event", "detector"), signals)}).to_netcdf(path)


def _blanks(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep=r"\s+", header=None)


Case = tuple[str, str, Callable[[Path, np.ndarray], object], str, Callable[[Path], object] | None]
BINARY: list[Case] = [
    ("npy", "a.npy", np.save, "numpy.load", np.load),
    ("npz", "a.npz", lambda p, s: np.savez(p, signals=s), "numpy.load", lambda p: np.load(p)["signals"]),
    ("MATLAB v5", "a.mat", lambda p, s: scipy.io.savemat(p, {"data": s.T}), "loadmat", scipy.io.loadmat),
    ("HDF5", "a.h5", _hdf5, "h5py", _read_hdf5),
    ("netCDF", "a.nc", _netcdf, "xarray", xr.load_dataset),
    ("Parquet", "a.parquet", lambda p, s: _frame(s).to_parquet(p), "pandas", pd.read_parquet),
    ("ROOT", "a.root", _root, "uproot", lambda p: uproot.open(p)["run"].arrays(library="np")),
    *[(f"PETsys {k}", "a.ldat", partial(_petsys, k), "", None) for k in ("singles", "group", "coincidence")],
    ("PETsys compact group", "a.ldat", partial(_petsys, "compact"), "", None),
    ("Janus binary", "a.dat", _janus, "", None),
]
TEXT: list[Case] = [
    ("wide CSV", "a.csv", lambda p, s: _frame(s).to_csv(p, index=False), "pandas", pd.read_csv),
    ("long CSV", "a.csv", lambda p, s: _long(s).to_csv(p, index=False), "pandas", pd.read_csv),
    ("blank-separated text", "a.txt", lambda p, s: np.savetxt(p, s, "%6d"), "pandas", _blanks),
    ("PETsys text", "a.txt", partial(_petsys, "text"), "pandas", _blanks),
    ("Janus text", "a.txt", _janus_text, "", None),
]


def _speeds(folder: Path, cases: list[Case], events: int, target: str) -> Iterator[Row]:
    for what, name, write, peer, read in cases:
        write(path := folder / name, _signals(events))
        megabytes = path.stat().st_size / 1e6
        ours = megabytes / best_time(partial(wb.read_events, path))
        baseline = (
            f"{megabytes / best_time(partial(read, path)):,.0f} MB/s ({peer}, parsing only)" if read else ""
        )
        yield Row(f"Read {what}, {megabytes:.0f} MB", f"{ours:,.0f} MB/s", baseline, target)
        path.unlink()


def _beam_files(folder: Path) -> Iterator[Row]:
    signals = _signals(500)
    for what, name, write, peer, read in (case for case in BINARY if case[0] in ("npy", "MATLAB v5", "HDF5")):
        (scan := folder / what).mkdir()
        for beam in range(BEAM_FILES):
            write(
                scan / f"ROW{beam // 48 + 1:02}_COL{beam % 48 + 1:02}{name[1:]}", signals[: 400 + beam % 100]
            )
        ours = best_time(partial(wb.read_events, scan), 1)
        loop = best_time(lambda scan=scan, read=read: [read(path) for path in scan.iterdir()], 1)
        yield Row(
            f"Read {BEAM_FILES:,} beam files, {what}",
            f"{ours:.1f} s",
            f"{loop:.1f} s (a {peer} loop)",
            "seconds",
        )


def _list_mode(path: Path, signals: np.ndarray) -> None:
    values = signals[:, :8].ravel().astype(np.float32)
    np.savez(path, flood_x=values, flood_y=values, amplitude=values)


def _tenfold(folder: Path, case: Case, events: int, lazy: bool) -> tuple[np.ndarray, float]:
    """(size, CPU seconds and added MB) for some events and ten times as many; the larger file's MB."""
    _, name, write, _, _ = case
    write(small := folder / f"small{name}", _signals(2000))
    figures = []
    for count in (events, 10 * events):
        write(path := folder / name, _signals(count))
        command = [sys.executable, "-c", _MEASURE, str(small), str(path), str(lazy)]
        figures.append(subprocess.run(command, capture_output=True, check=True).stdout.split())
    megabytes = path.stat().st_size / 1e6
    path.unlink()
    return np.array(figures, float) / [1, 1e3], megabytes


def _scaling(folder: Path) -> Iterator[Row]:
    cases = {case[0]: case for case in (*BINARY, *TEXT, ("list-mode npz", "a.npz", _list_mode, "", None))}
    for what, events in (("npy", EVENTS), ("PETsys group", EVENTS // 2), ("long CSV", TEXT_EVENTS // 2)):
        (one, ten), megabytes = _tenfold(folder, cases[what], events, lazy=False)
        time, memory = ten / one
        measured = f"{time:.1f} x the user CPU time, {memory:.1f} x the memory"
        yield Row(f"Ten times the events, {what}, to {megabytes:.0f} MB", measured, "", "linear")
    for what in ("npy", "list-mode npz", "PETsys group"):
        (one, ten), megabytes = _tenfold(folder, cases[what], 600_000, lazy=True)
        baseline = f"{one[1]:.0f} MB (a tenth of the file)"
        yield Row(
            f"Memory added by a lazy pass, {what}, {megabytes:,.0f} MB", f"{ten[1]:.0f} MB", baseline, "flat"
        )


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from _speeds(folder, BINARY, EVENTS, "200 MB/s")
        yield from _speeds(folder, TEXT, TEXT_EVENTS, "50 MB/s")
        yield from _beam_files(folder)
        yield from _scaling(folder)


if __name__ == "__main__":
    print_table(rows())
