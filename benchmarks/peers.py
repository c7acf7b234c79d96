"""Fit and predict beside the other forests: time, error, nodes and memory. Linux only.

python -m benchmarks.peers DATA_FOLDER [--only WORKLOAD ...] [--chart FILE]
"""

import argparse
import importlib
import os
import re
import sys
from pathlib import Path

import numpy as np
from scipy.stats import gmean

from benchmarks.workloads import (
    N_THREADS,
    WORKLOADS,
    in_new_process,
    load,
    print_header,
    print_row,
    timed,
)

os.environ["OMP_NUM_THREADS"] = str(N_THREADS)

OURS, REFERENCE = "daskforest", "scikit-learn"
MODULES = {OURS: "daskforest", "intelex": "sklearnex.ensemble", REFERENCE: "sklearn.ensemble"}
FITTERS = (OURS, "intelex", "aoclda", "aoclda, histograms", REFERENCE)
RUNTIMES = ("ONNX Runtime", "Treelite")
ERROR_ALLOWANCE = 1.05
WARM_ROWS = 80_000


def make_model(library, workload, **more):
    if library in MODULES:
        return workload.forest(importlib.import_module(MODULES[library]), **more)
    from aoclda.decision_forest import decision_forest

    n_trees = (workload.parameters | more)["n_estimators"]
    # Its default depth limit of 29 is also the largest that it accepts.
    return decision_forest(n_trees, seed=0, histogram="histograms" in library)


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def count_nodes(library, model):
    if library == OURS:
        return model.forest_.n_nodes
    return sum(tree.tree_.node_count for tree in model.estimators_) if library in MODULES else None


def runtime_predictors(model, X):
    """Our forest in each runtime, so that the trees are the same."""
    import onnxruntime
    import treelite

    from daskforest.export import to_onnx, to_treelite

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = N_THREADS
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString(), options)
    (source,), wide = session.get_inputs(), X.astype(np.float64)
    yield lambda: session.run(None, {source.name: wide if "double" in source.type else X})
    exported = to_treelite(model)
    yield lambda: treelite.gtil.predict(exported, wide, nthread=N_THREADS)


def measure(library, folder, name, with_runtimes):
    workload = load(folder, name)
    if library not in MODULES and not workload.classify:
        return {}
    if library == "aoclda" and name in ("noisy", "rare"):
        return {}  # on continuous features its histograms are faster
    X, y, X_test = workload[:3]
    warm = make_model(library, workload, n_estimators=2)
    warm.fit(X[:WARM_ROWS], y[:WARM_ROWS])
    warm.predict(X_test)

    def fit():
        model = make_model(library, workload)
        model.fit(X, y)
        return model

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = megabytes("VmRSS")
    model, first_fit = timed(fit)
    memory = megabytes("VmHWM") - before
    fit_seconds = min(first_fit, timed(fit, seconds=2)[1]) if first_fit < 2 else first_fit
    predicted, predict_seconds = timed(model.predict, X_test, seconds=1.5)
    own = {"fit": fit_seconds, "predict": predict_seconds, "error": workload.error(predicted)}
    results = {library: own | {"memory": memory, "nodes": count_nodes(library, model)}}
    if library == OURS and with_runtimes:
        for runtime, predict in zip(RUNTIMES, runtime_predictors(model, X_test), strict=True):
            results[runtime] = {"predict": timed(predict, seconds=1.5)[1], "error": own["error"]}
    return results


def speedup(results, stage):
    """Over the fastest peer that is about as accurate as scikit-learn."""
    limit = ERROR_ALLOWANCE * results[REFERENCE]["error"]
    peers = (r for library, r in results.items() if library != OURS and r["error"] <= limit)
    return min(peer[stage] for peer in peers if stage in peer) / results[OURS][stage]


def print_table(title, everything, field, libraries, spell):
    is_time = field in ("fit", "predict")
    print_header(title, *libraries, *["Speed-up"] * is_time)
    for name, results in everything.items():
        values = (results.get(library, {}).get(field) for library in libraries)
        cells = ["" if value is None else spell(value) for value in values]
        print_row(name, *cells, *([f"{speedup(results, field):.1f}×"] if is_time else []))
    if is_time:
        mean = gmean([speedup(results, field) for results in everything.values()])
        print_row("Geometric mean", *[""] * len(libraries), f"**{mean:.1f}×**")


def draw_chart(everything, path):
    from matplotlib.figure import Figure

    figure = Figure((7, 3.6), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(everything))
    for offset, stage in ((-0.2, "fit"), (0.2, "predict")):
        ratios = [speedup(results, stage) for results in everything.values()]
        axes.bar_label(
            axes.barh(places + offset, ratios, 0.38, label=stage), fmt="%.1f×", padding=2
        )
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(places, list(everything))
    axes.set(xlabel="Times as fast as the fastest peer", ylim=(len(everything) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--no-runtimes", action="store_true", help="skip ONNX Runtime and Treelite")
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    everything = {name: {} for name in arguments.only}
    for name, results in everything.items():
        for library in FITTERS:
            found = in_new_process(
                measure, library, arguments.data, name, not arguments.no_runtimes
            )
            print(name, found, file=sys.stderr, flush=True)
            results |= found
    print_table("Fit, s", everything, "fit", FITTERS, "{:.3g}".format)
    print_table(
        "Predict, ms", everything, "predict", FITTERS + RUNTIMES, lambda s: f"{s * 1e3:,.0f}"
    )
    print_table("Error", everything, "error", FITTERS, "{:.4g}".format)
    print_table(
        "Nodes, thousands", everything, "nodes", tuple(MODULES), lambda n: f"{n / 1e3:,.0f}"
    )
    print_table("Memory added by fit, MB", everything, "memory", FITTERS, "{:,.0f}".format)
    if arguments.chart:
        draw_chart(everything, arguments.chart)


if __name__ == "__main__":
    main()
