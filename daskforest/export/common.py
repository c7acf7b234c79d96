"""What both exporters need: rows in memory, plain labels, and category splits as lists.

A category split is exported as a list of the levels that do *not* go the way of a missing value.
Whatever a runtime fails to find in the list, unseen or missing, then goes where it does here.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from daskforest.cluster.inputs import as_table, is_lazy
from daskforest.table.storage import Block
from daskforest.tree.nodes import (
    FEATURE_SHIFT,
    KIND_MASK,
    MISSING_LEFT,
    RANK_BITS,
    Tree,
    n_set_words,
)


def block_of(X: Any) -> Block:
    if is_lazy(X := as_table(X)):
        raise TypeError("Other runtimes take rows in memory: pass one partition of X at a time.")
    return X


def plain_labels(labels: np.ndarray) -> np.ndarray:
    """Numbers and booleans as they are, and other labels as text."""
    return labels if labels.dtype.kind in "biuf" else np.array(list(map(str, labels)), object)


def splits_by_feature(tree: Tree, kind: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each feature that the tree splits in this way, with the numbers of those splits."""
    chosen = np.flatnonzero(tree.splits["rule"] & KIND_MASK == kind)
    features = tree.splits["rule"][chosen] >> FEATURE_SHIFT
    return ((feature, chosen[features == feature]) for feature in np.unique(features).tolist())


def set_members(tree: Tree, splits: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """The lists of one feature's level-set splits, as pairs of split and level."""
    records = tree.splits[splits]
    n_words = int(n_set_words(np.array(n_levels)))
    places = records["threshold"].astype(np.int64)[:, None] + np.arange(n_words)
    words = tree.level_sets[places].view(np.uint8)
    goes_left = np.unpackbits(words, axis=1, count=n_levels, bitorder="little")
    owners, levels = np.nonzero(goes_left != (records["rule"] & MISSING_LEFT)[:, None])
    return splits[owners], levels


def ranks_and_cuts(tree: Tree, splits: np.ndarray, n_levels: int) -> tuple[np.ndarray, np.ndarray]:
    """For one feature's ranked splits: each level's rank, and each split's last rank on the left."""
    words, cuts = np.divmod(tree.splits["threshold"][splits].astype(np.int64), 2**RANK_BITS)
    return tree.level_sets[words[0] :].view(np.uint16)[:n_levels], cuts
