"""Fit and predict on unusual shapes and options, beside scikit-learn and scikit-learn-intelex.

python -m benchmarks.shapes [--only NAME ...]
"""

import argparse

import numpy as np
import scipy.sparse
import sklearn.ensemble
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import OneHotEncoder

import daskforest
from benchmarks.workloads import noisy, print_header, print_row, split, timed

N_ROWS = 50_000


def rng():
    """A shape is the same whichever others are run."""
    return np.random.default_rng(1)


def changed(change, **parameters):
    X, y = noisy(N_ROWS)
    return split(
        np.ascontiguousarray(change(X), np.float32), y, **{"n_estimators": 16} | parameters
    )


def with_options(**parameters):
    return changed(lambda X: X, **parameters)


def many_classes():
    X, _ = noisy(N_ROWS)
    return split(X, (X[:, :10] @ rng().normal(size=(10, 100))).argmax(axis=1), n_estimators=16)


def regression():
    X, _ = noisy(N_ROWS // 2, 14)
    return split(X, X[:, 0] * X[:, 1] + X[:, 2] + rng().normal(size=len(X)), n_estimators=16)


def sorted_rows():
    workload = with_options()
    order = np.lexsort((workload.X[:, 0], workload.y))
    return workload._replace(X=workload.X[order], y=workload.y[order])


def duplicates():
    workload = with_options()
    rows = rng().integers(2000, size=len(workload.y))
    return workload._replace(X=workload.X[rows], y=workload.y[rows])


def word_counts(n_topics=2, weigh=lambda X: X, n_rows=12_500, n_words=30_000):
    """Texts of about 100 words with Zipf's frequencies. Each topic favours its own share of them."""
    random = rng()
    y, lengths = random.integers(n_topics, size=n_rows), random.lognormal(4.3, 0.8, n_rows)
    rows, shares = np.arange(n_rows).repeat(lengths.astype(int) + 3), 1 / (np.arange(n_words) + 10)
    words = random.choice(n_words, len(rows), p=shares / shares.sum())
    words = np.where(random.random(len(rows)) < 0.08, words - words % n_topics + y[rows], words)
    cells = rows, random.permutation(n_words)[words]
    X = scipy.sparse.csr_matrix((np.ones(len(rows), np.float32), cells), (n_rows, n_words))
    return split(weigh(X), y, n_estimators=100)


def one_hot(n_columns=10, n_levels=200):
    random = rng()
    levels = np.minimum(random.geometric(0.02, (N_ROWS, n_columns)), n_levels) - 1
    X = OneHotEncoder(dtype=np.float32).fit_transform(levels)
    y = X @ random.normal(size=X.shape[1]) + random.logistic(size=N_ROWS) > 0
    return split(X, y.astype(int), n_estimators=32)


# Each gives a workload; then come any parameters that are ours alone.
SHAPES = {
    "500 rows": (lambda: split(*noisy(625), n_estimators=100), {}),
    "20M × 5": (lambda: split(*noisy(25_000_000, 5), n_estimators=2, min_samples_leaf=20), {}),
    "2,000 × 20,000": (lambda: split(*noisy(2500, 20_000), n_estimators=32), {}),
    "100 classes": (many_classes, {}),
    "mostly zeros": (lambda: changed(lambda X: X * (rng().random(X.shape) < 0.05)), {}),
    "sparse, 30,000 words": (word_counts, {}),
    "sparse, tf-idf, 20 classes": (lambda: word_counts(20, TfidfTransformer().fit_transform), {}),
    "sparse, 2,000 one-hot": (one_hot, {}),
    "half missing": (
        lambda: changed(lambda X: np.where(rng().random(X.shape) < 0.5, np.nan, X)),
        {},
    ),
    "heavy tails": (lambda: changed(lambda X: np.sinh(8 * X)), {}),
    "sorted rows": (sorted_rows, {}),
    "duplicates": (duplicates, {}),
    "many levels": (
        lambda: changed(lambda X: np.hstack([X[:, :24], rng().integers(5000, size=(len(X), 4))])),
        {"categorical_features": [24, 25, 26, 27]},
    ),
    "2,000 shallow trees": (lambda: split(*noisy(5000), n_estimators=2000, max_depth=3), {}),
    "a single tree": (lambda: with_options(n_estimators=1, max_features=None), {}),
    "default regression": (regression, {}),
    "weights": (lambda: with_options(class_weight="balanced"), {}),
    "entropy": (lambda: with_options(criterion="entropy"), {}),
    "max_bins=None": (with_options, {"max_bins": None}),
    "out of bag": (lambda: with_options(oob_score=True, n_estimators=32), {}),
}


def measure(workload, library, **more):
    model, warm = workload.forest(library, **more), slice(None, None, len(workload.y) // 300)
    if library is daskforest:  # some kernels are loaded only for larger tables
        warm = slice(200_000)
    few = workload.forest(library, **more | {"n_estimators": 2})
    few.fit(workload.X[warm], workload.y[warm]).predict(workload.X_test[:300])
    fit = timed(model.fit, workload.X, workload.y, seconds=0.5)[1]
    predicted, predict = timed(model.predict, workload.X_test, seconds=0.2)
    return np.array([fit, predict, workload.error(predicted)])


def main():
    import sklearnex.ensemble

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=SHAPES)
    names = parser.parse_args().only
    ratios = ("Over scikit-learn", "Over intelex")
    print_header("Shape", "Fit, s", *ratios, "Predict, ms", *ratios, "Error", "scikit-learn's")
    for name in names:
        make, own = SHAPES[name]
        workload = make()
        ours = measure(workload, daskforest, **own)
        peers = np.array([measure(workload, m) for m in (sklearn.ensemble, sklearnex.ensemble)])
        fits, predicts, _ = ([f"{ratio:.1f}×" for ratio in column] for column in (peers / ours).T)
        times = f"{ours[0]:.3f}", *fits, f"{ours[1] * 1e3:.1f}", *predicts
        print_row(name, *times, f"{ours[2]:.3f}", f"{peers[0, 2]:.3f}")


if __name__ == "__main__":
    import warnings

    warnings.simplefilter("ignore")  # warming up on few trees leaves rows with no out-of-bag score
    main()
