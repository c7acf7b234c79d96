"""What a tree is grown from, and by which rules."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from daskforest.tree.keys import Purpose, generator, tree_key
from daskforest.tree.layout import LOGS, MAJORITY, MAX_CELLS, SETTINGS, SQUARES
from daskforest.tree.pointers import Record
from daskforest.tree.sampling import Bagging
from daskforest.tree.thresholds import Edges

SCORES = {
    "gini": SQUARES,
    "entropy": LOGS,
    "log_loss": LOGS,
    "misclassification": MAJORITY,
    "squared_error": SQUARES,
    "poisson": LOGS,
}
NO_LIMIT = 2**62

# A node gets all of max_bins if it holds this share of the table's rows. That is cheap, as few nodes
# do, and it makes small tables and shallow trees as exact as max_bins allows.
_FULL_BINS_SHARE = 1 / 64


class Rows(NamedTuple):
    """Binned training rows: the whole table, one partition, or one tree's or node's share."""

    codes: np.ndarray  # features x rows; uint16, or uint32 where a feature needs it
    targets: np.ndarray  # uint16 labels, or float64 (targets x rows)
    weights: np.ndarray | None  # float64
    units: np.ndarray | None  # what a bag draws, where that is not the row's position

    @property
    def n_rows(self) -> int:
        return self.codes.shape[1]

    def take(self, indices: np.ndarray) -> "Rows":
        return Rows(*(part if part is None else part.take(indices, axis=-1) for part in self))  # type: ignore[arg-type]


def join_rows(*parts: Rows) -> Rows:
    if len(parts) == 1:
        return parts[0]
    fields = zip(*parts, strict=True)
    return Rows(*(None if f[0] is None else np.concatenate(f, axis=-1) for f in fields))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Rules:
    """The parameters that shape one tree, as absolute numbers."""

    criterion: str
    max_features: int
    features_per_tree: int
    max_bins: int | None = 256
    max_depth: int | None = None
    max_leaf_nodes: int | None = None
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity: float = 0.0
    min_impurity_decrease: float = 0.0
    ccp_alpha: float = 0.0
    monotonic: tuple[int, ...] | None = None
    balance_each_bag: bool = False
    keep_targets: bool = False


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that the trees of one forest have in common, apart from the rows."""

    rules: Rules
    bagging: Bagging
    edges: Edges
    n_levels: np.ndarray  # int32 per feature; 0 for a number
    n_rows: int  # in the whole table, whose weight is not 0
    n_classes: int  # 0 for real targets
    n_targets: int  # 0 for labels
    n_outputs: int = 1  # several labels travel as one real target per class

    def __post_init__(self) -> None:
        if (self.rules.max_bins or 0) * (self.width + 2) > MAX_CELLS:
            raise ValueError(
                f"max_bins times the number of classes or targets must be below {MAX_CELLS:,}."
            )

    def __sizeof__(self) -> int:
        return self.edges.values.nbytes + self.edges.offsets.nbytes + self.n_levels.nbytes

    @property
    def width(self) -> int:
        """The number of values in a leaf."""
        return self.n_classes + self.n_targets

    def features_of(self, tree: int) -> np.ndarray:
        n_features, n_kept = len(self.n_levels), self.rules.features_per_tree
        shuffled = generator(tree_key(self.bagging.seed, tree, Purpose.FEATURES)).permutation(
            n_features
        )
        return np.sort(shuffled[:n_kept]).astype(np.int32)

    @cached_property
    def level_offsets(self) -> np.ndarray:
        """Where each feature starts in `Work.level_shuffles`, then its length."""
        return np.cumsum(np.append(0, np.where(self.n_levels, self.n_levels + 1, 0)))

    def settings(self, weighted: bool) -> Record:
        rules = self.rules
        values = {
            "score": SCORES[rules.criterion],
            "n_classes": self.n_classes,
            "n_targets": self.n_targets,
            "weighted": weighted,
            "needs_positive_sums": rules.criterion == "poisson",
            "monotonic": rules.monotonic is not None,
            "max_features": rules.max_features,
            "max_bins": rules.max_bins or 0,
            "full_bins_from": int(self.n_rows * _FULL_BINS_SHARE),
            "max_depth": NO_LIMIT if rules.max_depth is None else rules.max_depth,
            "max_leaves": rules.max_leaf_nodes or 0,
            "min_split_rows": max(rules.min_samples_split, 2 * rules.min_samples_leaf),
            "min_leaf_rows": rules.min_samples_leaf,
            "min_leaf_fraction": rules.min_weight_fraction_leaf,
            "min_impurity": rules.min_impurity,
            "min_decrease": rules.min_impurity_decrease,
            "loss_scale": (math.log(2) if rules.criterion == "poisson" else 1) / self.n_outputs,
            "n_features": rules.features_per_tree,
            "n_table_features": len(self.n_levels),
        }
        return np.array([tuple(values.get(name, 0) for name in SETTINGS.names or ())], SETTINGS)[0]
