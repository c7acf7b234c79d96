"""Every plan, forced on small data by a tiny budget, gives the forest that one task would grow."""

import logging
import re

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.utils import parse_bytes
from distributed import get_task_stream
from sklearn.base import clone, is_classifier

from daskforest import RandomForestClassifier, RandomForestRegressor, load
from daskforest.cluster import grow_in_parts, plan
from daskforest.cluster.collect import Collector
from daskforest.forest import group
from tests.support import assert_same_forest, make_frame, make_numbers

N_ROWS = 1500
FRAME, QUANTITY, LABELS = make_frame(N_ROWS)
RNG = np.random.default_rng(0)
WEIGHTS = RNG.exponential(size=N_ROWS) * (RNG.random(N_ROWS) > 0.1)
GROUPS = RNG.integers(200, size=N_ROWS)
TINY = "30kB"


def budget(size):
    return dask.config.set({"daskforest.task-memory": size})


def classifier(**parameters):
    return RandomForestClassifier(**{"n_estimators": 2, "random_state": 0} | parameters)


def regressor(**parameters):
    return RandomForestRegressor(**{"n_estimators": 2, "random_state": 0} | parameters)


def lazy(values, n_partitions=3):
    return dd.from_pandas(
        pd.DataFrame(values) if values.ndim > 1 else pd.Series(values), n_partitions
    )


@pytest.fixture
def logged(caplog):
    caplog.set_level(logging.INFO, "daskforest")
    return caplog


CASES = {
    "gini": (classifier(oob_score=True), LABELS, {}),
    "entropy": (classifier(criterion="entropy", min_samples_leaf=4), LABELS, {}),
    "misclassification": (classifier(criterion="misclassification"), LABELS, {}),
    "weights": (classifier(min_samples_leaf=3, oob_score=True), LABELS, {"sample_weight": WEIGHTS}),
    "groups": (classifier(oob_score=True), LABELS, {"groups": GROUPS}),
    "class weights": (classifier(class_weight="balanced", max_features=None), LABELS, {}),
    "balanced": (classifier(bootstrap="balanced", oob_score=True), LABELS, {}),
    "rotation": (classifier(bootstrap="rotation", max_features=1), LABELS, {}),
    "labels": (classifier(), np.column_stack([LABELS, LABELS[::-1]]), {}),
    "monotonic labels": (classifier(monotonic_cst={"c": 1}), QUANTITY > 2, {}),
    "one class": (classifier(), np.zeros(N_ROWS, int), {}),
    "squared error": (regressor(oob_score=True), QUANTITY, {}),
    "poisson": (regressor(criterion="poisson", min_impurity=0.1), QUANTITY.clip(0), {}),
    "outlier": (regressor(), np.append(1e12, QUANTITY[1:]), {"sample_weight": WEIGHTS + 0.1}),
    "targets": (regressor(min_samples_leaf=2), np.column_stack([QUANTITY, WEIGHTS]), {}),
    "monotonic": (regressor(monotonic_cst={"c": 1, "a": -1}), QUANTITY, {}),
    "depth": (regressor(max_depth=2, bootstrap="subsample"), QUANTITY, {}),
    "large leaves": (regressor(min_samples_leaf=250, bootstrap=False), QUANTITY, {}),
    "weight per leaf": (
        regressor(min_weight_fraction_leaf=0.03),
        QUANTITY,
        {"sample_weight": WEIGHTS},
    ),
    "pruned": (regressor(ccp_alpha=0.02, min_impurity_decrease=0.002), QUANTITY, {}),
    "few bins": (regressor(max_bins=3, max_features_per_tree=3), QUANTITY, {}),
}


@pytest.mark.parametrize("case", CASES)
def test_summed_histograms_give_the_same_forest(case, logged):
    model, y, extras = CASES[case]
    expected = clone(model).fit(FRAME, y, **extras)
    with budget(TINY):
        found = clone(model).fit(lazy(FRAME), y, **extras)
    assert "histograms summed over partitions" in logged.text
    assert_same_forest(found, expected)
    assert getattr(found, "oob_score_", 0) == pytest.approx(
        getattr(expected, "oob_score_", 0), rel=1e-12
    )


def test_summed_histograms_draw_the_same_of_very_many_features(logged):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 1100)) * (rng.random(1100) < 0.5)
    model, y = regressor(max_features=5, max_depth=4), X.sum(axis=1)
    with budget("3MB"):
        found = clone(model).fit(X, y)
    assert "histograms summed over partitions" in logged.text
    assert_same_forest(found, model.fit(X, y))


