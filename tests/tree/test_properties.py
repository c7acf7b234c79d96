"""Random tables and random parameters, in combinations that no other test thought of."""

import numpy as np
import pytest

from daskforest import RandomForestClassifier, RandomForestRegressor


def random_job(seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    n_rows, n_features = pick(1, 2, 7, 33, 250, 3000), pick(1, 2, 5, 11)
    X = np.column_stack(
        [rng.integers(pick(1, 2, 9, 200, 10**6), size=n_rows) for _ in range(n_features)]
    )
    signal = X[:, 0] % 3 + rng.normal(size=n_rows)
    X = np.where(rng.random(X.shape) < rng.choice([0, 0, 0.1, 0.9], n_features), np.nan, X)
    if pick(True, False):
        model = RandomForestClassifier(criterion=pick("gini", "entropy", "misclassification"))
        y = (signal * pick(0.5, 2, 20)).astype(int)
    else:
        model = RandomForestRegressor(criterion=pick("squared_error", "poisson"))
        y = pick(np.abs(signal), np.abs(np.column_stack([signal, signal**2, signal + 1])))
    model.set_params(
        n_estimators=2,
        bootstrap=False,
        random_state=seed,
        max_features=pick(1, "sqrt", None),
        max_bins=pick(2, 5, 256, 256, 5000, None),
        min_samples_leaf=pick(1, 1, 4),
        max_leaf_nodes=pick(None, None, 9),
        categorical_features=rng.random(n_features) < 0.4,
    )
    return model, X, y, pick(None, rng.exponential(size=n_rows) ** 4)


@pytest.mark.parametrize("seed", range(150))
def test_rows_reach_the_leaves_that_counted_them(seed):
    model, X, y, weights = random_job(seed)
    model.fit(X, y, weights)
    for tree, nodes in zip(model.forest_.trees(), model.apply(X).T, strict=True):
        assert np.bincount(nodes - len(tree.splits)).tolist() == tree.leaf_rows.tolist()
        assert len(tree.leaf_rows) == 1 or tree.leaf_rows.min() >= model.min_samples_leaf
    if hasattr(model, "classes_"):
        np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    else:
        means = (np.average(values, axis=0, weights=weights) for values in (model.predict(X), y))
        np.testing.assert_allclose(*means)
