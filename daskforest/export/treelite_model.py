"""The Treelite model. It reads one matrix of numbers, so levels are given as *codes*."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from dask.utils import format_bytes

from daskforest.cluster.budget import client_budget
from daskforest.export.common import (
    block_of,
    plain_labels,
    ranks_and_cuts,
    set_members,
    splits_by_feature,
)
from daskforest.extras import import_extra
from daskforest.forest.locations import Location, replacing
from daskforest.forest.model import Forest
from daskforest.forest.structure import NO_NODE, Structure, by_output
from daskforest.inspection.asking import forest_of
from daskforest.table.columns import Column
from daskforest.table.schema import Schema
from daskforest.table.vocabulary import spell
from daskforest.tree.nodes import KIND_MASK, LEVEL_SET, NUMBER, RANK_BITS, RANKED, Tree
from daskforest.tree.pruning import leaf_values

_LEAF, _NUMERICAL_TEST, _CATEGORICAL_TEST = 0, 1, 2
_LESS_OR_EQUAL = 3
_BYTES_PER_NODE = 76
_COPIES = 3  # the model, and two of its bytes while they are written
_MAX_OWN_CODE = 2**20  # compilers make a bit mask as long as the largest code


def _codes(column: Column) -> np.ndarray:
    """Categories that are small whole numbers are their own codes. Other levels are counted."""
    own = all(isinstance(level, int) and 0 <= level < _MAX_OWN_CODE for level in column.levels)
    return np.array(column.levels if own and column.n_levels else range(len(column.levels)), int)


def _feature_codes(schema: Schema) -> dict[int, np.ndarray]:
    columns = (schema.columns[index] for index in schema.feature_columns)
    return {feature: _codes(column) for feature, column in enumerate(columns) if column.levels}


def _rank_members(
    tree: Tree, nodes: Structure, splits: np.ndarray, n_levels: int
) -> tuple[np.ndarray, np.ndarray]:
    """As `set_members`, without the levels that a split further up has sent elsewhere."""
    ranks, cuts = ranks_and_cuts(tree, splits, n_levels)
    cut_at = np.full(nodes.node_count + 1, -1)  # the last is read for NO_NODE
    cut_at[splits] = cuts
    missing_left = nodes.missing_go_to_left[splits]
    lows, highs = np.where(missing_left, cuts, 0), np.where(missing_left, 2**RANK_BITS, cuts)
    below = splits
    while below.any():
        above = nodes.parents[below]
        cut, is_left = cut_at[above], nodes.children_left[above] == below
        highs = np.where((cut >= 0) & is_left, np.minimum(highs, cut), highs)
        lows = np.where(is_left, lows, np.maximum(lows, cut))
        below = np.where(above == NO_NODE, 0, above)
    by_rank = np.argsort(ranks)
    starts, stops = np.searchsorted(ranks[by_rank], [lows, highs], side="right")
    sizes = np.maximum(stops - starts, 0)
    places = np.arange(sizes.sum()) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
    return np.repeat(splits, sizes), by_rank[places]


def _category_lists(
    tree: Tree, nodes: Structure, codes: dict[int, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's number of listed codes, and those codes in order."""
    keys = [np.zeros(0, np.int64)]
    for kind in LEVEL_SET, RANKED:
        for feature, splits in splits_by_feature(tree, kind):
            if kind == LEVEL_SET:
                owners, levels = set_members(tree, splits, len(codes[feature]))
            else:
                owners, levels = _rank_members(tree, nodes, splits, len(codes[feature]))
            keys.append(owners * _MAX_OWN_CODE + codes[feature][levels])
    owners, listed = np.divmod(np.sort(np.concatenate(keys)), _MAX_OWN_CODE)
    return np.bincount(owners, minlength=nodes.node_count), listed


def _ranges(name: str, sizes: np.ndarray) -> dict[str, np.ndarray]:
    ends = np.cumsum(sizes).astype(np.uint64)
    return {f"{name}_begin": ends - sizes.astype(np.uint64), f"{name}_end": ends}


def _tree_fields(forest: Forest) -> Iterator[dict[str, np.ndarray]]:
    codes, class_counts = _feature_codes(forest.schema), [len(c) for c in forest.classes]
    for tree in forest.trees():
        nodes = Structure(tree)
        is_leaf = np.arange(nodes.node_count) >= nodes.n_splits
        is_category = np.pad(tree.splits["rule"] & KIND_MASK != NUMBER, (0, nodes.n_leaves))
        kinds = np.select([is_leaf, is_category], [_LEAF, _CATEGORICAL_TEST], _NUMERICAL_TEST)
        list_sizes, listed = _category_lists(tree, nodes, codes)
        values = by_output(leaf_values(tree), class_counts).reshape(nodes.n_leaves, -1)
        vectors = values if forest.width > 1 else values[:, :0]
        yield {
            "num_nodes": np.array([nodes.node_count], np.int32),
            "has_categorical_split": np.array([is_category.any()], np.int8),
            "node_type": kinds.astype(np.int8),
            "cleft": nodes.children_left.astype(np.int32),
            "cright": nodes.children_right.astype(np.int32),
            "split_index": np.maximum(nodes.feature, -1).astype(np.int32),
            "default_left": nodes.missing_go_to_left.astype(np.int8),
            "threshold": np.where(kinds == _NUMERICAL_TEST, nodes.threshold, 0),
            "cmp": np.where(kinds == _NUMERICAL_TEST, _LESS_OR_EQUAL, 0).astype(np.int8),
            "category_list_right_child": (is_category & nodes.missing_go_to_left).astype(np.int8),
            "category_list": listed.astype(np.uint32),
            **_ranges("category_list", list_sizes),
            "leaf_value": np.pad(values[:, 0] * (forest.width == 1), (nodes.n_splits, 0)),
            "leaf_vector": vectors.ravel(),
            **_ranges("leaf_vector", is_leaf * vectors.shape[1]),
            "data_count": nodes.n_node_samples.astype(np.uint64),
            "data_count_present": np.ones(nodes.node_count, np.int8),
        }


