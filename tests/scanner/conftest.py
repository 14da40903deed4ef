"""A small scanner of each kind."""

import shutil

import numpy as np
import pytest
import xarray as xr

import workbench as wb

SIZE = 6  # crystals along each side


def module_of(number, **changes):
    return wb.simulate.Module(**{"rows": SIZE, "cols": SIZE, "pixels": 120, "layout": number} | changes)


@pytest.fixture(scope="session")
def flood_of():
    def flood(number, seed=None, **changes):
        seed = number if seed is None else seed
        return wb.simulate.module_flood(module_of(number, **changes), seed=seed)["counts"].values

    return flood


@pytest.fixture(scope="session")
def events_of():
    return lambda number, seed=0, **changes: wb.simulate.module_events(
        module_of(number, **changes), 50_000, seed
    )


@pytest.fixture(scope="session")
def first_ring(tmp_path_factory, flood_of):
    folder = tmp_path_factory.mktemp("ring")
    for number in range(4):
        np.save(folder / f"m{number}.npy", flood_of(number))
    return folder


@pytest.fixture
def ring(first_ring, tmp_path):
    """A folder of the floods m0.npy to m3.npy, which the test may change."""
    return shutil.copytree(first_ring, tmp_path / "ring")


@pytest.fixture(scope="session")
def maps(first_ring):
    return wb.scanner.map_modules(first_ring, SIZE, SIZE)


@pytest.fixture(scope="session")
def scans():
    """Two cameras' scans, of different numbers of beams."""
    return {
        name: wb.simulate.scan(wb.simulate.Camera(serial=n), beams=(7 + n, 7), events=300, seed=n)
        for n, name in enumerate(["left", "right"])
    }


@pytest.fixture(scope="session")
def models(scans):
    return wb.scanner.calibrate_modules(scans)


@pytest.fixture(scope="session")
def model(models):
    return wb.scanner.select_module(models, "left")


@pytest.fixture(scope="session")
def assert_same():
    """Equal in every value, type and attribute, but for when and in how many runs they were made."""

    def check(first, second):
        timeless = dict.fromkeys(["created", "modules_created", "modules_reused"], "")
        first, second = (each.assign_attrs(timeless) for each in (first, second))
        xr.testing.assert_identical(first, second)
        types = [
            {n: a.dtype for n, a in each.variables.items() if a.dtype.kind in "biuf"}
            for each in (first, second)
        ]
        assert types[0] == types[1]

    return check
