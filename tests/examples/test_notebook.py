from pathlib import Path

import nbclient
import nbformat
import pandas as pd

import daskforest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_notebook_runs_in_a_kernel(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    pd.read_parquet(EXAMPLES / "flights.parquet")[::10].to_parquet(tmp_path / "flights.parquet")
    notebook = nbformat.read(EXAMPLES / "flights.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)

    shown = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    assert sum("image/png" in data for data in shown) == 3
    assert any("constant guess" in data.get("text/html", "") for data in shown)
    assert daskforest.load(tmp_path / "late.dforest").oob_score_ > 0.75