def _attributes(forest: Forest) -> dict[str, Any]:
    """What a caller needs to make the matrix, and to read the result."""
    schema, codes = forest.schema, {}
    for feature, found in _feature_codes(schema).items():
        levels = map(spell, schema.columns[schema.feature_columns[feature]].levels)
        codes[schema.feature_names[feature]] = dict(zip(levels, found.tolist(), strict=True))
    classes = [plain_labels(labels).tolist() for labels in forest.classes]
    return {"features": schema.feature_names, "codes": codes, "classes": classes}


def _outline(forest: Forest) -> Any:
    """The model with one leaf for each tree. Building it node by node would take minutes."""
    builders = import_extra("treelite.model_builder", "treelite")
    n_classes = [len(labels) for labels in forest.classes] or [1] * forest.width
    shape, n_trees = (len(n_classes), max(n_classes)), forest.n_trees
    is_multiclass = shape[1] > 1
    task = "kMultiClf" if is_multiclass else "kRegressor"
    builder = builders.ModelBuilder(
        threshold_type="float64",
        leaf_output_type="float64",
        metadata=builders.Metadata(
            forest.schema.n_features, task, True, shape[0], n_classes, shape
        ),
        tree_annotation=builders.TreeAnnotation(
            n_trees, [-(shape[0] > 1)] * n_trees, [-is_multiclass] * n_trees
        ),
        postprocessor=builders.PostProcessorFunc("identity" + "_multiclass" * is_multiclass),
        base_scores=[0.0] * (shape[0] * shape[1]),
        attributes=_attributes(forest),
    )
    for _ in range(n_trees):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf([0.0] * (shape[0] * shape[1]) if forest.width > 1 else 0.0)
        builder.end_node()
        builder.end_tree()
    return builder.commit()


def _check_size(n_bytes: int) -> None:
    if _COPIES * n_bytes > client_budget():
        raise MemoryError(
            f"Exporting this forest to Treelite takes at least {format_bytes(_COPIES * n_bytes)}, but "
            f"this process has room for {format_bytes(client_budget())}. Use fewer trees or a larger "
            "min_samples_leaf, or raise daskforest.client-memory."
        )


def to_treelite(model: Any, path: Location | None = None) -> Any:
    """Convert a fitted model to Treelite. Needs the `treelite` extra.

    It takes the matrix of doubles that `treelite_inputs` makes, and gives a classifier's
    probabilities or a regressor's predictions, as rows x outputs x classes.

    Parameters
    ----------
    model : fitted estimator
    path : path or fsspec URL, optional
        Where to write it. If that fails, any file that was there is left whole.

    Returns
    -------
    treelite.Model

    Raises
    ------
    MemoryError
        If the result would not fit in this process.

    Examples
    --------
    >>> import numpy as np, treelite
    >>> from daskforest import DecisionTreeRegressor
    >>> tree = DecisionTreeRegressor().fit([[0], [1]], [5, 7])
    >>> treelite.gtil.predict(to_treelite(tree), np.array([[0.2], [0.9]])).ravel()
    array([5., 7.])
    """
    forest = forest_of(model, one_output=False)
    _check_size(forest.n_nodes * (_BYTES_PER_NODE + 4 * forest.width * (forest.width > 1)))
    exported, n_bytes = _outline(forest), 0
    for number, fields in enumerate(_tree_fields(forest)):
        n_bytes += sum(array.nbytes for array in fields.values())
        _check_size(n_bytes)
        accessor = exported.get_tree_accessor(number)
        for name, array in fields.items():
            if len(array):
                accessor.set_field(name, array)
    if path is not None:
        with replacing(path) as file:
            file.write(exported.serialize_bytes())
    return exported


def treelite_inputs(model: Any, X: Any) -> np.ndarray:
    """Rows as the matrix that the model's Treelite export reads.

    Parameters
    ----------
    model : fitted estimator
    X : array or DataFrame, in memory

    Returns
    -------
    ndarray of shape (n_rows, n_features)
        Doubles: codes for levels, parts for dates, and NaN for what is missing or unseen.

    Examples
    --------
    >>> import pandas as pd
    >>> from daskforest import DecisionTreeRegressor
    >>> X = pd.DataFrame({"rooms": [2, 3], "town": ["Ely", None]})
    >>> treelite_inputs(DecisionTreeRegressor().fit(X, [1, 2]), X).tolist()
    [[2.0, 0.0], [3.0, nan]]
    """
    schema = forest_of(model, one_output=False).schema
    matrix = np.array(schema.encode(block_of(X)), np.float64, order="C")
    for feature, codes in _feature_codes(schema).items():
        levels = np.nan_to_num(matrix[:, feature], nan=-1).astype(np.int64)
        matrix[:, feature] = np.append(codes, np.nan)[levels]
    return matrix
