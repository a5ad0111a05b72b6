"""The kernels for the m nearest centres and for shortlists give array code's bits."""

import numpy as np
import pytest

from gpu_kmeans.backends.cpu.check_rows import FILTERS
from gpu_kmeans.inputs.checks import check_rows, opened
from tests.backends.cpu.cases import KINDS, assert_same, in_array_code, starting_with


def random_ranking(kind, seed):
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    d, k = int(rng.choice([1, 3, 9, 37, 70])), int(rng.choice([2, 5, 33, 203]))
    n, m = int(rng.integers(k, 1300)), min(k, int(rng.choice([1, 2, 8, 40])))
    X = KINDS[kind](rng.normal(size=(n, d)) + 2 * rng.normal(size=(9, d))[rng.integers(9, size=n)], rng)
    metric = "cosine" if rng.random() < 0.25 and X.any(axis=1).all() else "euclidean"
    starts, shares = rng.integers(n, size=(1, k)), rng.normal(size=(1, k))

    def rank():
        with opened(check_rows(X), k, metric=metric, device="cpu") as data:
            centers = data.centers_at(starts)
            numbers, costs = data.nearest_centers(centers, m)
            results = [numbers, costs, *data.nearest_centers(centers, m, shares * np.median(costs))]
            state, active = data.restricted_to(numbers).lloyd_state(k), np.ones(1, bool)
            for _ in range(5):
                state.assign(centers, active)
                centers = state.update(active)[0]
            return [*results, centers, state.finish().labels]

    return rank


@pytest.mark.parametrize("data", KINDS)
def test_every_filter_gives_the_bits_of_array_code(data):
    for seed in range(6):
        rank = random_ranking(data, seed)
        expected = in_array_code(rank)
        for kind in FILTERS.values():
            with starting_with(kind):
                assert_same(rank(), expected)
