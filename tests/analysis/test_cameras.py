"""Cameras that the paper only proposes, calibrated from bare signals and judged against the true response."""

import pytest

import workbench as wb
from workbench import analysis, simulate

SMALL = {"width_x": 37.5, "width_y": 37.5, "rows": 6, "cols": 6}
SPECT = {"material": "NaI", "energy": 140.5, "light_yield": 38, "efficiency": 0.25}
CAMERAS = {
    "spect": simulate.Camera(**SMALL, **SPECT, thickness=9.5),
    "spect, where one photon in 30 reaches the last third": simulate.Camera(**SMALL, **SPECT, thickness=19),
    "entrance face": simulate.Camera(**SMALL, sensors="entrance", window=1.5),
    "both faces": simulate.Camera(**SMALL, sensors="both", thickness=20, window=1, gain_spread=0.15),
}


@pytest.mark.parametrize("camera", CAMERAS.values(), ids=CAMERAS)
def test_errors_are_near_those_of_the_true_response(camera):
    scan = simulate.scan(camera, (12, 12), 800)[["signals", "beam_x", "beam_y"]].drop_attrs()
    model = wb.calibrate(scan, thickness=camera.thickness, material=camera.material, energy=camera.energy)
    assert model.attrs["sensors"] == camera.sensors

    flood = simulate.flood(camera, 10_000, seed=1)
    flood = flood.isel(event=flood.true_energy > 0.98 * camera.energy)
    found, best = (wb.locate(m, flood) for m in (model, simulate.true_model(camera, (49, 49, 21))))
    ours, limit = analysis.position_errors(found), analysis.position_errors(best)
    for name in ("overall_mean_error", "overall_median_error", "overall_mean_abs_depth_error"):
        assert ours[name] < 1.15 * limit[name]
    assert float(analysis.energy_resolution(found).peak) == pytest.approx(camera.energy, rel=0.02)
