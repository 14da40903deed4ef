"""One small simulated camera, its calibration, and errors against truth."""

import numpy as np
import pytest

import workbench as wb


@pytest.fixture(scope="session")
def camera():
    return wb.simulate.Camera(width_x=32, width_y=26, thickness=12, rows=5, cols=6)


@pytest.fixture(scope="session")
def scan(camera):
    return wb.simulate.scan(camera, (11, 9), 1000, seed=1)


@pytest.fixture(scope="session")
def flood(camera):
    return wb.simulate.flood(camera, 12_000, seed=2)


@pytest.fixture(scope="session")
def model(scan):
    return wb.calibrate(scan)


@pytest.fixture(scope="session")
def errors():
    """Mean and median distance in x-y and mean depth error of a flood's fully absorbed events."""

    def measure(model, flood):
        absorbed = abs(flood["true_energy"].values / flood.attrs.get("energy", 511) - 1) < 11 / 511
        found = wb.locate(model, flood.isel(event=absorbed))
        distance = np.hypot(found["x"] - found["true_x"], found["y"] - found["true_y"]).values
        return np.array(
            [distance.mean(), np.median(distance), abs(found["z"] - found["true_z"]).values.mean()]
        )

    return measure
