"""From one tree to a forest, in two pictures.

python examples/tree_to_forest.py FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from daskforest import DecisionTreeClassifier, DecisionTreeRegressor, RandomForestRegressor
from daskforest.inspection import plot_tree

# Invented job offers, with salaries in thousands.
OFFERS = pd.DataFrame(
    {
        "salary": [32, 36, 41, 44, 47, 51, 54, 57, 64, 69, 75, 82, 90],
        "age": [45, 24, 52, 27, 36, 58, 41, 33, 48, 38, 55, 30, 60],
        "answer": [
            "no",
            "yes",
            "no",
            "yes",
            "no",
            "no",
            "no",
            "no",
            "yes",
            "yes",
            "no",
            "yes",
            "yes",
        ],
    }
)
N_SAMPLES, N_POINTS, NOISE = 30, 200, 0.4


def cut_the_offers() -> Figure:
    """A tree cuts the plane into boxes, and answers with the majority in each."""
    X, y = OFFERS[["salary", "age"]], OFFERS["answer"]
    salaries, ages = np.meshgrid(np.linspace(25, 95, 281), np.linspace(20, 65, 181))
    plane = pd.DataFrame({"salary": salaries.ravel(), "age": ages.ravel()})
    figure = Figure((13, 7), layout="constrained")
    for n_cuts, (regions, diagram) in enumerate(figure.subplots(2, 2, width_ratios=[2, 3]), 1):
        tree = DecisionTreeClassifier(max_leaf_nodes=n_cuts + 1, random_state=0).fit(X, y)
        title = (
            f"{n_cuts} cut{'s' * (n_cuts > 1)}: {(tree.predict(X) != y).sum()} of {len(y)} wrong"
        )
        print(title)
        accepts = (tree.predict(plane) == "yes").reshape(ages.shape)
        regions.contourf(salaries, ages, accepts, [-1, 0.5, 2], colors=["C0", "C1"], alpha=0.2)
        for (answer, offers), marker in zip(OFFERS.groupby("answer"), "xo", strict=True):
            regions.scatter(offers["salary"], offers["age"], marker=marker, label=answer)
        regions.set(title=title, xlabel="salary", ylabel="age")
        regions.legend(title="accepted", loc="upper left", bbox_to_anchor=(1, 1))
        plot_tree(tree, ax=diagram)
    return figure


def fit_the_curve() -> Figure:
    """A deep tree follows its sample's noise. An average of trees varies less between samples."""
    rng = np.random.default_rng(0)
    grid = np.linspace(0, 6, 300)
    xs = rng.uniform(0, 6, (N_SAMPLES, N_POINTS))
    ys = np.sin(xs) + rng.normal(0, NOISE, xs.shape)
    models = {
        "One tree": DecisionTreeRegressor(random_state=0),
        "A forest": RandomForestRegressor(random_state=0),
    }
    figure = Figure((11, 4), layout="constrained")
    for ax, (name, model) in zip(figure.subplots(1, 2, sharey=True), models.items(), strict=True):
        fits = np.array(
            [model.fit(x[:, None], y).predict(grid[:, None]) for x, y in zip(xs, ys, strict=True)]
        )
        title = f"{name}: variance {fits.var(axis=0, ddof=1).mean():.3f} over {N_SAMPLES} samples"
        print(title)
        ax.scatter(xs[0], ys[0], s=8, color="grey", label="one sample")
        ax.plot(grid, fits[0], label="its fit")
        ax.plot(grid, np.sin(grid), color="black", linestyle="--", label="the true curve")
        ax.set(title=title, xlabel="x")
        ax.legend()
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="From one tree to a forest, in two pictures.")
    parser.add_argument("folder", type=Path, help="where to write offers.png and curve.png")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    cut_the_offers().savefig(folder / "offers.png")
    fit_the_curve().savefig(folder / "curve.png")
