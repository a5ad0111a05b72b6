import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from gpu_kmeans.tables import scanning


def test_one_pass_gives_the_moments_of_two(monkeypatch):
    monkeypatch.setattr(scanning, "_BLOCK_CELLS", 40)
    generator = np.random.default_rng(0)
    spread, weights = np.sort(generator.integers(-999, 999, (95, 4)), axis=0) / 64, generator.random(95)
    spread[:, 3], weights[20:40] = 0.1, 0
    spread[1:30, 1], spread[50, 1:3] = np.nan, np.inf
    offsets, known = np.array([0, 0, 1e12, 0]), np.ma.fix_invalid(spread, fill_value=0)
    means = np.ma.average(known, axis=0, weights=weights)

    found = scanning.survey(spread + offsets, weights)
    assert_array_equal(found.gaps, known.mask.sum(axis=1))
    assert_allclose(found.means, means + offsets, rtol=1e-12)
    assert_allclose(found.variances[:3], np.ma.average((known - means) ** 2, axis=0, weights=weights)[:3], rtol=1e-12)
    assert (found.means[3], found.variances[3]) == (0.1, 0)
