from itertools import pairwise

import numpy as np
import pytest
import scipy.stats

from daskforest.tree.sampling import Bagging


def whole(bagging, tree):
    return bagging.counts(tree, 0, bagging.n_units)


@pytest.mark.parametrize("n_units", [1, 7, 4096, 4097, 50_000, 5_000_000])
@pytest.mark.parametrize("share", [1, 0.3])
def test_a_bootstrap_makes_exactly_its_draws(n_units, share):
    n_draws = max(int(share * n_units), 1)
    assert whole(Bagging("bootstrap", 1, (n_units,), n_draws), 3).sum() == n_draws


def test_bootstrap_counts_are_those_of_independent_draws():
    bags = np.array([whole(Bagging("bootstrap", 0, (10_000,), 10_000), t) for t in range(300)])
    shares = np.bincount(bags.ravel())[:4] / bags.size
    np.testing.assert_allclose(shares, scipy.stats.poisson.pmf(range(4), 1), atol=0.002)
    # A block's share of the draws varies as a binomial does.
    assert bags[:, :4096].sum(axis=1).var() == pytest.approx(10_000 * 0.4096 * 0.5904, rel=0.25)
    assert scipy.stats.chisquare(bags.sum(axis=0)).pvalue > 0.001


@pytest.mark.parametrize("n_units", [3, 19, 1000])
def test_a_subsample_takes_each_row_at_most_once_and_all_alike(n_units):
    n_draws = round(0.632 * n_units)
    bags = np.array([whole(Bagging("subsample", 0, (n_units,), n_draws), t) for t in range(2000)])
    assert bags.max() == 1
    assert (bags.sum(axis=1) == n_draws).all()
    assert np.abs(bags.mean(axis=0) - n_draws / n_units).max() < 0.05


def test_rotation_leaves_each_row_out_once_in_five_trees_and_deals_anew():
    left_out = 1 - np.array([whole(Bagging("rotation", 0, (103,), 83), t) for t in range(10)])
    assert (left_out.reshape(2, 5, 103).sum(axis=1) == 1).all()
    assert set(left_out.sum(axis=1)) == {20, 21}
    assert len({bag.tobytes() for bag in left_out}) == 10


@pytest.mark.parametrize("method", ["bootstrap", "subsample", "rotation", "all"])
@pytest.mark.parametrize("strata", [(13_000,), (20, 9_000, 4_500), (4_300_000,)])
def test_any_stretch_of_a_bag_can_be_drawn_alone(method, strata):
    bagging = Bagging(method, 5, strata, sum(strata) // 2)
    ends = [
        0,
        *sorted(np.random.default_rng(0).integers(sum(strata), size=5).tolist()),
        sum(strata),
    ]
    stretches = [bagging.counts(7, start, stop) for start, stop in pairwise(ends)]
    np.testing.assert_array_equal(np.concatenate(stretches), whole(bagging, 7))


def test_neighbouring_seeds_share_no_bags():
    bags = [whole(Bagging("bootstrap", s, (99,), 99), t) for s in range(20) for t in range(20)]
    assert len({bag.tobytes() for bag in bags}) == 400
