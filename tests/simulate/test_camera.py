"""The camera simulator against the physics that it claims, worked out independently."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import workbench as wb
from workbench import simulate
from workbench.simulate import Camera, kernels

IDEAL = Camera(scatter=False, light_spread=0)


def counted_solid_angle(point, camera):
    """Each sensor's share of the light, by summing cos / r^2 over small patches of it."""
    patches = 60
    x, y = (
        ((np.arange(n)[:, None] + 0.5 + camera.fill * ((np.arange(patches) + 0.5) / patches - 0.5)) / n - 0.5)
        * width
        for n, width in ((camera.cols, camera.width_x), (camera.rows, camera.width_y))
    )
    area = camera.fill**2 * camera.width_x * camera.width_y / (camera.rows * camera.cols * patches**2)
    plane = camera.thickness + camera.window + 0.1

    def images(place, width):
        side = camera.side_reflectivity
        return [(place, 1), (width - place, side), (-width - place, side)]

    share = 0
    for height, mirror in ((plane - point[2], 1), (plane + point[2], camera.reflectivity)):
        for px, a in images(point[0], camera.width_x):
            for py, b in images(point[1], camera.width_y):
                square = (y[:, :, None, None] - py) ** 2 + (x - px) ** 2 + height**2
                share = share + mirror * a * b * (height / square**1.5).sum((1, 3)) * area / (4 * np.pi)
    return share.ravel()


@pytest.mark.parametrize(
    "camera",
    [
        Camera(),
        Camera(
            width_x=30,
            width_y=44,
            rows=5,
            cols=3,
            fill=0.8,
            window=2,
            reflectivity=0.7,
            side_reflectivity=0.4,
        ),
    ],
)
def test_response_is_the_solid_angle(camera):
    model = simulate.true_model(camera, (12, 10, 8))
    for node in ({"i": 0, "j": 9, "k": 0}, {"i": 4, "j": 3, "k": 5}, {"i": 11, "j": 6, "k": 3}):
        at = model.isel(node)
        share = counted_solid_angle([float(at[name]) for name in "xyz"], camera)
        np.testing.assert_allclose(at.response, share * camera.light_yield * camera.efficiency, rtol=0.01)
    assert (model.x[0], model.y[-1], model.z[0], model.z[-1]) == (
        -camera.width_x / 2,
        camera.width_y / 2,
        0,
        15,
    )


def test_default_camera_has_the_papers_light():
    light = 511 * simulate.true_model(Camera(), (3, 3, 3)).response.sum("detector")
    assert 800 < light[1, 1, 1] < 1000


def test_entrance_sensors_mirror_back_sensors():
    back, front = (simulate.true_model(Camera(sensors=s), (5, 5, 6)) for s in ("back", "entrance"))
    np.testing.assert_allclose(front.response, back.response[..., ::-1], rtol=1e-4)
    both = simulate.true_model(Camera(sensors="both"), (5, 5, 6))
    np.testing.assert_allclose(both.response[64:], both.response[:64, ..., ::-1], rtol=1e-4)
    assert both.sensor_z.values[[0, 64]].tolist() == [15, 0]


@pytest.mark.parametrize(
    ("material", "energy", "angle"), [("LYSO", 511, 0), ("NaI", 140, 0), ("BGO", 511, -50)]
)
def test_depths_follow_beer_lambert(material, energy, angle):
    run = simulate.slanted(Camera(material=material, energy=energy), 5000, angle, along="x", entry=(9, 2))
    assert run.attenuation == pytest.approx(wb.monolithic.attenuation_of(material, energy))
    rate = run.attenuation / np.cos(np.radians(angle))
    assert stats.kstest(run.true_z, stats.truncexpon(15 * rate, scale=1 / rate).cdf).pvalue > 0.001
    across = (run.true_x - 9) * np.cos(np.radians(angle)) - run.true_z * np.sin(np.radians(angle))
    assert float(across.mean()) == pytest.approx(0, abs=0.02)
    assert 2.355 * float(across.std()) == pytest.approx(0.6, rel=0.04)


def test_scatter_angles_follow_klein_nishina():
    rng = np.random.default_rng(0)
    cosines = [kernels.klein_nishina(rng, 511.0)[0] for _ in range(3000)]
    grid = np.linspace(-1, 1, 2001)
    cumulative = np.cumsum((3 - 3 * grid + 3 * grid**2 - grid**3) / (2 - grid) ** 3)  # the law at 511 keV
    assert stats.kstest(cosines, lambda c: np.interp(c, grid, cumulative / cumulative[-1])).pvalue > 0.001


def test_scatter_agrees_with_geant4(geant4):
    theirs, ours = np.load(geant4 / "flood.npz"), simulate.flood(Camera(), 20_000)
    single = [np.mean(run["true_sites"][run["true_energy"] > 500] == 1) for run in (theirs, ours)]
    assert float(single[1]) == pytest.approx(single[0], abs=0.04)
    assert ours.true_energy.max() <= 511.001
    assert (
        ours.true_energy.where((ours.true_sites == 1) & (ours.true_energy < 510)).max() < 340.7
    )  # Compton edge


