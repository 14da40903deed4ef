"""The notebooks run from the top, as `workbench init` lays them down."""

import ast
import json
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from workbench.cli.starter import init

FOLDER = Path(__file__).parents[2] / "notebooks"
NAMES = sorted(path.name for path in FOLDER.glob("*.ipynb"))


def run(name, folder, monkeypatch, own_data=None):
    """The outputs of each code cell. `own_data` replaces the cell that users change."""
    init(folder)
    monkeypatch.setenv("WORKBENCH_CATALOG", str(folder / "data_catalog.yaml"))
    monkeypatch.setenv("IPYTHONDIR", str(folder / ".ipython"))
    book = nbformat.read(folder / "notebooks" / name, 4)
    for cell in book.cells:
        if own_data and "your-data" in cell.metadata.get("tags", ()):
            cell.source = own_data
    NotebookClient(book, timeout=900, resources={"metadata": {"path": folder / "notebooks"}}).execute()
    return [(cell.source, cell.outputs) for cell in book.cells if cell.cell_type == "code"]


def test_there_are_ten():
    assert [int(name[:2]) for name in NAMES] == list(range(1, 11))


@pytest.mark.parametrize("name", NAMES)
def test_notebook_teaches_and_holds_no_output_or_algorithm(name):
    book = nbformat.read(FOLDER / name, 4)
    code = [cell for cell in book.cells if cell.cell_type == "code"]
    prose = "\n".join(cell.source for cell in book.cells if cell.cell_type == "markdown")
    assert not any(cell.outputs or cell.execution_count for cell in code)
    assert sum(cell.source.startswith("# Your data") for cell in code) == 1
    nodes = ast.walk(ast.parse("\n".join(cell.source for cell in code)))
    assert not any(isinstance(node, ast.FunctionDef | ast.ClassDef | ast.While) for node in nodes)
    assert all(part in prose for part in ("$", "**Look for**", "## If it looks wrong"))
    assert set(re.findall(r"\]\((.*?)\)", prose)) <= set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_notebook_runs_and_draws(name, tmp_path, monkeypatch):
    for source, outputs in run(name, tmp_path, monkeypatch)[1:]:
        assert not [output.text for output in outputs if output.get("name") == "stderr"]
        shown = json.dumps(outputs)
        assert ("plots." in source) == ("application/vnd.holoviews_exec" in shown), source
        assert "cdn.holoviz.org" not in shown


def test_crystal_notebook_takes_a_flood_image_in_its_one_cell(tmp_path, monkeypatch):
    run("07-crystal-maps.ipynb", tmp_path, monkeypatch, 'source = wb.read_flood("module-hard-flood")')
    assert len((tmp_path / "notebooks/results/crystals.csv").read_text().splitlines()) == 1 + 20 * 20
