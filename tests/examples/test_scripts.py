"""The example scripts, run as programs in this process, which has the libraries loaded."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import daskforest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run_script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return run_script


def test_tree_to_forest(run, tmp_path):
    printed = run("tree_to_forest.py", tmp_path)
    assert "1 cut: 3 of 13 wrong\n2 cuts: 1 of 13 wrong" in printed
    tree, forest = map(float, re.findall(r"variance ([\d.]+)", printed))
    assert tree == pytest.approx(0.4**2, rel=0.15)  # a full tree repeats the noise
    assert forest < 0.6 * tree
    assert sorted(path.name for path in tmp_path.iterdir()) == ["curve.png", "offers.png"]


def test_training_then_scoring_on_a_cluster(run, cluster, tmp_path):
    flights = pd.read_parquet(EXAMPLES / "flights.parquet")[::5]
    data, model, scores = tmp_path / "flights", tmp_path / "late.dforest", tmp_path / "scores"
    data.mkdir()
    for number in range(4):  # each file's index starts at 0, so a join on it would go wrong
        flights[5000 * number :][:5000].to_parquet(data / f"{number}.parquet", index=False)
    where = "--scheduler", cluster.scheduler_address

    with pytest.raises(SystemExit, match="nothing was saved"):
        run("train_job.py", data, model, "--trees", 2, "--min-auc", 0.99)
    assert not model.exists()
    run("train_job.py", data, model, "--trees", 10, "--checkpoint", tmp_path / "trees", *where)
    run("score_job.py", model, data, scores, *where)

    expected = flights[["carrier", "flight", "departure"]].reset_index(drop=True)
    expected[["proba_False", "proba_True"]] = daskforest.load(model).predict_proba(flights)
    pd.testing.assert_frame_equal(pd.read_parquet(scores), expected, check_dtype=False)
    assert (scores / "_SUCCESS").exists()
    with pytest.raises(SystemExit, match="not empty"):
        run("score_job.py", model, data, scores)


def test_land_cover(run, tmp_path):
    printed = run("land_cover.py", tmp_path / "map.png")
    assert f"{261 * 262 // 2:,} of 262,144 pixels have no data" in printed  # the triangle
    assert float(re.search(r"([\d.]+)%", printed)[1]) > 95
    assert (tmp_path / "map.png").exists()


def test_predict_inside_a_workers_tasks_and_on_no_rows(client):
    example = runpy.run_path(str(EXAMPLES / "land_cover.py"))
    scene, truth = example["make_scene"](np.random.default_rng(1))
    pixels = scene.to_numpy().reshape(4, -1).T
    model = daskforest.RandomForestClassifier(3).fit(pixels[-9000:], truth.ravel()[-9000:])
    assert scene[:, :128, :128].isnull().all()
    expected = np.where(np.isnan(pixels[:, 0]), np.nan, model.predict(pixels))
    np.testing.assert_array_equal(example["classify"](scene, model), expected.reshape(truth.shape))
