"""The paper's steps, against plain references and planted mixtures."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.interpolate import RegularGridInterpolator

import workbench as wb
from workbench import monolithic
from workbench.monolithic.paper_steps import expectation_maximisation


@pytest.fixture(scope="module")
def beam():
    events = wb.simulate.scan(wb.simulate.Camera(scatter=False), events=900, positions=[(3, 3)], seed=1)
    return wb.events.energy_window(events, (0.6, 2))


@given(st.floats(1, 40), st.floats(0.01, 0.5), st.integers(2, 30))
def test_depths_follow_a_truncated_exponential(thickness, attenuation, bins):
    law, edges = (
        stats.truncexpon(attenuation * thickness, scale=1 / attenuation),
        np.linspace(0, thickness, bins + 1),
    )
    np.testing.assert_allclose(
        monolithic.depth_prior(edges, attenuation), np.diff(law.cdf(edges)), atol=1e-12
    )
    depths = monolithic.depth_from_rank(-np.arange(bins), thickness, attenuation)
    np.testing.assert_allclose(depths[::-1], law.ppf((np.arange(bins) + 0.5) / bins), rtol=1e-6)


@pytest.mark.parametrize(
    ("material", "energy", "published"),
    [("LSO", 511, 0.087), ("BGO", 511, 0.096), ("NaI(Tl)", 511, 0.034), ("nai", 140, 0.264)],
)
def test_attenuation_agrees_with_the_textbooks(material, energy, published):
    assert monolithic.attenuation_of(material, energy) == pytest.approx(published, rel=0.04)


def test_a_formula_scales_with_its_density():
    assert monolithic.attenuation_of("Lu2SiO5", density=3.7) == pytest.approx(
        monolithic.attenuation_of("LSO") / 2
    )


@pytest.mark.parametrize("embedding", ["lle", "pca"])
def test_the_embedding_recovers_depth(beam, embedding):
    found = monolithic.depth_embedding(beam, embedding=embedding)
    assert abs(found["depth"] - found["true_z"]).mean() < 1.3
    occupancy = np.bincount(found["depth_bin"]) / beam.sizes["event"]
    np.testing.assert_allclose(occupancy, found["depth_prior"], atol=2 / beam.sizes["event"])
    points = monolithic.manifold(beam, embedding)
    assert points.sizes == {"event": beam.sizes["event"], "component": 3}
    assert abs(stats.spearmanr(points[:, 0], beam["true_z"]).statistic) > 0.8


def test_eq_12_climbs_to_a_planted_mixture():
    rng = np.random.default_rng(0)
    truth, prior = rng.uniform(5, 40, (3, 8)), np.array([0.5, 0.3, 0.2])
    counts = rng.poisson(truth[rng.choice(3, 6000, p=prior)])
    fitted = expectation_maximisation(counts, 0.5 * truth + 10, prior)
    np.testing.assert_allclose(fitted.means, truth, rtol=0.05)
    assert np.all(np.diff(fitted.trace) >= 0)
    each = stats.poisson.logpmf(counts[:, None], fitted.means).sum(axis=2)
    assert fitted.trace[-1] == pytest.approx(special.logsumexp(each, axis=1, b=prior).mean())


def test_the_labelled_em_keeps_the_light_of_its_beam(beam):
    refined = monolithic.mixture_em(beam, monolithic.depth_embedding(beam))
    assert refined["log_likelihood"][-1] > refined["log_likelihood"][0]
    mean = (refined["response"] * refined["depth_prior"]).sum("k")
    np.testing.assert_allclose(mean, monolithic.mean_response(beam)["response"], rtol=0.08)


def test_the_papers_methods_locate_events_but_less_well_than_the_default(scan, model, flood, errors):
    best, few = errors(model, flood), scan.isel(event=slice(None, None, 3))
    embedded, refined = (errors(wb.calibrate(few, method=m), flood) / best for m in ("embedding", "paper"))
    assert np.all((embedded > 1) & (embedded < 1.6))
    assert embedded[1] < refined[1] < 3


def test_upsampling_is_trilinear(model):
    fine = monolithic.upsample(model, (21, 50, 7))
    plain = RegularGridInterpolator(
        [model[n].values for n in "xyz"], model["response"].values[4].astype(float)
    )
    nodes = tuple(np.meshgrid(*(fine[n].values for n in "xyz"), indexing="ij"))
    np.testing.assert_allclose(fine["response"][4], plain(nodes), rtol=1e-5)
