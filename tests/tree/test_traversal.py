"""Traversal reads packed float32 copies. It must agree with a plain walk over the splits themselves."""

import numpy as np
import pytest

from daskforest.forest.group import Group
from daskforest.tree.features import features_of, narrowed
from daskforest.tree.nodes import LEVEL_SET, NUMBER, RANKED, SPLIT, Tree
from daskforest.tree.signposts import ASK_SPLIT
from daskforest.tree.traversal import Choice, route_rows

N_LEVELS = 150
AWKWARD = np.array(
    [0, 1e-60, 1.4e-45, 1e-38, 0.1, 0.3, 1, 3, 2**24 + 1, 1.7e9, 3.4028235e38, 1e300]
)


def awkward_numbers(rng, size):
    """Crowded round a few values, at distances that float32 can and cannot tell apart."""
    nudges = rng.integers(-6, 7, size) * rng.choice([0, 2.0**-52, 2.0**-25], size)
    return rng.choice(AWKWARD, size) * (1 + nudges) * rng.choice([-1, 1], size)


def random_tree(rng, n_splits, numbers, categories, padding=0):
    ranks = rng.integers(N_LEVELS, size=152).astype(np.uint16)
    sets = rng.integers(2**64, size=30, dtype=np.uint64)
    level_sets = np.concatenate([sets, ranks.view(np.uint64), np.zeros(padding, np.uint64)])
    splits, leaves = [], iter(range(n_splits + 1))

    def grow(size):
        if not size:
            return ~next(leaves)
        kind = rng.choice([NUMBER, LEVEL_SET, RANKED]) if categories else NUMBER
        threshold = {
            NUMBER: awkward_numbers(rng, 1)[0],
            LEVEL_SET: rng.integers(28),
            RANKED: len(sets) * 2**16 + rng.integers(N_LEVELS),
        }[kind]
        rule = rng.choice(numbers if kind == NUMBER else categories) << 3 | kind | rng.integers(2)
        index, n_left = len(splits), rng.integers(size)
        splits.append(None)
        splits[index] = threshold, rule, grow(n_left), grow(size - 1 - n_left)
        return index

    grow(n_splits)
    none, ones = np.zeros(0), np.ones(n_splits + 1)
    leaf_arrays = ones.astype(np.int32), ones, none.astype(np.int32), ones[:, None]
    level_sets = level_sets if categories else level_sets[:0]
    return Tree(np.array(splits, SPLIT), level_sets, *leaf_arrays, none, none, none, none)


def walk(tree, row):
    node = 0 if len(tree.splits) else -1
    while node >= 0:
        threshold, rule, left, right = tree.splits[node].tolist()
        value, kind = float(row[rule >> 3]), rule & 6
        if value != value:
            goes_left = rule & 1
        elif kind == NUMBER:
            goes_left = value <= threshold
        elif kind == LEVEL_SET:
            goes_left = (
                int(tree.level_sets[int(threshold) + int(value) // 64]) >> int(value) % 64 & 1
            )
        else:
            table, cut = divmod(int(threshold), 2**16)
            rank = tree.level_sets[table:].view(np.uint16)[int(value)]
            goes_left = rank <= cut if rank else rule & 1
        node = left if goes_left else right
    return ~node


def random_rows(rng, shape, numbers, categories, dtype=np.float64, order="C"):
    X, largest = np.zeros(shape, dtype, order), np.finfo(dtype).max
    X[:, numbers] = awkward_numbers(rng, (len(X), len(numbers))).clip(-largest, largest)
    X[:, categories] = rng.integers(N_LEVELS, size=(len(X), len(categories)))
    X[rng.integers(len(X), size=len(X)), rng.choice(numbers + categories, len(X))] = np.nan
    return X


def check(trees, X):
    group, found = Group.of(trees), np.full((len(X), len(trees)), -1)
    features = features_of(X, *narrowed(X))
    route_rows(
        group.routes,
        Choice(0, len(trees), np.zeros(0, np.uint8), 0),
        features,
        np.zeros((0, 0)),
        found,
    )
    assert found.tolist() == [[walk(tree, row) for tree in trees] for row in X]
    return group


@pytest.mark.parametrize("categories", [[], [1, 4]])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n_rows", [1, 7, 97, 2100])
def test_rows_reach_the_leaves_of_a_plain_walk(n_rows, dtype, order, categories):
    rng, numbers = np.random.default_rng(n_rows), [0, 2, 3]
    trees = [random_tree(rng, n_splits, numbers, categories) for n_splits in (0, 1, 300, 0, 40)]
    check(trees, random_rows(rng, (n_rows, 5), numbers, categories, dtype, order))


def test_splits_that_do_not_fit_a_signpost():
    rng, numbers, categories = np.random.default_rng(0), [0, 2**19], [5]
    trees = [random_tree(rng, 3000, numbers, []), random_tree(rng, 50, numbers, categories, 2**16)]
    group = check(trees, random_rows(rng, (24, 2**19 + 1), numbers, categories))
    for posts in np.split(group.routes.signposts, [2 * 3001]):
        assert (posts == ASK_SPLIT).any()


@pytest.mark.parametrize("share", [0, 0.01, 0.4, 1])
@pytest.mark.parametrize("n_rows", [1, 8, 13, 2048, 5003])
def test_each_tree_takes_just_its_marked_rows(n_rows, share):
    rng = np.random.default_rng(n_rows)
    trees = [random_tree(rng, n_splits, [0, 1], []) for n_splits in (30, 0, 5)]
    X, found = random_rows(rng, (n_rows, 2), [0, 1], []), np.full((n_rows, 3), -1)
    marks = rng.random((3, n_rows)) < share
    choice = Choice(0, 3, marks.view(np.uint8).ravel(), n_rows)
    features = features_of(X, *narrowed(X))
    route_rows(Group.of(trees).routes, choice, features, np.zeros((0, 0)), found)
    leaves = [[walk(tree, row) for tree in trees] for row in X]
    assert np.array_equal(found, np.where(marks.T, leaves, -1))