@pytest.mark.parametrize("mean", [0.05, 3, 39, 41, 500])
def test_counts_are_poisson(mean):
    counts = np.full(100_000, mean, np.float32)
    kernels.count_photons(np.random.default_rng(1), counts)
    values = np.arange(counts.max() + 1)
    assert (
        np.abs(
            np.cumsum(np.bincount(counts.astype(int))) / len(counts) - stats.poisson(mean).cdf(values)
        ).max()
        < 0.006
    )


def test_events_scatter_about_the_true_model_with_their_electronics():
    camera = replace(
        IDEAL, adc_scale=5, gain_spread=0.2, pedestal=100, pedestal_spread=9, noise=12, digitised=True
    )
    run, model = simulate.flood(camera, 4000), simulate.true_model(camera, (129, 129, 13))
    run = run.isel(event=run.true_z < 10)
    response = model.response.swap_dims(i="x", j="y", k="z").interp(x=run.true_x, y=run.true_y, z=run.true_z)
    pulls = (run.signals - run.pedestal - 511 * response) / np.sqrt(
        511 * response * model.photoelectron + 144
    )
    assert run.signals.dtype == np.int16
    assert abs(pulls.mean("event")).max() < 0.1
    assert float(pulls.std()) == pytest.approx(1, abs=0.02)


def test_intrinsic_spread_widens_the_photopeak():
    run = simulate.scan(replace(IDEAL, light_spread=0.2, thickness=1), positions=[(0, 0)], events=4000)
    total = run.signals.sum("detector").astype(float)
    assert 2.355 * np.sqrt(total.var() - total.mean()) / total.mean() == pytest.approx(0.2, rel=0.05)


def test_dead_channels_thresholds_and_saturation():
    run = simulate.flood(Camera(dead=[5], pedestal=20, threshold=4, saturation=90), 2000)
    assert (run.signals.sel(detector=5) == 0).all()
    assert run.signals.max() == 90
    assert run.signals.where(run.signals > 0).min() == 24 == run.threshold[0]
    assert run.zero_suppressed == 1


def test_background_noise_and_the_high_line():
    run = simulate.scan(Camera(background=0.3, noise_triggers=0.1, high_line=0.2), (1, 1), 10_000)
    of = {
        name: run.isel(event=wb.flag_names(run.true_origin) == name)
        for name in ("background", "noise", "high_line")
    }
    assert [part.sizes["event"] / 10_000 for part in of.values()] == pytest.approx([0.3, 0.1, 0.2], abs=0.02)
    assert float(of["background"].true_x.std()) == pytest.approx(50 / 12**0.5, rel=0.05)
    assert 597 < of["background"].true_energy.median() < of["background"].true_energy.max() < 1190
    assert (of["noise"].signals == 0).all()
    assert of["noise"].true_z.isnull().all()
    assert float(of["high_line"].true_energy.max()) == pytest.approx(1274.5)


def test_a_seed_fixes_the_run_whatever_the_threads(tmp_path):
    runs = []
    for count in (1, 3):
        with wb.threads(count):
            runs.append(simulate.scan(Camera(), (3, 2), 3000, seed=4, pitch=10))
    xr.testing.assert_equal(*runs)
    assert not runs[0].signals.equals(simulate.scan(Camera(), (3, 2), 3000, seed=5, pitch=10).signals)
    assert (np.unique(runs[0].beam_x).tolist(), np.unique(runs[0].beam_y).tolist()) == ([-10, 0, 10], [-5, 5])
    wb.save(runs[0], tmp_path / "scan.nc")
    xr.testing.assert_identical(wb.load(tmp_path / "scan.nc"), runs[0])
    assert wb.provenance_of(runs[0])["simulated"]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Camera(thickness=0), "thickness"),
        (lambda: Camera(rows=2.5), "rows"),
        (lambda: Camera(sensors="side"), "back, entrance, both"),
        (lambda: Camera(dead=(64,)), "dead channel"),
        (lambda: Camera(background=0.7, high_line=0.7), "background"),
        (lambda: simulate.flood(Camera(material="cheese")), "Unknown material"),
        (lambda: simulate.flood(Camera(energy=1e12)), "energy"),
        (lambda: simulate.flood(Camera(), 0), "events"),
        (lambda: simulate.flood(Camera(), 10**10), "limit"),
        (lambda: simulate.flood("LYSO"), "Camera"),
        (lambda: simulate.scan(Camera(), 16), "beams"),
        (lambda: simulate.scan(Camera(), positions=[(40, 0)]), "misses the crystal"),
        (lambda: simulate.scan(Camera(), positions=[1, 2, 3]), "pairs"),
        (lambda: simulate.slanted(Camera(), angle=90), "angle"),
        (lambda: simulate.true_model(Camera(), (5, 5, 1)), "nodes"),
    ],
)
def test_bad_requests_name_their_cause(call, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        call()
