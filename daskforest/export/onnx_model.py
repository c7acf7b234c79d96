"""The ONNX model: inputs to features, one TreeEnsemble node, and its sums to predictions."""

import json
from typing import Any

import numpy as np

import daskforest
from daskforest.export.common import plain_labels
from daskforest.export.onnx_features import add_features, input_names
from daskforest.export.onnx_graph import ML_DOMAIN, Graph, Value
from daskforest.export.onnx_trees import LEAST_BYTES_PER_SPLIT, N_LISTS, Layer, layers, rank_tables
from daskforest.forest.locations import Location, replacing
from daskforest.forest.model import Forest
from daskforest.inspection.asking import forest_of

MAX_BYTES = 2**31 - 2**20  # protobuf's limit, less room for the nodes after the trees


def _check_size(forest: Forest, n_bytes: int) -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"This forest of {forest.n_nodes:,} nodes would exceed the 2 GiB that an ONNX model can "
            "hold. Use fewer trees or a larger min_samples_leaf, or export it to Treelite."
        )


def _add_trees(graph: Graph, forest: Forest) -> Value:
    """Rows x width: the sum of the trees' values."""
    _check_size(forest, LEAST_BYTES_PER_SPLIT * (forest.n_nodes - forest.n_trees) // 2)
    tables = rank_tables(forest)
    _check_size(forest, sum(table.nbytes for found in tables.values() for table in found))
    features = add_features(graph, forest.schema, tables)
    n_bytes = graph.model.ByteSize()
    for layer in layers(forest, tables):  # measured first, so that a refusal takes no memory
        n_bytes += layer.file_bytes
        _check_size(forest, n_bytes)

    fields = list(zip(Layer._fields, zip(*layers(forest, tables), strict=True), strict=True))
    tensors = {name: np.concatenate(parts) for name, parts in fields[N_LISTS:]}
    tensors = {name: tensor for name, tensor in tensors.items() if len(tensor)}
    sums = graph.apply(
        "TreeEnsemble", features, domain=ML_DOMAIN, n_targets=forest.width, **tensors
    )
    for name, parts in fields[:N_LISTS]:
        graph.add_integers(name, list(parts))
    return sums


def _add_outputs(graph: Graph, forest: Forest, means: Value) -> None:
    if not forest.classes:
        if forest.width == 1:
            graph.output("prediction", graph.apply("Squeeze", means, [1]), np.float64, ())
        else:
            graph.output("prediction", means, np.float64, (forest.width,))
    first = 0
    for output, labels in enumerate(map(plain_labels, forest.classes)):
        suffix = f"_{output}" if forest.n_outputs > 1 else ""
        shares = graph.apply("Slice", means, [first], [first + len(labels)], [1])
        best = graph.apply("ArgMax", shares, axis=1, keepdims=0)
        graph.output(f"label{suffix}", graph.apply("Gather", labels, best), labels.dtype, ())
        graph.output(f"probabilities{suffix}", shares, np.float64, (len(labels),))
        graph.model.metadata_props.add(key=f"classes{suffix}", value=json.dumps(labels.tolist()))
        first += len(labels)


def to_onnx(model: Any, path: Location | None = None) -> Any:
    """Convert a fitted model to ONNX. Needs the `onnx` extra.

    A model fitted on a frame has an input for each column, with text as strings. One fitted on an
    array of numbers has the one input ``X``. A regressor gives ``prediction``, and a classifier
    ``label`` and ``probabilities``.

    Parameters
    ----------
    model : fitted estimator
    path : path or fsspec URL, optional
        Where to write it. If that fails, any file that was there is left whole.

    Returns
    -------
    onnx.ModelProto

    Raises
    ------
    ValueError
        If the result would exceed ONNX's limit of 2 GiB.

    Examples
    --------
    >>> import onnxruntime
    >>> from daskforest import DecisionTreeRegressor
    >>> tree = DecisionTreeRegressor().fit([[0], [1]], [5, 7])
    >>> session = onnxruntime.InferenceSession(to_onnx(tree).SerializeToString())
    >>> session.run(["prediction"], {"X": [[0.2], [0.9]]})
    [array([5., 7.])]
    """
    forest = forest_of(model, one_output=False)
    graph = Graph(input_names(forest.schema))
    graph.model.producer_name, graph.model.producer_version = "daskforest", daskforest.__version__
    _add_outputs(graph, forest, _add_trees(graph, forest) / forest.n_trees)
    if path is not None:
        with replacing(path) as file:
            file.write(graph.model.SerializeToString())
    return graph.model
