"""Errors, spectra and cuts on events with planted faults."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench import analysis
from workbench.analysis.groups import Groups


def planted(each=2000, seed=0):
    """Six beams, biased by a tenth of their x and blurred by 0.5 mm; depth errors grow with depth."""
    rng = np.random.default_rng(seed)
    beam_x, beam_y = (rng.permutation(6 * each) % 6 // [[2], [1]] % [[3], [2]] - 1) * 10.0
    true_z = -np.log1p(rng.random(6 * each) * np.expm1(-0.083 * 15)) / 0.083
    dx, dy, dz = rng.normal(size=(3, 6 * each))
    values = {"x": 1.1 * beam_x + 0.5 * dx, "y": beam_y + 0.5 * dy, "z": true_z + (0.3 + 0.05 * true_z) * dz}
    values |= {"beam_x": beam_x, "beam_y": beam_y, "true_z": true_z}
    return xr.Dataset(
        {name: ("event", v) for name, v in values.items()}, attrs={"thickness": 15, "attenuation": 0.083}
    )


@given(st.lists(st.tuples(st.integers(0, 5), st.floats(-1e3, 1e3)), max_size=40))
def test_group_quantiles_are_numpys(pairs):
    index, values = np.reshape(pairs, (-1, 2)).T
    expected = [
        np.quantile(values[index == n], [0.25, 0.5]) if n in index else [np.nan] * 2 for n in range(6)
    ]
    np.testing.assert_allclose(
        Groups(index.astype(int), 6).quantiles(values, (0.25, 0.5)).T, expected, atol=1e-9
    )


def test_beam_errors_are_equations_19_to_21(tmp_path):
    found = planted()
    found["x"][::7] = np.nan
    result = wb.beam_errors(found)
    table = found.to_dataframe().dropna()
    for n in range(6):
        at = result.isel(beam=n)
        beam = table[(table.beam_x == float(at.beam_x)) & (table.beam_y == float(at.beam_y))]
        distance = np.hypot(beam.x - beam.beam_x, beam.y - beam.beam_y)
        expected = {
            "bias": np.hypot((beam.x - beam.beam_x).mean(), (beam.y - beam.beam_y).mean()),
            "spread": np.sqrt(beam.x.var(ddof=0) + beam.y.var(ddof=0)),
            "depth_error": np.sqrt(((beam.z - beam.true_z) ** 2).mean()),
            "mean_error": distance.mean(),
            "median_error": distance.median(),
            "events": len(beam),
        }
        assert {name: float(at[name]) for name in expected} == pytest.approx(expected)
    np.testing.assert_allclose([result.fwhm_x, result.fwhm_y], 0.5 * 2.355, rtol=0.08)
    assert (float(result.mean_bias), float(result.max_bias)) == pytest.approx((2 / 3, 1), abs=0.03)
    np.testing.assert_allclose(analysis.beam_map(result.bias_x), [[-1, 0, 1]] * 2, atol=0.05)
    assert result.picture.sum() > 0.95 * len(table)
    wb.save(result, tmp_path / "errors.nc")
    xr.testing.assert_identical(wb.load(tmp_path / "errors.nc"), result)


def test_errors_against_depth_keep_bias_and_spread_apart():
    result = wb.beam_errors(planted(5000))
    np.testing.assert_allclose(result.depth_error_by_depth, 0.3 + 0.05 * result.depth, rtol=0.06)
    np.testing.assert_allclose(result.spread_by_depth, 0.5 * 2**0.5, rtol=0.04)
    np.testing.assert_allclose(result.bias_by_depth, (2 / 3) ** 0.5, rtol=0.06)


@pytest.mark.parametrize(
    ("spoil", "status"),
    [
        (lambda found: found.assign(z=found.z * np.nan), "no_depth"),
        (lambda found: found.drop_vars(["z", "true_z"]), "no_depth"),
        (lambda found: found.drop_vars("true_z"), "no_true_depth"),
    ],
)
def test_a_missing_depth_error_says_why(spoil, status):
    result = wb.beam_errors(spoil(planted(100)))
    assert wb.flag_names(result.depth_status) == status
    assert result.depth_error.isnull().all()
    assert result.bias.notnull().all()


def test_one_beam_may_state_its_position_once():
    found = planted(500)
    beam = found.isel(event=(found.beam_x == 10) & (found.beam_y == 0)).chunk(event=100)
    assert wb.beam_errors(beam.assign(beam_x=10, beam_y=0)).bias.item() == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("analyse", [wb.beam_errors, analysis.efficiency_curve])
def test_lazy_events_are_located_once(analyse):
    found, calls = planted(100).assign(chi2=lambda events: abs(events.z)), []

    def locate(block):
        calls.append(1)
        return block

    lazy = found.chunk().map_blocks(locate, template=found.chunk())
    xr.testing.assert_allclose(analyse(lazy), analyse(found))
    assert len(calls) == 1


def test_thin_beams_are_flagged_and_left_out():
    found = planted(200)
    stray = found.isel(event=[0, 1, 2]).assign(
        beam_x=("event", [40.0, 40, 60]), beam_y=("event", [0.0, 0, 0])
    )
    stray["x"][2] = np.nan
    result = wb.beam_errors(xr.concat([found, stray], "event"))
    assert sorted(wb.flag_names(result.status).values) == ["few_events", *["good"] * 6, "no_events"]
    assert result.max_bias < 1.2
    assert "2 of 8 beams" in wb.provenance_of(result)["warnings"][0]


def test_floods_and_scattered_beams_are_grouped_in_cells():
    x, y, dx, dy = np.random.default_rng(0).uniform(-20, 20, (4, 8000))
    flood = xr.Dataset(
        {
            n: ("event", v)
            for n, v in {"x": x + 1 + dx / 40, "y": y + dy / 40, "true_x": x, "true_y": y}.items()
        }
    )
    for result in (
        analysis.position_errors(flood, 4),
        wb.beam_errors(flood.rename(true_x="beam_x", true_y="beam_y"), 4),
    ):
        np.testing.assert_allclose(analysis.beam_map(result.bias), np.ones((4, 4)), atol=0.05)
        assert float(result.mean_spread) == pytest.approx(6**-0.5, rel=0.02)


def test_depth_histogram_tells_right_depths_from_reversed_ones():
    found = planted()
    right, flipped = (analysis.depth_histogram(found.assign(z=z)) for z in (found.true_z, 15 - found.true_z))
    assert right.distance < 0.02
    assert float(right.mean_depth) == pytest.approx(float(right.expected_mean_depth), abs=0.1)
    assert not wb.provenance_of(right)["warnings"]
    assert "reversed" in wb.provenance_of(flipped)["warnings"][0]


def spectrum(peak_share=0.5, events=60_000):
    rng = np.random.default_rng(0)
    true = np.where(rng.random(events) < peak_share, 511, rng.uniform(50, 340, events))
    energy = true * rng.normal(1, 0.1 / 2.355, events)
    amplitude = 3 * energy * rng.normal(1, 0.15 / 2.355, events)
    return xr.Dataset(
        {"energy": ("event", energy), "amplitude": ("event", amplitude)}, attrs={"source_energy": 511}
    )


def test_energy_resolution_before_and_after():
    result = analysis.energy_resolution(spectrum())
    np.testing.assert_allclose(result.resolution, [np.hypot(0.1, 0.15), 0.1], rtol=0.03)
    np.testing.assert_allclose(result.resolution_interpolated, result.resolution, rtol=0.04)
    assert (float(result.peak), float(result.amplitude_peak)) == pytest.approx((511, 1533), rel=0.005)
    assert analysis.in_photopeak(spectrum()).sizes["event"] == pytest.approx(30_000, rel=0.02)


def test_a_tighter_cut_removes_the_badly_placed():
    found = planted()
    bad = np.arange(found.sizes["event"]) % 4 == 0
    found = found.assign(
        x=found.beam_x + 5 * bad, y=found.beam_y, chi2=("event", np.linspace(0, 1, len(bad)) + 2 * bad)
    )
    curve = analysis.efficiency_curve(found, [1, 0.9, 0.75, 0.001])
    np.testing.assert_allclose(curve.mean_error, [1.25, 5 * 0.15 / 0.9, 0, np.nan])
    assert curve.events.values.tolist() == [12_000, 10_800, 9000, 12]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda found: wb.beam_errors(found.drop_vars("beam_x")), "beam_x"),
        (lambda found: wb.beam_errors(found.assign(x=found.x * np.nan)), "finite x"),
        (lambda found: wb.beam_errors(found.assign(x=found.x.astype(str))), "one number per event"),
        (lambda found: wb.beam_errors(found.isel(event=[])), "none of the 0"),
        (lambda found: analysis.depth_histogram(found.assign(z=found.z * np.nan)), "2-D model"),
        (lambda found: analysis.depth_histogram(found.drop_attrs()), "thickness"),
        (lambda found: analysis.efficiency_curve(found), "chi2"),
        (lambda found: analysis.efficiency_curve(found.assign(chi2=found.x), [80]), "from 0 to 1"),
        (lambda found: analysis.energy_resolution(spectrum(0)), "no photopeak"),
        (lambda found: analysis.energy_resolution(spectrum(), energy=200), "no photopeak"),
        (lambda found: analysis.in_photopeak(spectrum(), (900, 1000)), "None of the"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        call(planted(50))
