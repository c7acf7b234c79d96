import numpy as np
import pytest

from daskforest.table.binning import encode_numbers
from daskforest.table.fingerprint import RowHashes
from daskforest.table.sketch import MAX_EXACT_VALUES, edges_of, merge_sketches, sketch_of


@pytest.mark.parametrize("n_values", [50, MAX_EXACT_VALUES, MAX_EXACT_VALUES + 1, 400_000])
def test_edges_do_not_depend_on_order_or_partitions(n_values):
    rng = np.random.default_rng(0)
    values = np.append(rng.permutation(n_values) * 0.37, [np.nan, 0.37, -0.0])
    parts = np.split(rng.permutation(values), np.sort(rng.integers(len(values), size=5)))
    merged = edges_of([merge_sketches([sketch_of(part, False) for part in parts], False)])
    direct = edges_of([sketch_of(values, False)])
    np.testing.assert_array_equal(merged.values, direct.values)
    assert merged.exact == direct.exact == (n_values <= MAX_EXACT_VALUES)
    assert min(n_values, 15_000) <= len(direct.values) <= min(n_values, MAX_EXACT_VALUES)


@pytest.mark.parametrize("n_edges", [1, 2, 300, 20_000])
@pytest.mark.parametrize("power", [1, 9, 60])
def test_codes_are_ranks_among_the_edges(n_edges, power):
    rng = np.random.default_rng(0)
    edges = np.unique(rng.standard_cauchy(n_edges) ** power)
    values = np.concatenate([edges, rng.standard_cauchy(500) ** power, [np.nan, -1e308, 1e308]])
    for sample in (values, values[-20:]):
        codes = np.empty(len(sample), np.uint16)
        encode_numbers(sample, edges, codes)
        expected = np.where(np.isnan(sample), 0, np.searchsorted(edges, sample) + 1)
        np.testing.assert_array_equal(codes, expected)


def test_a_fingerprint_depends_on_order_but_not_on_partitions_or_storage():
    table = np.random.default_rng(0).integers(9, size=(3, 100)).astype(float)
    whole = RowHashes(100, table).in_order(0)
    parts = RowHashes(30, table[:, :30].astype("f4")), RowHashes(70, table[:, 30:].astype(int))
    assert (parts[0].in_order(0) + parts[1].in_order(30)) % 2**64 == whole
    assert RowHashes(100, table[:, ::-1]).in_order(0) != whole
    assert RowHashes(100, table[::-1]).in_order(0) != whole
    assert RowHashes(100, table[:, ::-1]).in_any_order() == RowHashes(100, table).in_any_order()
