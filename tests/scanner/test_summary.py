"""The summary, plots and report find what was planted."""

import holoviews as hv
import numpy as np
import pytest

import workbench as wb
from workbench import scanner
from workbench.plots.scanner import module_at, module_grid, module_ranking, scanner_figures

NAMES = [f"ring{ring}_block{block}" for ring in (1, 2) for block in (0, 5, 10)]
WARM, BLURRED, DARK, MOVED, EMPTY, PLAIN = NAMES


@pytest.fixture(scope="module")
def stacks(events_of):
    """Six equal modules; and the same later, each but one with its own fault."""
    earlier = scanner.map_modules(dict.fromkeys(NAMES, events_of(0)))
    again = events_of(0, seed=1)
    spacing = np.diff(again["true_peak_x"].transpose("i", "j"), axis=0).mean()
    later = {
        WARM: again.assign(amplitude=again["amplitude"] * 1.08),
        BLURRED: events_of(0, seed=1, resolution=0.22),
        DARK: again.assign(amplitude=again["amplitude"] * 0.5),
        MOVED: again.assign(flood_x=again["flood_x"] + 0.4 * spacing),
        EMPTY: again.head(event=0),
        PLAIN: again,
    }
    return scanner.map_modules(later), earlier


@pytest.fixture(scope="module")
def summary(stacks):
    return scanner.summarise_modules(*stacks)


def test_planted_faults_are_measured_and_come_first(summary):
    table = summary.to_pandas()
    assert (table.index[0], table.index[1], table.index[-1]) == (EMPTY, DARK, PLAIN)
    assert table["verdict"].tolist() == ["failed", *["review"] * 4, "good"]
    assert table.loc[[WARM, DARK, PLAIN], "gain_change"].tolist() == pytest.approx([8, -50, 0], abs=0.6)
    assert table.loc[[WARM, DARK], "gain"].tolist() == pytest.approx([1.08, 0.5], abs=0.01)
    assert table.loc[[BLURRED, PLAIN], "energy_resolution"].tolist() == pytest.approx([22, 13], rel=0.06)
    assert table.loc[[MOVED, PLAIN], "peak_shift"].tolist() == pytest.approx([40, 0], abs=3)
    assert table.loc[MOVED, "moved_crystals"] == 36
    assert "Energy resolution" in table.loc[BLURRED, "verdict_reason"]
    assert table.loc[EMPTY, scanner_figures(summary)].isna().all()


def test_without_an_earlier_stack_only_outliers_stand_out(stacks):
    table = scanner.summarise_modules(stacks[0]).to_pandas()
    assert set(table.index[table["verdict"] == "review"]) == {BLURRED, DARK}
    assert "gain_change" not in table


def test_modules_are_matched_by_name(stacks, models):
    later, earlier = stacks
    summary = scanner.summarise_modules(later.drop_sel(module=WARM), earlier.isel(module=[5, 2, 0]))
    assert summary["gain_change"].dropna("module")["module"].values.tolist() == [DARK, PLAIN]
    assert f"Only the earlier stack has {WARM}." in wb.provenance_of(summary)["warnings"]
    with pytest.raises(wb.WorkbenchError, match="matched by name"):
        scanner.summarise_modules(later, models)
    with pytest.raises(wb.WorkbenchError, match="many modules; got one crystal map"):
        scanner.summarise_modules(scanner.select_module(later, PLAIN))


def test_a_camera_that_drifted_comes_first(models):
    right = scanner.select_module(models, "right")
    brighter = right.assign({name: right[name] * 1.1 for name in ("response", "photopeak")})
    table = scanner.summarise_modules(scanner.replace_module(models, "right", brighter), models).to_pandas()
    assert table.index.tolist() == ["right", "left"]
    assert table["gain_change"].tolist() == pytest.approx([10, 0], abs=0.01)
    assert table["verdict"].tolist() == ["review", "good"]


def test_a_cameras_energy_resolution_is_its_photopeaks_width(models, model):
    place = model["relative_amplitude"]
    spectrum = 5000 * 0.5 ** ((2 * (place - 1) / 0.15) ** 2) + 6000 * (place < 0.66)
    planted = scanner.replace_module(models, "left", model.assign(spectrum=spectrum.round()))
    summary = scanner.summarise_modules(planted.sel(module=["left"]))
    assert summary["energy_resolution"].item() == pytest.approx(15, rel=0.02)


def test_a_cell_leads_to_its_module(summary, maps):
    assert module_at(summary, 2.3, 0.9) == "ring2_block10"
    assert module_at(summary, 2.6, 0) is None
    for each in (summary, scanner.summarise_modules(maps)):
        cells = module_grid(each, "resolvability").get(0)
        x, y = (cells.dimension_values(n) + 0.5 for n in (0, 1))
        names = [module_at(each, *point) for point in zip(x, y, strict=True)]
        assert sorted(names) == sorted(each["module"].values)
        assert np.allclose(cells["value"], each["resolvability"].sel(module=names), equal_nan=True)
    with pytest.raises(wb.WorkbenchError, match="figure must be one of"):
        module_grid(summary, "depth_bound")


def test_the_ranking_rises(summary):
    good, review = module_ranking(summary, "gain").traverse(specs=[hv.Scatter])
    assert review["module"][[0, -1]].tolist() == [DARK, WARM]
    assert good["module"].tolist() == [PLAIN]


def test_the_report_lists_every_module_as_text(stacks, summary, models, page, tmp_path):
    odd = "<img src=x> $$x$$ {a}"
    renamed = stacks[0].assign_coords(module=[odd, *NAMES[1:]])
    page.goto(wb.write_report([summary, renamed, models], tmp_path / "scanner.html").as_uri())
    page.wait_for_selector("#result-3 canvas")
    assert page.locator("#result-1 tbody th").all_inner_texts() == summary["module"].values.tolist()
    assert odd in page.locator("#result-2 tbody th").all_inner_texts()
    assert f"{WARM}: Its gain changed by +8" in page.locator("#verdict").inner_text()


def test_drift_against_one_module_picked_from_a_stack(stacks):
    later, earlier = stacks
    summary = scanner.summarise_modules(later, earlier.sel(module=WARM))
    assert summary["gain_change"].dropna("module").to_series().to_dict() == {WARM: pytest.approx(8, abs=0.5)}
