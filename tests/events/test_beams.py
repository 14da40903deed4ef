"""Grouping events by beam, and drawing from a long run."""

import numpy as np
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.events.beams import draw_events, group_beams

places = st.lists(st.tuples(*2 * [st.sampled_from([-1.5, -0.0, 0.0, 2.0, np.nan])]), min_size=1, max_size=60)


@given(places)
def test_groups_equal_a_plain_dictionary(points):
    expected = {}
    for event, point in enumerate(points):
        if np.isfinite(point).all():
            expected.setdefault(point, []).append(event)
    beams = group_beams(np.array([complex(*point) for point in points], np.complex64))
    assert [tuple(position) for position in beams.positions] == sorted(expected)
    assert [beams[b].tolist() for b in range(len(beams))] == [expected[key] for key in sorted(expected)]


@given(st.integers(1, 300), st.integers(1, 300))
def test_thinning_is_even_over_the_run(size, most):
    kept = group_beams(np.zeros(size, np.complex64)).thinned(most)[0]
    gaps = np.diff(kept, append=size)
    assert len(kept) == min(size, most)
    assert np.ptp(gaps) <= 1 <= gaps.min()


def test_a_lazy_scan_gives_each_beam_its_share_from_all_of_its_run():
    x = np.repeat([0.0, 1.0, 2.0], [1_500_000, 700_000, 50])
    events = xr.Dataset(
        {"beam_x": ("event", x), "beam_y": ("event", 0 * x), "n": ("event", np.arange(len(x)))}
    )
    drawn = draw_events(events.chunk(event=300_000), 3000)
    assert np.unique(drawn["beam_x"], return_counts=True)[1].tolist() == [1000, 1000, 50]
    assert set(np.diff(drawn["n"][:1000])) == {1500}


def test_the_nearest_beam_is_selected():
    events = xr.Dataset({"beam_x": ("event", [3, 0, np.nan, 3]), "beam_y": ("event", [1, 0, 0, 1])})
    assert wb.events.select_beam(events, 2, 2)["beam_x"].values.tolist() == [3, 3]
    assert wb.events.beam_index(events).values.tolist() == [1, 0, -1, 1]
