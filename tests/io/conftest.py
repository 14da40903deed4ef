"""Writers of the containers that labs use, made with the containers' own libraries."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr

import workbench as wb


def _frame(signals, labels):
    return pd.DataFrame({**labels, **{f"ch{n}": column for n, column in enumerate(signals.T)}})


def _long(signals, labels):
    event, channel = np.indices(signals.shape).reshape(2, -1)
    hits = {"event": event, "channel": channel, "value": signals.ravel()}
    return pd.DataFrame(hits | {name: values[event] for name, values in labels.items()})


def _hdf5(path, signals, labels):
    with h5py.File(path, "w") as file:
        for name, values in {"adc": signals, **labels}.items():
            file.create_dataset(f"run/{name}", data=values, compression="gzip")


def _matlab73(path, signals, labels):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in {"data": signals.T, **{n: v[None] for n, v in labels.items()}}.items():
            file[name] = values.T.astype(float)  # MATLAB is column-major
            file[name].attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.0 MAT-file, HDF5 schema 1.00 .")


def _netcdf(path, signals, labels):
    variables = {
        "signals": (("detector", "event"), signals.T),
        **{n: ("event", v) for n, v in labels.items()},
    }
    xr.Dataset(variables).to_netcdf(path)


def _root(path, signals, labels):
    import uproot

    branches = {"charge": signals, **labels}
    with uproot.recreate(path) as file:
        file.mktree("run", {name: np.dtype((v.dtype, v.shape[1:])) for name, v in branches.items()})
        file["run"].extend(branches)


def _records(path, signals, labels):
    fields = [("adc", ">i4", signals.shape[1:]), *((name, "f8") for name in labels)]
    records = np.zeros(len(signals), fields)
    for name, values in {"adc": signals, **labels}.items():
        records[name] = values
    np.save(path, records)


WRITERS = {
    "npz": lambda path, s, labels: np.savez(path, signals=s, **labels),
    "zipped.npz": lambda path, s, labels: np.savez_compressed(path, adc=s.T, **labels),
    "npy": _records,
    "mat": lambda path, s, labels: scipy.io.savemat(path, {"data": s.T, **labels}, do_compression=True),
    "struct.mat": lambda path, s, labels: scipy.io.savemat(path, {"run": {"adc": s, **labels}}),
    "v73.mat": _matlab73,
    "h5": _hdf5,
    "nc": _netcdf,
    "parquet": lambda path, s, labels: _frame(s, labels).to_parquet(path, row_group_size=700),
    "lists.parquet": lambda path, s, labels: pd.DataFrame({"adc": list(s), **labels}).to_parquet(path),
    "long.parquet": lambda path, s, labels: _long(s, labels).to_parquet(path),
    "csv": lambda path, s, labels: _frame(s, labels).to_csv(path),
    "long.tsv": lambda path, s, labels: _long(s, labels).to_csv(path, sep="\t", index=False),
    "root": _root,
}


@pytest.fixture(params=WRITERS)
def container(request):
    """Writes signals and per-event labels under a name, in each container in turn, and returns the path."""

    def write(stem, signals, **labels):
        path = stem.with_name(f"{stem.name}.{request.param}")
        WRITERS[request.param](path, signals, labels)
        return path

    return write


@pytest.fixture
def signals():
    return np.random.default_rng(1).poisson(40, (300, 16)).astype(np.int32)


@pytest.fixture
def text(tmp_path):
    """Writes a text file in the test's folder and returns its path."""

    def write(content, name="table.csv"):
        (path := tmp_path / name).write_bytes(content.encode())
        return path

    return write


@pytest.fixture
def warnings_of():
    return lambda data: " ".join(wb.provenance_of(data)["warnings"])


@pytest.fixture(autouse=True)
def _shipped_catalog(monkeypatch, tmp_path):
    monkeypatch.delenv("WORKBENCH_CATALOG", raising=False)
    monkeypatch.chdir(tmp_path)