@pytest.mark.parametrize("seed", range(12))
def test_awkward_tables_give_the_same_forest(seed):
    """Sorted rows, empty partitions, constant and nearly empty columns, and rare classes."""
    rng = np.random.default_rng(seed)
    X, y, _ = make_numbers(900, 9, missing=rng.choice([0, 0.05, 0.6]), seed=seed)
    X[:, 3:6], X[:, 6] = 1, np.where(rng.random(900) < 0.99, np.nan, 1)
    X[:, 7] = rng.integers(rng.choice([2, 9, 400]), size=900)
    order = np.argsort(y) if seed % 2 else np.arange(900)
    X, y = X[order], y[order]
    choices = {"max_features": [1, 2, 5, None], "min_samples_leaf": [1, 7], "max_bins": [4, 256]}
    parameters = {name: values[rng.integers(len(values))] for name, values in choices.items()}
    model = (classifier if seed % 3 else regressor)(categorical_features=[7], **parameters)
    y = np.round(y).astype(int) if is_classifier(model) else y
    weights = rng.integers(3, size=900) if seed % 4 == 0 else None
    lengths = tuple(np.diff([0, 0, *np.sort(rng.integers(900, size=3)), 900]).tolist())
    with budget(TINY if seed % 3 == 0 else "60kB"):
        found = clone(model).fit(da.from_array(X, (lengths, -1)), y, weights)
    assert_same_forest(found, model.fit(X, y, weights))


@pytest.mark.parametrize(
    "model",
    [
        classifier(n_estimators=9, oob_score=True),
        classifier(max_leaf_nodes=9, class_weight="balanced_subsample"),
        regressor(max_bins=None, quantiles=True),
    ],
)
def test_a_task_can_receive_just_its_sample(model, logged):
    y = LABELS if is_classifier(model) else QUANTITY
    model = clone(model).set_params(max_samples=40)
    with budget("20kB"):
        found = clone(model).fit(lazy(FRAME), y)
    assert "just its sample" in logged.text
    assert_same_forest(found, model.fit(FRAME, y))


def test_a_bag_without_weight_gives_the_same_leaf():
    weights, model = np.arange(N_ROWS) < 600, regressor(n_estimators=8, max_samples=1)
    with budget("20kB"):
        found = clone(model).fit(lazy(FRAME), QUANTITY, weights)
    assert_same_forest(found, model.fit(FRAME, QUANTITY, weights))


def test_a_pass_sums_only_the_nodes_that_it_has_room_for(monkeypatch):
    monkeypatch.setattr(plan, "_LEAST_SUMS_BYTES", 1)
    monkeypatch.setattr(grow_in_parts, "_TREES_PER_PASS", 2)
    model = classifier(n_estimators=5, n_jobs=1)
    with budget(TINY):
        found = clone(model).fit(lazy(FRAME), LABELS)
    assert_same_forest(found, model.fit(FRAME, LABELS))


@pytest.mark.parametrize("is_lazy", [True, False])
def test_one_large_partition_is_sliced_among_the_workers(client, is_lazy):
    X, y, _ = make_frame(4200)
    model = regressor(oob_score=True)
    with dask.config.set(scheduler="threads"):
        expected = clone(model).fit(X, y)
    with budget("150kB"), get_task_stream() as stream:
        model.fit(lazy(X, 1) if is_lazy else X, y)
    assert_same_forest(model, expected)
    assert (model.oob_score_, model.forest_.training) == (
        expected.oob_score_,
        expected.forest_.training,
    )
    for name in "sum-nodes", "grow-subtree":
        assert len({t["worker"] for t in stream.data if t["key"][0].startswith(name)}) == 2
    drawn = [task["nbytes"] for task in stream.data if task["key"][0].startswith("draw-rows")]
    assert 0 < max(drawn) < 150_000


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (classifier(max_bins=None), "max_bins=None"),
        (classifier(max_leaf_nodes=5), "max_leaf_nodes"),
        (classifier(class_weight="balanced_subsample"), "balanced_subsample"),
        (regressor(quantiles=True), "quantiles=True"),
    ],
)
def test_an_option_that_needs_a_whole_tree_is_refused_with_the_budget_that_works(model, name):
    y = LABELS if is_classifier(model) else QUANTITY
    with budget(TINY), pytest.raises(MemoryError, match=name) as refusal:
        model.fit(lazy(FRAME), y)
    with budget(parse_bytes(re.search(r"needs (\S+ \w+),", str(refusal.value))[1]) + 10):
        found = clone(model).fit(lazy(FRAME), y)
    assert_same_forest(found, clone(model).fit(FRAME, y))


