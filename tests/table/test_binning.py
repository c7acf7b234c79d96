from functools import partial, reduce

import numpy as np
import pytest

from daskforest.table.binning import bin_band
from daskforest.table.fingerprint import RowHashes
from daskforest.table.sketch import MAX_EXACT_VALUES, merge_sketches, sketch_band
from daskforest.tree.thresholds import Edges


@pytest.mark.parametrize("n_values", [50, MAX_EXACT_VALUES, MAX_EXACT_VALUES + 1, 400_000])
def test_edges_do_not_depend_on_order_or_partitions(n_values):
    rng = np.random.default_rng(0)
    values = np.append(rng.permutation(n_values) * 0.37, [np.nan, 0.37, -0.0])
    parts = np.split(rng.permutation(values), np.sort(rng.integers(len(values), size=5)))
    direct, *sketches = (
        sketch_band(np.stack([part, part, part % 5 // 1]), np.array([True, False, True]), False)
        for part in (values, *parts)
    )
    merged = reduce(partial(merge_sketches, keep_all=False), sketches).as_edges()
    np.testing.assert_equal(merged, direct.as_edges())
    many, unwanted, few = np.split(merged.values, merged.offsets[1:-1])
    assert merged.exact.tolist() == [n_values <= MAX_EXACT_VALUES, True, True]
    assert min(n_values, 15_000) <= len(many) <= min(n_values, MAX_EXACT_VALUES)
    assert (np.diff(many) > 0).all()
    assert np.isin(many, values).all()
    assert (unwanted.tolist(), few.tolist()) == ([], [0, 1, 2, 3, 4])


@pytest.mark.parametrize("n_edges", [1, 2, 300, 20_000])
@pytest.mark.parametrize("power", [1, 9, 60])
def test_codes_are_ranks_among_the_edges(n_edges, power):
    rng = np.random.default_rng(0)
    edges = np.unique(rng.standard_cauchy(n_edges) ** power)
    values = np.concatenate([edges, rng.standard_cauchy(500) ** power, [np.nan, -1e308, 1e308]])
    for sample in (values, values[-20:]):
        codes = np.empty((1, len(sample)), np.uint16)
        bin_band(
            sample[None],
            0,
            np.zeros(1, np.int32),
            Edges(edges, np.array([0, len(edges)]), None),
            codes,
        )
        expected = np.where(np.isnan(sample), 0, np.searchsorted(edges, sample) + 1)
        np.testing.assert_array_equal(codes[0], expected)


def test_a_fingerprint_depends_on_order_but_not_on_partitions_or_storage():
    table = np.random.default_rng(0).integers(9, size=(3, 100)).astype(float)
    whole = RowHashes(100, table).in_order(0)
    parts = RowHashes(30, table[:, :30].astype("f4")), RowHashes(70, table[:, 30:].astype(int))
    assert (parts[0].in_order(0) + parts[1].in_order(30)) % 2**64 == whole
    assert RowHashes(100, table[:, ::-1]).in_order(0) != whole
    assert RowHashes(100, table[::-1]).in_order(0) != whole
    assert RowHashes(100, table[:, ::-1]).in_any_order() == RowHashes(100, table).in_any_order()
