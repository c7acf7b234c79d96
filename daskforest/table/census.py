"""The census: what one pass over the parts learns before they can be binned."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from daskforest.table.fingerprint import RowHashes
from daskforest.table.part import Part, missing_error
from daskforest.table.schema import Schema
from daskforest.table.sketch import Sketches, join_sketches, merge_sketches, sketch_band
from daskforest.table.targets import factorize_labels, outputs_of, real_targets
from daskforest.table.zeros import Band, squeeze


class Questions(NamedTuple):
    schema: Schema
    classify: bool
    keep_all_values: bool
    may_change: bool  # whether the next pass reads the source again, and so must check it
    map_bands: Callable[..., Iterator[Any]] = map  # may use threads


class LabelCounts(NamedTuple):
    labels: np.ndarray
    n_rows: np.ndarray
    n_weighted_rows: np.ndarray  # those whose weight is not 0


class PartFacts(NamedTuple):
    n_rows: int
    n_weighted_rows: int
    n_stored: int  # at least the values that are not zero
    content: int  # a hash of the rows that ignores their order
    outputs: tuple[LabelCounts, ...]
    target_range: tuple[float, float]  # of a regressor's rows with weight


class Census(NamedTuple):
    parts: list[PartFacts]
    sketches: Sketches
    groups: np.ndarray | None  # hashes, in order of first appearance


def refuse_infinity(schema: Schema, band: Band, first: int = 0) -> None:
    """The band is features x rows, from feature `first` on."""
    if np.isinf(band if isinstance(band, np.ndarray) else band.data).any():
        feature = first + (abs(band) == np.inf).nonzero()[0].min()
        name = schema.columns[schema.feature_columns[feature]].name
        raise ValueError(
            f"X contains infinity, in column {name!r}. Replace it with a number, or with NaN to "
            "treat it as missing."
        )


def _hash_values(values: np.ndarray) -> np.ndarray:
    """Hashes that do not depend on how partitions store the values."""
    if values.dtype == object:
        values = pd.Index(values, tupleize_cols=False).infer_objects().to_numpy()
    if values.dtype.kind in "US":
        values = values.astype(object)
    if values.dtype.kind in "mM":
        values = values.astype(f"{values.dtype.kind}8[us]")
    if values.dtype.kind == "f":
        whole = (values == np.round(values)) & (np.abs(values) < 2**63)
        bits = values.astype(np.float64).view(np.int64)
        values = np.where(whole, np.where(whole, values, 0).astype(np.int64), bits)
    return pd.util.hash_array(values.astype(np.int64) if values.dtype.kind in "biu" else values)


def hash_groups(groups: Any) -> np.ndarray:
    if groups.ndim != 1:
        raise ValueError("groups must be 1-D, with one value per row.")
    indices, found = pd.factorize(groups)
    if (indices < 0).any():
        raise missing_error("groups")
    return _hash_values(np.asarray(found))[indices]


def companion_columns(part: Part, classify: bool) -> Iterator[np.ndarray]:
    """The targets, weights and groups as numbers to hash, before any class has an index."""
    if classify:
        for indices, labels in map(factorize_labels, outputs_of(part.y)):
            yield _hash_values(labels)[indices]
    else:
        yield from real_targets(part.y)
    if (weights := part.weights()) is not None:
        yield weights
    if part.groups is not None:
        yield hash_groups(part.groups)


def take_census(part: Part, questions: Questions) -> Census:
    schema, weights = questions.schema, part.weights()
    # Rows of weight 0 must not move any bin.
    counted = slice(None) if weights is None or weights.all() else weights > 0
    outputs, target_range = [], (np.inf, -np.inf)
    if questions.classify:
        for indices, labels in map(factorize_labels, outputs_of(part.y)):
            tallies = (
                np.bincount(rows, minlength=len(labels)) for rows in (indices, indices[counted])
            )
            outputs.append(LabelCounts(labels, *tallies))
    else:
        targets = real_targets(part.y)[:, counted]
        target_range = targets.min(initial=np.inf), targets.max(initial=-np.inf)

    def sketch(item: tuple[int, Band]) -> tuple[Sketches, int]:
        first, band = item[0], squeeze(item[1])
        refuse_infinity(schema, band, first)
        is_number = schema.n_levels[first : first + band.shape[0]] == 0
        weighted = band if isinstance(counted, slice) else band[:, counted]
        return sketch_band(weighted, is_number, questions.keep_all_values), band.size

    hashes, bands = RowHashes(part.n_rows * questions.may_change), schema.encode_bands(part.X)
    found = questions.map_bands(sketch, hashes.absorbing(bands) if questions.may_change else bands)
    sketches, sizes = zip(*found, strict=True)
    if questions.may_change:
        for column in companion_columns(part, questions.classify):
            hashes.absorb(column)

    n_weighted = part.n_rows if weights is None else np.count_nonzero(weights)
    facts = PartFacts(
        part.n_rows,
        int(n_weighted),
        sum(sizes),
        hashes.in_any_order(),
        tuple(outputs),
        target_range,
    )
    groups = None if part.groups is None else pd.unique(hash_groups(part.groups))
    return Census([facts], join_sketches(sketches), groups)


def merge_censuses(censuses: Sequence[Census], keep_all_values: bool) -> Census:
    merge = partial(merge_sketches, keep_all=keep_all_values)
    groups = [census.groups for census in censuses if census.groups is not None]
    return Census(
        [facts for census in censuses for facts in census.parts],
        reduce(merge, (census.sketches for census in censuses)),
        pd.unique(np.concatenate(groups)) if groups else None,
    )