@pytest.mark.parametrize(
    ("size", "error", "message"),
    [
        ("1kB", MemoryError, "A task needs"),
        ("lots", ValueError, "such as"),
        (0, ValueError, "such as"),
    ],
)
def test_a_useless_budget_is_refused(size, error, message):
    with budget(size), pytest.raises(error, match=message):
        classifier().fit(FRAME, LABELS)


def test_a_partition_that_would_kill_a_worker_is_refused_unread(client):
    X = da.zeros((10**9, 100), chunks=(5 * 10**8, 100))
    with pytest.raises(MemoryError, match="partitions of at most"):
        regressor().fit(X, X[:, 0])


def test_distinct_values_that_would_fill_a_worker_are_refused(monkeypatch):
    monkeypatch.setattr("daskforest.cluster.budget.MEMORY_LIMIT", 100_000)
    with pytest.raises(MemoryError, match="max_bins=None, every worker holds every distinct value"):
        regressor(max_bins=None).fit(lazy(FRAME), QUANTITY)


def test_a_forest_too_large_for_the_client_is_refused_after_its_first_tree(monkeypatch):
    received, receive = [], Collector.receive
    monkeypatch.setattr(Collector, "receive", lambda *a: (received.append(a[1]), receive(*a)))
    with (
        dask.config.set({"daskforest.client-memory": "1MB"}),
        pytest.raises(MemoryError, match=r"about \S+ MiB.*checkpoint=.*min_samples_leaf"),
    ):
        regressor(n_estimators=1000).fit(FRAME, QUANTITY)
    assert len(received) == 1


@pytest.mark.parametrize("as_array", [False, True])
def test_a_forest_in_pieces_gives_the_same_answers(client, monkeypatch, as_array):
    monkeypatch.setattr(group, "GROUP_BYTES", 1)
    X, _, y = make_numbers(300)
    model = classifier(n_estimators=12, oob_score=True)
    with dask.config.set(scheduler="threads"):
        expected = clone(model).fit(X, y)
    rows = da.from_array(X, (120, -1)) if as_array else lazy(X)
    with budget("50kB"), get_task_stream() as stream:
        model.fit(rows, y)
        np.testing.assert_array_equal(
            model.predict_proba(rows).compute(), expected.predict_proba(X)
        )
        np.testing.assert_array_equal(model.predict(rows).compute(), expected.predict(X))
        assert model.score(rows, y) == pytest.approx(expected.score(X, y), rel=1e-12)
        with pytest.raises(MemoryError, match="Save it"):
            model.apply(rows)
    assert any("add-trees" in str(task["key"]) for task in stream.data)
    assert model.oob_score_ == pytest.approx(expected.oob_score_, rel=1e-12)
    out_of_bag = model.oob_decision_function_.compute()
    np.testing.assert_array_equal(out_of_bag, expected.oob_decision_function_)


def test_intervals_are_calibrated_when_no_worker_holds_the_forest(client, monkeypatch):
    monkeypatch.setattr(group, "GROUP_BYTES", 1)
    X, y, _ = make_numbers(300)
    model = regressor(n_estimators=60, quantiles=True)
    with dask.config.set(scheduler="threads"):
        expected = clone(model).fit(X, y)
    with budget("400kB"):
        model.fit(da.from_array(X, ((100, 0, 1, 199), -1)), y)
        with pytest.raises(MemoryError, match="Save it"):
            model.apply(lazy(X))
    np.testing.assert_array_equal(model.predict_interval(X), expected.predict_interval(X))


def test_no_process_holds_a_forest_that_stays_in_storage(client, tmp_path):
    model = regressor(n_estimators=8, oob_score=True)
    expected = clone(model).fit(FRAME, QUANTITY)
    with dask.config.set({"daskforest.client-memory": "100kB"}):
        model.fit(lazy(FRAME), QUANTITY, checkpoint=tmp_path / "trees").save(tmp_path / "model")
        loaded = load(tmp_path / "model")
    for stored in model, loaded:
        assert not any(isinstance(trees, group.Group) for trees in stored.forest_.groups)
        assert stored.oob_score_ == pytest.approx(expected.oob_score_, rel=1e-12)
        np.testing.assert_array_equal(
            stored.predict(lazy(FRAME)).compute(), expected.predict(FRAME)
        )
        np.testing.assert_array_equal(stored.apply(lazy(FRAME)).compute(), expected.apply(FRAME))
