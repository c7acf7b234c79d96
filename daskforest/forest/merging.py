"""Joining forests on the same columns. Each tree goes on giving the answers that it gave.

Thresholds are values, so bins do not matter. Features, levels and classes are renumbered, and a
level that a tree's own forest never saw stays missing to that tree.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from daskforest.forest.group import Group, GroupSource
from daskforest.forest.model import Forest
from daskforest.table.columns import Column
from daskforest.table.schema import Schema
from daskforest.table.targets import Classes, merge_labels, positions_in
from daskforest.table.vocabulary import MAX_LEVELS
from daskforest.tree.nodes import (
    FEATURE_SHIFT,
    KIND_MASK,
    LEVEL_SET,
    MISSING_LEFT,
    NUMBER,
    RANK_BITS,
    RANKED,
    Tree,
)

_MOST_SPLITS_BY_CHANCE = 15


def _merge_columns(columns: Sequence[Column]) -> Column:
    # No tree splits a column that was empty, or had no level worth keeping.
    used = [c for c in columns if c.kind != "empty" and (c.levels or c.kind != "category")]
    first = (used or columns)[0]
    if all(column == first for column in used):
        return first
    kinds = {{"boolean": "number", "ordered": "category"}.get(c.kind, c.kind) for c in used}
    if len(kinds) > 1 or len({(column.meanings, column.zone) for column in used}) > 1:
        readings = " and as ".join(dict.fromkeys(f"'{column.description}'" for column in used))
        raise ValueError(f"Cannot merge: the forests read column {first.name!r} as {readings}.")
    levels = tuple(dict.fromkeys(level for column in used for level in column.levels))
    if len(levels) > MAX_LEVELS:
        raise ValueError(
            f"Cannot merge: column {first.name!r} would have over {MAX_LEVELS:,} levels."
        )
    parts = tuple(dict.fromkeys(part for column in used for part in column.parts))
    return replace(first, kind=kinds.pop(), levels=levels, parts=parts)


def _merge_schemas(schemas: Sequence[Schema]) -> Schema:
    by_name = [{column.name: column for column in schema.columns} for schema in schemas]
    if odd := set().union(*by_name) - set(by_name[0]).intersection(*by_name):
        raise ValueError(f"Cannot merge: not every forest has column {min(odd, key=str)!r}.")
    columns = (_merge_columns([found[name] for found in by_name]) for name in by_name[0])
    return replace(schemas[0], columns=tuple(columns))


def _merge_classes(forests: Sequence[Forest]) -> Classes:
    if len({(bool(forest.classes), forest.n_outputs) for forest in forests}) > 1:
        raise ValueError("Cannot merge forests with different kinds or numbers of targets.")
    return tuple(map(merge_labels, zip(*(forest.classes for forest in forests), strict=True)))


class _Renumbering:
    """From one forest's features, levels and classes to those of the merged forest."""

    def __init__(self, old: Forest, new: Forest) -> None:
        self.width = new.width
        self.features = np.zeros(old.schema.n_features, np.int32)
        self.old_levels: dict[int, np.ndarray] = {}  # by old feature: each new level's old index
        firsts = np.searchsorted(new.schema.feature_columns, np.arange(new.schema.n_columns))
        places = {c.name: (c, first) for c, first in zip(new.schema.columns, firsts, strict=True)}
        feature = 0
        for column in old.schema.columns:
            merged, first = places[column.name]
            steps = [merged.parts.index(part) for part in column.parts] or [0]
            self.features[feature : feature + len(steps)] = first + np.array(steps)
            if column.levels and merged.n_levels:
                known = {level: index for index, level in enumerate(column.levels)}
                self.old_levels[feature] = np.array([known.get(v, -1) for v in merged.levels])
            feature += len(steps)
        starts = np.cumsum([0, *map(len, new.classes)])
        outputs = zip(starts, new.classes, old.classes, strict=False)
        moved = [start + positions_in(merged, own) for start, merged, own in outputs]
        self.columns = np.concatenate(moved) if moved else np.arange(new.width)

    def __call__(self, tree: Tree) -> Tree:
        values = np.zeros((len(tree.values), self.width))
        values[:, self.columns] = tree.values
        slots = tree.leaf_slots.copy()
        slots[slots < 0] = ~self.columns[~slots[slots < 0]]
        splits, level_sets = self._splits(tree)
        features = self.features[tree.used_features]
        return tree._replace(
            splits=splits,
            level_sets=level_sets,
            leaf_slots=slots,
            values=values,
            used_features=features,
        )

    def _splits(self, tree: Tree) -> tuple[np.ndarray, np.ndarray]:
        splits, chunks = tree.splits.copy(), [np.zeros(0, np.uint64)]
        features, kinds = splits["rule"] >> FEATURE_SHIFT, splits["rule"] & KIND_MASK
        missing_left, thresholds = splits["rule"] & MISSING_LEFT, splits["threshold"]

        def append(rows: np.ndarray) -> np.ndarray:
            """Store each row as whole words, and return where each begins."""
            data = rows.view(np.uint8)
            words = np.pad(data, ((0, 0), (0, -data.shape[1] % 8))).view(np.uint64)
            start = sum(map(len, chunks))
            chunks.append(words.ravel())
            return start + np.arange(len(words)) * words.shape[1]

        for feature, old in self.old_levels.items():
            sets = np.flatnonzero((features == feature) & (kinds == LEVEL_SET))
            words = tree.level_sets[thresholds[sets, None].astype(np.int64) + (old.clip(0) >> 6)]
            bits = (words >> (old & 63).astype(np.uint64)) & 1 == 1
            left = np.where(old < 0, missing_left[sets, None] == 1, bits)
            thresholds[sets] = append(np.packbits(left, axis=1, bitorder="little"))

            ranked = np.flatnonzero((features == feature) & (kinds != LEVEL_SET))
            if not len(ranked):
                continue
            if kinds[ranked[0]] == NUMBER:  # an ordered column, whose order the others do not share
                ranks, cuts = old + 1, np.minimum(thresholds[ranked], old.max()) // 1 + 1
            else:
                table = tree.level_sets[int(thresholds[ranked[0]]) >> RANK_BITS :].view(np.uint16)
                ranks, cuts = np.where(old < 0, 0, table[old]), thresholds[ranked] % 2**RANK_BITS
            thresholds[ranked] = (append(ranks[None].astype(np.uint16)) << RANK_BITS) + cuts
            kinds[ranked] = RANKED
        splits["rule"] = (self.features[features] << FEATURE_SHIFT) | kinds | missing_left
        return splits, np.concatenate(chunks)


