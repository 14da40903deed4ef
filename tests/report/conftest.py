import pytest

import workbench as wb
from workbench import simulate


@pytest.fixture(scope="package")
def camera():
    """A small camera's scan and model, and the located events of a flood and of a slanted beam."""
    truth = simulate.Camera()
    scan = simulate.scan(truth, beams=(10, 10), events=300)
    model = wb.calibrate(scan)
    return {
        "scan": scan,
        "model": model,
        "flood": wb.locate(model, simulate.flood(truth, 5000)),
        "slanted": wb.locate(model, simulate.slanted(truth, 5000)),
    }


@pytest.fixture(scope="package")
def module():
    """A small module's events and their map."""
    events = simulate.module_events(simulate.Module(rows=6, cols=9))
    return {"events": events, "crystals": wb.map_crystals(events)}
