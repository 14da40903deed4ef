import numpy as np
import pytest
import xarray as xr

import workbench as wb
from workbench.simulate import Module, module_events, module_flood


@pytest.fixture(scope="session")
def module():
    """Not square, so that rows and columns cannot be confused; its peaks lie apart."""
    return Module(rows=10, cols=12, pixels=240, sensors=12)


@pytest.fixture(scope="session")
def flood(module):
    return module_flood(module)


@pytest.fixture(scope="session")
def events(module):
    return module_events(module)


@pytest.fixture(scope="session")
def crystals(events):
    return wb.map_crystals(events)


@pytest.fixture(scope="session")
def as_flood():
    """Makes a flood of a bare image, with true peaks x + iy as (row, column) if they are given."""

    def make(counts, peaks=None, alive=True):
        flood = xr.Dataset({"counts": (("pixel_y", "pixel_x"), counts)})
        if peaks is None:
            return flood
        truth = {"true_peak_x": peaks.real, "true_peak_y": peaks.imag, "alive": np.isfinite(peaks) & alive}
        flood = flood.assign({name: (("j", "i"), values) for name, values in truth.items()})
        return flood.assign_attrs(rows=peaks.shape[0], cols=peaks.shape[1])

    return make


@pytest.fixture(scope="session")
def drawn(as_flood):
    """Draws Gaussian peaks on a grid of x and y, independently of the simulator."""

    def draw(x, y, counts=2000.0, sigma=2.5, side=256):
        peaks = np.add.outer(1j * np.asarray(y), x)
        counts = np.broadcast_to(counts, peaks.shape)
        down, across = (np.exp(-0.5 * (np.subtract.outer(at, np.arange(side)) / sigma) ** 2) for at in (y, x))
        mean = (down.T / down.sum(axis=1)) @ counts @ (across.T / across.sum(axis=1)).T
        return as_flood(np.random.default_rng(0).poisson(mean + 0.02), peaks, counts > 0)

    return draw
