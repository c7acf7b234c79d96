import numpy as np
import pandas as pd
import pytest

import daskforest

TRAIN = "train orders.parquet --model m --trees 12 --seed 0 --drop id"


def test_quantiles_and_intervals_are_the_models_own(run, orders):
    run(f"{TRAIN} --target price --quantiles")
    run("predict m orders.csv --output out.parquet --keep id --quantiles 0.1 0.9 --interval 0.8")
    found, model = pd.read_parquet("out.parquet"), daskforest.load("m")
    assert list(found) == ["id", "prediction", "quantile_0.1", "quantile_0.9", "lower", "upper"]
    expected = model.predict_quantiles(orders, [0.1, 0.9]), model.predict_interval(orders, 0.8)
    np.testing.assert_array_equal(found.iloc[:, 2:], np.hstack(expected))


def test_quantiles_need_a_regressor_that_kept_its_targets(run, orders, tmp_path):
    assert "regression" in run(f"{TRAIN} --target late --quantiles", status=1).err
    run(f"{TRAIN} --target price")
    assert (
        "train --quantiles"
        in run("predict m orders.csv --output o.csv --interval 0.9", status=1).err
    )
    assert not (tmp_path / "o.csv").exists()


@pytest.mark.parametrize(
    "more", ["", "--filter id<300 --validate orders.csv --validate-filter id>=300"]
)
def test_tuning_leaves_a_given_parameter_alone(run, orders, more):
    out = run(f"{TRAIN} --target late --tune --max-features 2 {more}").out
    assert ("on the validation data" in out) == bool(more)
    winner, model = out.partition("brier_score\n")[2].split()[:2], daskforest.load("m")
    assert winner == ["2", str(model.min_samples_leaf)]
    assert model.min_samples_leaf > 1


def test_a_report_recognises_the_training_data_and_replaces_no_file(run, orders, tmp_path):
    run(f"{TRAIN} --target late --group id")
    assert "same groups" in run("report m orders.csv --output r.html", status=1).err
    run("report m orders.csv --output r.html --group id --sample 100")
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "Predicting late" in page
    assert "These are the training rows" in page
    assert "a random sample of 100" in page
    assert "--overwrite" in run("report m orders.csv --output r.html", status=1).err
    assert "inputs" in run("report m orders.csv --output orders.csv --overwrite", status=1).err


@pytest.mark.parametrize("command", ["evaluate", "report --output r.html"])
def test_a_model_of_several_outputs_is_refused_plainly(run, orders, command):
    daskforest.DecisionTreeClassifier().fit(orders[["price"]], orders[["shop", "city"]]).save("m")
    assert "one output, not 2" in run(f"{command} m orders.csv --target city", status=1).err