def _signatures(forest: Forest) -> dict[bytes, int]:
    """A digest of each tree that merging does not change, with its number of splits."""
    has_levels = np.array([bool(column.levels) for column in forest.schema.columns])
    labels = np.array([str(label) for classes in forest.classes for label in classes])
    found = {}
    for tree in forest.trees():
        splits, slots, values = tree.splits, tree.leaf_slots, tree.values
        by_level = has_levels[forest.schema.feature_columns[splits["rule"] >> FEATURE_SHIFT]]
        digest = hashlib.sha256()
        for array in splits["left"], splits["threshold"][~by_level], tree.leaf_weights:
            digest.update(array.tobytes())
        digest.update(values[values != 0].tobytes())
        if len(labels):
            pure = labels[np.unique(~slots[slots < 0])]
            digest.update(repr([pure.tolist(), labels[values.any(axis=0)].tolist()]).encode())
        if len(splits):
            found[digest.digest()] = len(splits)
    return found


def refuse_duplicates(forests: Sequence[Forest]) -> None:
    """Small trees can be equal by chance, so they count only if all of a forest's are repeated."""
    seen: list[tuple[object, dict[bytes, int]]] = []
    for forest in forests:
        origin, trees = forest.origin, _signatures(forest)
        for earlier, others in seen:
            shared = [trees[signature] for signature in trees.keys() & others.keys()]
            contained = 0 < len(shared) == min(len(trees), len(others))
            same_fit = forest.training is not None and origin == earlier
            if contained or same_fit or max(shared, default=0) > _MOST_SPLITS_BY_CHANCE:
                raise ValueError(
                    "Cannot merge: the forests hold duplicate trees, which would count twice. Fit "
                    "each on other rows or with another random_state."
                )
        seen.append((origin, trees))


def merge_forests(forests: Sequence[Forest]) -> Forest:
    schema, classes = _merge_schemas([f.schema for f in forests]), _merge_classes(forests)
    merged = Forest(schema, classes, sum(map(len, classes)) or forests[0].width, (), None)
    groups: list[GroupSource] = []
    for forest in forests:
        if forest.schema.columns == schema.columns and forest.width == merged.width:
            groups += forest.groups
        else:
            renumber = _Renumbering(forest, merged)
            groups += (Group.of([*map(renumber, group)]) for _, group in forest.read_groups())
    return replace(merged, groups=tuple(groups))
