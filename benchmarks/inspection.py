"""Explanations, intervals and tuning beside their peers. Prints Markdown.

    python -m benchmarks.inspection DATA_FOLDER [--only NAME]

Needs the `plot` extra, and the packages shap, quantile-forest and ydf. Comparisons of speed are in
CPU seconds on one thread, after a warm-up that leaves compilation out.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import sklearn.ensemble
import sklearn.inspection
from sklearn.metrics import log_loss, mean_pinball_loss, root_mean_squared_error

import daskforest
from benchmarks.workloads import as_codes, read_table
from daskforest import inspection

ONE_THREAD = {"n_jobs": 1, "random_state": 0}


class Split(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series
    classify: bool

    def as_codes(self):
        """Text as integer codes, for the peers that take only numbers."""
        both = as_codes(pd.concat([self.X, self.X_test])).astype(float)
        return self._replace(X=both[: len(self.X)], X_test=both[len(self.X) :])

    def forest(self, library=daskforest, **parameters):
        name = "RandomForestClassifier" if self.classify else "RandomForestRegressor"
        return getattr(library, name)(**ONE_THREAD | parameters)


def read(folder, name, n_train=None, n_test=None):
    """A shuffled 80/20 split, of which at most so many rows are kept."""
    table, y, classify = read_table(folder, name)
    cut = len(table) * 4 // 5
    train, test = (
        (table[:cut][:n_train], y[:cut][:n_train]),
        (table[cut:][:n_test], y[cut:][:n_test]),
    )
    return Split(*train, *test, classify)


def timed(function, *arguments, clock=time.process_time, **options):
    start = clock()
    result = function(*arguments, **options)
    return result, clock() - start


def versus(ours, theirs):
    return f"{theirs:.2f} ({theirs / ours:.1f}×)"


def permutation(folder):
    yield "Data", "Rows", "daskforest, s", "scikit-learn on its forest", "scikit-learn on ours"
    for name in ("california", "adult", "covertype"):
        data = read(folder, name, 15_000, 4_000).as_codes()
        model, peer = (data.forest(of).fit(data.X, data.y) for of in (daskforest, sklearn.ensemble))
        test = data.X_test, data.y_test
        options = {"scoring": "accuracy" if data.classify else "r2", "n_repeats": 5}
        inspection.permutation_importance(model, *test, n_repeats=1)
        _, ours = timed(inspection.permutation_importance, model, *test, **options)
        theirs = (
            timed(sklearn.inspection.permutation_importance, forest, *test, **options)[1]
            for forest in (peer, model)
        )
        yield name, f"{len(data.X_test):,}", f"{ours:.2f}", *(versus(ours, t) for t in theirs)


def dependence(folder):
    yield "Data", "Features", "daskforest, s", "scikit-learn's brute method on ours", "Largest gap"
    cases = {
        "california": [(["MedInc"], 100), (["Latitude", "Longitude"], 20)],
        "covertype": [(["Elevation"], 100)],
    }
    for name, questions in cases.items():
        data = read(folder, name, 50_000, 4_000).as_codes()
        model = data.forest().fit(data.X, data.y)
        for features, resolution in questions:
            asked = model, data.X_test, features
            inspection.partial_dependence(*asked, grid_resolution=2)
            found, ours = timed(inspection.partial_dependence, *asked, grid_resolution=resolution)
            brute, theirs = timed(
                sklearn.inspection.partial_dependence,
                *asked,
                grid_resolution=resolution,
                method="brute",
            )
            gap = np.abs(found.average - brute["average"]).max()
            yield name, ", ".join(features), f"{ours:.2f}", versus(ours, theirs), f"{gap:.0e}"


def shapley(folder):
    import shap

    from tests.inspection.references import as_shap_model

    yield "Data", "Rows", "daskforest, s", "shap on the same trees", "Largest gap"
    for name in ("california", "adult", "covertype"):
        data = read(folder, name, 15_000, 128).as_codes()
        model = data.forest(n_estimators=20).fit(data.X, data.y)
        explainer = shap.TreeExplainer(as_shap_model(model))
        inspection.shap_values(model, data.X_test[:1])
        found, ours = timed(inspection.shap_values, model, data.X_test)
        expected, theirs = timed(explainer.shap_values, data.X_test, check_additivity=False)
        gap = np.abs(found.values - expected).max()
        yield name, len(data.X_test), f"{ours:.2f}", versus(ours, theirs), f"{gap:.0e}"


def proximity(folder):
    yield "Data", "Rows", "Wall seconds on every core", "CPU seconds", "Peak of the process, GB"
    data = read(folder, "covertype")
    rows = pd.concat([data.X, data.X_test])[:500_000]
    model = data.forest(n_jobs=None).fit(data.X[:100_000], data.y[:100_000])
    inspection.proximity(model, rows[:100])
    (_, cpu), wall = timed(timed, inspection.proximity, model, rows, clock=time.perf_counter)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    yield "covertype", f"{len(rows):,}", f"{wall:.1f}", f"{cpu:.1f}", f"{peak:.1f}"


def quantiles(folder):
    from quantile_forest import RandomForestQuantileRegressor

    levels = [0.05, 0.5, 0.95]
    yield "Data", "Library", "Pinball loss", "Fit, s", "Predict, s", "90% interval covers"
    for name in ("california", "flights"):
        data = read(folder, name, 20_000, 20_000).as_codes()
        model, peer = data.forest(quantiles=True), RandomForestQuantileRegressor(**ONE_THREAD)
        model.fit(data.X[:100], data.y[:100]).predict_quantiles(data.X[:1], levels)
        for library, forest in (("daskforest", model), ("quantile-forest", peer)):
            _, fitting = timed(forest.fit, data.X, data.y)
            predict = model.predict_quantiles if forest is model else peer.predict
            found, predicting = timed(predict, data.X_test, levels)
            bounds = model.predict_interval(data.X_test) if forest is model else found[:, ::2]
            losses = [
                mean_pinball_loss(data.y_test, column, alpha=level)
                for column, level in zip(found.T, levels, strict=True)
            ]
            times = f"{fitting:.2f}", f"{predicting:.3f}"
            yield name, library, f"{np.mean(losses):.4f}", *times, coverage(data, bounds)


def coverage(data, bounds):
    return f"{data.y_test.between(*bounds.T).mean():.1%}"


def held_out_loss(data, predicted):
    if data.classify:
        return log_loss(data.y_test, predicted, labels=np.unique(data.y))
    return root_mean_squared_error(data.y_test, predicted)


def loss_of(model, data):
    return held_out_loss(
        data, (model.predict_proba if data.classify else model.predict)(data.X_test)
    )


def peer_losses(data):
    """Of scikit-learn's default forest, and of YDF's."""
    import ydf

    coded = data.as_codes()
    first = loss_of(coded.forest(sklearn.ensemble, n_jobs=-1).fit(coded.X, coded.y), coded)
    task = ydf.Task.CLASSIFICATION if data.classify else ydf.Task.REGRESSION
    target = np.unique(data.y, return_inverse=True)[1] if data.classify else data.y
    learner = ydf.RandomForestLearner(label="target", task=task, compute_oob_performances=False)
    model = learner.train(data.X.assign(target=target), verbose=0)
    predicted = model.predict(data.X_test).astype(float)
    if predicted.ndim == 2:
        predicted = predicted[:, np.argsort(list(map(int, model.label_classes())))]
        predicted /= predicted.sum(axis=1, keepdims=True)
    return first, held_out_loss(data, predicted.clip(0, 1) if data.classify else predicted)


def tuning(folder):
    yield "Data", "scikit-learn", "YDF", "Default", "Tuned", "Features, leaf", "Time ÷ default fit"
    for name in ("adult", "census_kdd", "covertype", "flights", "california", "ames"):
        # YDF takes minutes over the thousands of levels in flights.
        data = read(folder, name, 6_000 if name == "flights" else 30_000, 30_000)
        daskforest.tune(data.forest(n_estimators=4), data.X[:500], data.y[:500])
        default, fitting = timed(data.forest().fit, data.X, data.y)
        tuned, searching = timed(daskforest.tune, data.forest(), data.X, data.y)
        losses = *peer_losses(data), loss_of(default, data), loss_of(tuned, data)
        choice = f"{tuned.max_features}, {tuned.min_samples_leaf}"
        yield name, *(f"{loss:.5g}" for loss in losses), choice, f"{searching / fitting:.1f}"


def flights(folder):
    yield "Report on", "Rows", "Wall seconds on every core", "CPU seconds", "90% interval covers"
    data = read(folder, "flights")
    model = data.forest(n_jobs=None, quantiles=True).fit(data.X, data.y)
    covered = coverage(data, model.predict_interval(data.X_test))
    cases = ("held-out rows", data[2:4], covered), ("training rows", data[:2], "")
    with tempfile.TemporaryDirectory() as scratch:
        for label, rows, share in cases:
            asked = inspection.report, model, *rows, f"{scratch}/report.html"
            (_, cpu), wall = timed(timed, *asked, clock=time.perf_counter)
            yield label, f"{len(rows[0]):,}", f"{wall:.1f}", f"{cpu:.1f}", share


def main():
    tables = (proximity, permutation, dependence, shapley, quantiles, tuning, flights)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=[table.__name__ for table in tables])
    arguments = parser.parse_args()
    for table in tables:
        if arguments.only in (None, table.__name__):
            print(f"\n## {table.__name__}\n")
            for index, row in enumerate(table(arguments.folder)):
                print("|", " | ".join(map(str, row)), "|", flush=True)
                if not index:
                    print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
