"""What every `ClusterSums` does."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tests.backends.protocols.conftest import K


def recorded(problem, *labellings):
    sums = problem.backend.cluster_sums(problem.block, problem.fixed_point(), K)
    for labels in labellings:
        sums.record(problem.upload(labels.copy()), problem.upload(problem.centers), problem.everywhere)
    return sums


def in_turn(problem):
    return (problem.segments * K + np.arange(len(problem.rows)) % K).astype(np.int32)


def squared_error(problem, centers, labels):
    squares = ((problem.rows - centers.reshape(-1, centers.shape[2])[labels]) ** 2).sum(axis=1)
    return np.bincount(problem.segments, squares * problem.weights)


def test_rows_that_moved_leave_no_trace(problem):
    before, after = in_turn(problem), problem.labels(problem.centers)
    moving, fresh = recorded(problem, before, after), recorded(problem, after)
    assert_array_equal(problem.host(moving.totals()), problem.host(fresh.totals()))
    assert_array_equal(problem.host(moving.labels), after)
    assert moving.verify()

    moved, gain = moving.moves()()
    assert_array_equal(moved, np.bincount(problem.segments, before != after))
    errors = [squared_error(problem, problem.centers, labels) for labels in (before, after)]
    assert_allclose(gain, errors[0] - errors[1], rtol=1e-9, atol=1e-12)


def test_an_update_moves_centres_to_their_means_and_leaves_empty_ones(problem):
    labels, old = in_turn(problem), problem.centers
    centers, figures = recorded(problem, labels).update(problem.upload(old), problem.everywhere)
    centers, figures = problem.host(centers), figures()

    expected = old.reshape(-1, old.shape[2]).copy()
    for label in np.unique(labels):
        mean = np.average(problem.rows[labels == label], axis=0, weights=problem.weights[labels == label])
        expected[label] = mean / np.linalg.norm(mean) if problem.metric == "cosine" else mean
    assert_allclose(centers, expected.reshape(old.shape), atol=4 * np.finfo(problem.block.precision).eps)
    assert_array_equal(centers, centers.astype(problem.block.precision))
    assert_array_equal(figures.empty, np.maximum(K - problem.block.sizes, 0))
    assert_allclose(figures.shift, ((centers - old) ** 2).sum(axis=(1, 2)), rtol=1e-9)
    fall = squared_error(problem, old, labels) - squared_error(problem, centers, labels)
    assert_allclose(figures.update_gain, fall, rtol=1e-6)


def test_an_update_leaves_inactive_segments(problem):
    active = np.arange(problem.block.n_segments) > 0
    centers, _ = recorded(problem, in_turn(problem)).update(problem.upload(problem.centers), active)
    assert_array_equal((problem.host(centers) != problem.centers).any(axis=(1, 2)), active)


def test_assigning_and_recording_at_once_changes_no_bit(problem):
    sums = recorded(problem, in_turn(problem))
    assigner = problem.backend.assigner(problem.block, problem.shift_scale(), K, reused=True)
    sums.assign_and_record(assigner, problem.upload(problem.centers), problem.everywhere)
    expected = recorded(problem, problem.labels(problem.centers))
    assert_array_equal(problem.host(sums.totals()), problem.host(expected.totals()))


def test_rows_moved_in_a_copy_give_the_same_means_as_recorded_ones(problem):
    before, after = in_turn(problem), problem.labels(problem.centers)
    sums, expected = recorded(problem, before), recorded(problem, after)
    totals, rows = sums.totals().copy(), np.flatnonzero(before != after)
    sums.add(totals, *map(problem.upload, (rows, after[rows], before[rows])))
    assert_array_equal(problem.host(totals), problem.host(expected.totals()))
    step = problem.upload(problem.centers), problem.everywhere
    found, wanted = sums.update_from(totals, *step).centers, expected.update(*step).centers
    assert_allclose(problem.host(found), problem.host(wanted), rtol=np.finfo(problem.block.precision).eps)


def test_views_over_some_of_the_rows_add_up_to_the_whole(problem):
    labels, whole = in_turn(problem), recorded(problem)
    for positions in np.array_split(np.arange(len(labels), dtype=np.int32), 2):
        block = problem.block.select(problem.upload(positions), np.array([0, len(positions)]))
        whole.over(block, None).record(problem.upload(labels[positions]), None, np.ones(1, bool))
    assert_array_equal(problem.host(whole.totals()), problem.host(recorded(problem, labels).totals()))
