"""The slanted-beam analysis on beams of planted width."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import curve_fit

import workbench as wb

SIGMAS = 2.3548


def planted(events, angle=45, fwhm=1.7, azimuth=90, entry=(2, -8), depth_fwhm=None, halo=0.0, seed=0):
    """A beam through 15 mm of LYSO, blurred by `fwhm`; a `halo` share of it is blurred four times as much."""
    rng = np.random.default_rng(seed)
    depth = -np.log1p(rng.random(events) * np.expm1(-0.083 * 15)) / 0.083
    run = depth * np.tan(np.radians(angle)) * np.exp(1j * np.radians(azimuth))
    widths = np.array([fwhm, fwhm, depth_fwhm or fwhm])[:, None] * np.where(rng.random(events) < halo, 4, 1)
    points = [entry[0] + run.real, entry[1] + run.imag, depth] + rng.normal(
        size=(3, events)
    ) * widths / SIGMAS
    return xr.Dataset({name: ("event", values) for name, values in zip("xyz", points, strict=True)})


@given(
    angle=st.floats(20, 60),
    fwhm=st.floats(0.5, 3),
    azimuth=st.sampled_from([0, 90, 180, -90, 33]),
    entry=st.tuples(st.floats(-200, 200), st.floats(-200, 200)),
)
def test_planted_beams_are_recovered_anywhere(angle, fwhm, azimuth, entry):
    found = planted(60_000, angle, fwhm, azimuth, entry)
    result = wb.slanted_beam_resolution(found.assign(z=found.z.clip(0, 15)), angle=angle, bootstrap=0)
    np.testing.assert_allclose(result.fwhm, fwhm, rtol=0.03)
    np.testing.assert_allclose(result.fwhm_interpolated, fwhm, rtol=0.06)
    np.testing.assert_allclose(result.fwtm, 1.8226 * fwhm, rtol=0.05)
    assert float(result.fitted_angle) == pytest.approx(angle, abs=0.7)
    assert np.cos(np.radians(result.azimuth - azimuth)) > 0.9999
    assert (float(result.entry_x), float(result.entry_y)) == pytest.approx(entry, abs=0.25)
    assert not wb.provenance_of(result)["warnings"]


@pytest.mark.parametrize("angle", [20, 30])
def test_a_blur_mostly_in_depth_does_not_narrow_the_outer_slabs(angle):
    result = wb.slanted_beam_resolution(planted(60_000, angle, 0.5, depth_fwhm=4.5), angle, bootstrap=0)
    tilt = np.radians(angle)
    np.testing.assert_allclose(result.fwhm, np.hypot(0.5 * np.cos(tilt), 4.5 * np.sin(tilt)), rtol=0.03)


def test_slabs_come_entrance_first():
    beams = [planted(60_000, fwhm=width, azimuth=-90) for width in (1.5, 1.0, 0.5)]
    depth = planted(60_000, fwhm=1e-9).z
    found = xr.concat([beam.isel(event=depth // 5 == n) for n, beam in enumerate(beams)], "event")
    np.testing.assert_allclose(
        wb.slanted_beam_resolution(found, 45, bootstrap=0).fwhm, [1.5, 1, 0.5], rtol=0.03
    )


def test_with_tails_the_fit_is_the_papers_least_squares():
    result = wb.slanted_beam_resolution(planted(50_000, halo=0.3), 45, bootstrap=0)
    for slab in result.slab.values:
        at = result.sel(slab=slab)
        (_, _, sigma), _ = curve_fit(
            lambda u, a, m, s: a * np.exp(-0.5 * ((u - m) / s) ** 2), at.across, at.profile
        )
        assert float(at.fwhm) == pytest.approx(SIGMAS * abs(sigma), rel=0.01)
        assert float(at.fitted_profile.max()) == pytest.approx(float(at.profile.max()), rel=0.1)


def test_intervals_cover_the_truth():
    truths = {"fwhm": 1.7, "fwhm_interpolated": 1.7, "fwtm": 1.7 * 1.8226, "depth_fwhm": 1.7}
    runs = xr.concat(
        [
            wb.slanted_beam_resolution(planted(2000, seed=n), 45, bootstrap=100, seed=n)[
                [f"{name}_{end}" for name in truths for end in ("low", "high")]
            ]
            for n in range(60)
        ],
        "run",
    )
    for name, truth in truths.items():
        assert 0.88 <= ((runs[f"{name}_low"] < truth) & (truth < runs[f"{name}_high"])).mean() <= 0.99


@pytest.mark.parametrize("angle", [30, 60])
def test_depth_fwhm_leaves_out_the_beam_and_the_in_plane_blur(angle):
    blurs = {"fwhm": np.hypot(1.1, 0.8), "depth_fwhm": np.hypot(2.0, 0.8)}  # a 0.8 mm beam adds to all axes
    result = wb.slanted_beam_resolution(planted(200_000, angle, **blurs), angle, beam_width=0.8, bootstrap=0)
    np.testing.assert_allclose(result.depth_fwhm, 2.0, rtol=0.04)


def test_a_beam_wider_than_its_image_leaves_depth_unresolved():
    result = wb.slanted_beam_resolution(planted(5000), 45, beam_width=3, bootstrap=50)
    assert result.depth_fwhm.isnull().all()
    assert set(wb.flag_names(result.depth_status).values) == {"unresolved"}


def test_a_wrong_depth_scale_shows_in_the_angle():
    found = planted(20_000, fwhm=1)
    result = wb.slanted_beam_resolution(found.assign(z=0.8 * found.z), 45, bootstrap=0)
    assert float(result.depth_scale) == pytest.approx(0.8, abs=0.01)
    assert "times their true size" in wb.provenance_of(result)["warnings"][0]


def test_order_gaps_and_strays_do_not_matter(tmp_path):
    found = planted(20_000)
    clean = wb.slanted_beam_resolution(found, -45, bootstrap=20)
    strays = xr.Dataset({name: ("event", [np.nan, np.inf, 1e6, -400.0] * 10) for name in "xyz"})
    messy = xr.concat([found, strays], "event").sortby("z").rename(event="row")
    np.testing.assert_allclose(wb.slanted_beam_resolution(messy, bootstrap=0).fwhm, clean.fwhm, rtol=0.005)
    wb.save(clean, tmp_path / "slanted.nc")
    xr.testing.assert_identical(wb.load(tmp_path / "slanted.nc"), clean)


@pytest.mark.parametrize(("background", "widening"), [(15_000, 0.03), (60_000, 0.05)])
def test_an_even_background_does_not_hide_the_beam(background, widening):
    decays = np.random.default_rng(1).uniform((-25, -25, 0), (25, 25, 15), (background, 3))
    even = xr.Dataset({name: ("event", values) for name, values in zip("xyz", decays.T, strict=True)})
    beam = planted(30_000, entry=(15, 5))
    result = wb.slanted_beam_resolution(xr.concat([beam, even], "event"), 45, thickness=15, bootstrap=0)
    np.testing.assert_allclose(result.fwhm, 1.7, rtol=widening)
    assert "background" in wb.provenance_of(result)["warnings"][0]


def test_columns_need_no_named_dimension():
    found = planted(2000)
    bare = xr.Dataset({name: found[name].values for name in "xyz"})
    xr.testing.assert_equal(*(wb.slanted_beam_resolution(f, 45, bootstrap=0) for f in (bare, found)))


def test_events_on_one_line_have_no_width():
    result = wb.slanted_beam_resolution(planted(2000, fwhm=0), 45, bootstrap=0)
    assert set(wb.flag_names(result.status).values) == {"fit_failed"}


def test_positions_on_a_grid_still_have_a_width():
    result = wb.slanted_beam_resolution(planted(20_000, fwhm=2).round(0), 45, bootstrap=0)
    np.testing.assert_allclose(result.fwhm, np.hypot(2, SIGMAS / 12**0.5), rtol=0.04)


def test_a_thin_slab_has_a_status_and_no_number():
    found = planted(5000, fwhm=0.6)
    result = wb.slanted_beam_resolution(found.isel(event=found.z < 9).assign_attrs(thickness=15), 45)
    assert wb.flag_names(result.status).values.tolist() == ["good", "good", "too_few_events"]
    assert result[["fwhm", "fwhm_low", "fwtm", "depth_fwhm"]].isel(slab=2).to_array().isnull().all()


def test_a_few_deep_events_show_a_thickness_that_is_not_stated():
    found = planted(3000, fwhm=0.6)
    kept = (found.z < 9) | (np.arange(3000) < 100)
    result = wb.slanted_beam_resolution(found.isel(event=kept), 45, bootstrap=0)
    assert wb.flag_names(result.status).values.tolist() == ["good", "good", "too_few_events"]


@pytest.mark.parametrize("gap", [2.5, 4, 6])
def test_two_beams_are_not_given_one_width(gap):
    found = xr.concat([planted(5000, fwhm=0.8, entry=(0, y), seed=int(y)) for y in (0, gap)], "event")
    result = wb.slanted_beam_resolution(found, 45, bootstrap=0)
    assert result.fwhm.isnull().all()
    assert (result.status != 0).all()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda found: planted(5000, angle=0), "perpendicular"),
        (lambda found: planted(5000, angle=8), "its events lean 8°"),
        (lambda found: planted(300, angle=0, fwhm=6), "perpendicular"),
        (lambda found: found.assign(y=("event", np.random.default_rng(9).uniform(-25, 25, 5000))), "flood"),
        (lambda found: found.assign(z=found.z * np.nan), "2-D model"),
        (lambda found: found.assign(z=found.z * 0 + 7.5), "one depth"),
        (lambda found: found.assign(z=found.z - 7.5), "entrance face"),
        (lambda found: found.drop_vars("z"), "needs z"),
        (lambda found: found.isel(event=slice(20)), "got 20"),
        (lambda found: found.isel(event=slice(0)), "none of the 0"),
        (lambda found: found.x, "Dataset"),
    ],
)
def test_bad_events_are_refused(spoil, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.slanted_beam_resolution(spoil(planted(5000)), angle=45)


@pytest.mark.parametrize("angle", [0, 0.785, 90, np.nan, "45"])
def test_bad_angles_are_refused(angle):
    with pytest.raises(wb.WorkbenchError, match="angle"):
        wb.slanted_beam_resolution(planted(500), angle=angle)
