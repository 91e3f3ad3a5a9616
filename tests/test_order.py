import itertools

import numpy as np
import pytest
from scipy import stats

from nsynth_windowed.plan import order

import oracle


def test_combine_is_splitmix64():
    published = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]  # For the seed 0.
    assert order.combine(np.zeros(1, np.uint64), np.arange(3)).tolist() == published


def test_golden_values():
    assert order.id_keys(["bass_synthetic_033-022-050"]).tolist() == [0x9DC559B8776EFC9]
    assert order.Uniform(10, 10, 0)(np.arange(10)).tolist() == [8, 6, 0, 4, 1, 5, 2, 7, 9, 3]
    assert order.Balanced(np.array([1, 2, 30]), 0)(np.arange(9)).tolist() == [
        0,
        21,
        1,
        0,
        4,
        2,
        16,
        2,
        0,
    ]


@pytest.mark.parametrize("size", [1, 2, 63, 64, 65, 1000, 26_000_000])
def test_the_batch_order_is_as_documented(size):
    positions = [0, size - 1, size, 5 * size + size // 2]
    seed = oracle.key("epoch", 7)
    expected = [oracle.permute(p % size, size, oracle.combine(seed, p // size)) for p in positions]
    assert order.Uniform(size, size, 7)(np.array(positions)).tolist() == expected


@pytest.mark.parametrize("size", [*range(1, 70), 4095, 4096, 4097, 100_003])
def test_a_permutation_has_each_index_once(size):
    shuffled = order.permute(np.arange(size), size, order.hash_texts("test", [size]))
    np.testing.assert_array_equal(np.sort(shuffled), np.arange(size))


def test_all_orders_of_a_few_windows_are_equally_likely():
    epochs = order.Uniform(4, 4, 1)(np.arange(4 * 12000)).reshape(-1, 4)
    _, counts = np.unique(epochs, axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.001


def test_neighbouring_seeds_and_epochs_are_unrelated():
    size = 20_000
    orders = np.concatenate(
        [order.Uniform(size, size, seed)(np.arange(3 * size)).reshape(3, -1) for seed in range(3)]
    )
    correlations = np.corrcoef([np.arange(size), *orders])[np.triu_indices(10, 1)]
    assert np.abs(correlations).max() < 4 / np.sqrt(size)
    successions = [pair for row in orders.tolist() for pair in itertools.pairwise(row)]
    assert len(successions) - len(set(successions)) < 70  # 36 are expected by chance.


def test_shares_tile_and_differ_by_one_at_most():
    for total, parts in [(10, 3), (100, 100), (7, 1), (1001, 64)]:
        runs = [range(total)[order.share(total, parts, part)] for part in range(parts)]
        assert [index for run in runs for index in run] == list(range(total))
        assert max(map(len, runs)) - min(map(len, runs)) <= 1
