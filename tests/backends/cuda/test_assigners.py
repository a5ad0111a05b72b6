"""The fused assigner, called again and again: its labels, its bounds, and how many rows each kernel is given."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

pytest.importorskip("triton")

from gpu_kmeans import KMeans
from gpu_kmeans.backends.block import Block
from gpu_kmeans.backends.cuda import assigners, work_lists
from gpu_kmeans.backends.planted_ties import near_ties
from gpu_kmeans.backends.select import select_backend
from gpu_kmeans.backends.shift_scale import shift_scale_of
from tests.conftest import running_on
from tests.interpreter import SHARED_MEMORY, recording
from tests.oracle import blobs, squared_distances

LISTS = ("STALE", "WARM", "NEAR_TIES", "PAIRS", "FINE_PAIRS", "UNSETTLED")


@pytest.fixture(params=["fake-kernels", pytest.param("gpu-kernels", marks=pytest.mark.gpu)])
def device(request):
    with running_on(request.param) as device:
        yield device


@pytest.fixture(autouse=True)
def prune_small_jobs(monkeypatch):
    """Few programs keep the interpreter quick, and make each stride through its list."""
    for name in ("PRUNING_WORK", "HOT_WORK"):
        monkeypatch.setattr(assigners, name, 0)
    monkeypatch.setattr(assigners, "HOT_CLUSTERS", 129)
    monkeypatch.setattr(work_lists, "PROGRAMS", 2)


class Checked:
    """An assigner whose every answer is compared with the oracle's."""

    def __init__(self, device, X, k, offsets=None, reused=True, spare_bytes=np.inf):
        self.xp, self.X, self.k = sys.modules["cupy"], X, k
        self.offsets = np.array(offsets or [0, len(X)])
        backend = select_backend(device, data_device=None, work=0).within(spare_bytes)
        block = Block(self.xp, self.xp.asarray(X), np.promote_types(X.dtype, "f4"), self.offsets)
        shift_scale = shift_scale_of(block, backend.magnitudes(block).largest, backend.device.to_host)
        self.scales, self.assigner = shift_scale.scale.get(), backend.assigner(block, shift_scale, k, reused=reused)
        self.labels = np.zeros(len(X), int)

    def assign(self, centers, active=None):
        """The length of each list."""
        centers = np.array(centers, "f8").reshape(-1, self.k, self.X.shape[1])
        active = np.ones(len(centers), bool) if active is None else np.array(active, bool)
        labels = self.assigner.assign(self.xp.asarray(centers), active).get()
        for segment in np.flatnonzero(active):
            rows = slice(*self.offsets[segment : segment + 2])
            distances = squared_distances(self.X[rows], centers[segment])
            self.labels[rows] = distances.argmin(axis=1) + segment * self.k
            if self.assigner.fused.inner._bounds[0] is not None:
                upper, lower = (bound.get()[rows] for bound in self.assigner.fused.inner._bounds)
                distinct = np.unique(centers[segment], axis=0, return_index=True)[1]
                own, other = np.sqrt(np.sort(distances[:, distinct], axis=1)[:, :2].T) * self.scales[segment]
                assert (upper >= own).all()
                assert (lower <= other).all()
        assert_array_equal(labels, self.labels)
        lengths = self.assigner.fused.inner._counters.get().sum(axis=0)
        return SimpleNamespace(**{name.lower(): lengths[getattr(work_lists, name).value] for name in LISTS})


def near(X, k, seed=0):
    """Centres beside the first rows."""
    return (X[:k] + np.random.default_rng(seed).normal(0, 0.3, X[:k].shape)).astype(np.promote_types(X.dtype, "f4"))


@pytest.mark.parametrize(("d", "k", "dtype"), [(12, 40, "f2"), (20, 130, "f4"), (130, 130, "f8")])
def test_centres_that_wander_leave_most_rows_unscored(device, d, k, dtype):
    X, rng = blobs(200, d, k, dtype), np.random.default_rng(1)
    centers = near(X, k)
    neighbours = centers[squared_distances(centers[:20], centers).argsort(axis=1)[:, :2]]
    X[-20:] = np.average(neighbours, axis=1, weights=[1, 1.00001])  # beside a boundary
    checked = Checked(device, X, k)
    assert checked.assign(centers).stale == len(X)
    first, stale = checked.labels.copy(), []
    for _ in range(4):
        lengths = rng.random((k, 1)) ** 4 * 0.4
        centers += lengths * rng.normal(size=(k, d)) / np.sqrt(d)
        stale.append(checked.assign(centers).stale)
    assert (checked.labels != first).any()
    assert sum(stale) < 4 * len(X) * 0.7


def test_a_few_jumps_cost_only_the_rows_they_concern(device):
    X = blobs(260, 20, 400, "f4")
    checked, centers = Checked(device, X, 130), near(X, 130)
    checked.assign(centers)
    jumped = centers.copy()
    jumped[[3, 77, 129]] = X[200:203]
    for target in (jumped, centers):
        before = checked.labels.copy()
        lists = checked.assign(target)
        assert lists.warm > 250
        assert 3 <= (checked.labels != before).sum() <= lists.stale < 30
    lists = checked.assign(centers)
    assert lists.stale + lists.warm < 5


def test_warm_rows_pay_for_the_drift_of_the_other_centres(device):
    X = blobs(200, 20, 400, "f4")
    checked, centers = Checked(device, X, 130), near(X, 130)
    checked.assign(centers)
    centers += 0.1
    centers[0] += 10
    assert checked.assign(centers).warm > 100


@pytest.mark.parametrize("spare_bytes", [np.inf, 0], ids=["packed", "unpacked"])
def test_a_segment_that_sat_out_catches_up(device, spare_bytes):
    X, rng = blobs(190, 10, 60, "f4"), np.random.default_rng(2)
    X[150:] *= 1000
    checked = Checked(device, X, 130, [0, 150, 190], spare_bytes=spare_bytes)
    centers = np.stack([near(X, 130), near(X, 130, 1) * 1000])
    for active in ([1, 0], [1, 1], [0, 1], [1, 0]):
        centers[:, :70] = centers[:, rng.permutation(70)]
        checked.assign(centers, active)
    assert checked.assign(centers).stale <= 45


def test_a_later_segment_can_go_first_whatever_new_memory_holds(device, monkeypatch):
    xp, X = sys.modules["cupy"], blobs(100, 10, 20, "f4")
    monkeypatch.setattr(xp, "empty", lambda shape, dtype="f8": xp.full(shape, -1000, dtype))
    Checked(device, X, 20, [0, 40, 100]).assign([near(X, 20), near(X, 20, 1)], [0, 1])


@pytest.mark.parametrize("far", [1e3, 1e30])
def test_far_rows_and_centres_come_and_go(device, far):
    X = blobs(140, 10, 60, "f4")
    X[135] *= far
    checked, centers = Checked(device, X, 40), near(X, 40)
    checked.assign(centers)
    for slot, place in [(5, X[135]), (6, -X[135]), (6, X[130])]:
        centers[slot] = place
        checked.assign(centers)
    centers[7] += 1e-3
    assert checked.assign(centers).unsettled == 0, "a far row that has its own centre is not measured again"


@pytest.mark.parametrize("k", [6, 140])
def test_two_way_ties_need_no_third_product(device, k):
    """Each centre has a close neighbour, in its own tile or lane or in neither."""
    X = blobs(150, 24, 300, "f4")
    centers = near(X, k // 2)[np.random.default_rng(0).permutation(k) // 2]
    centers[:, 0] += np.arange(k) * np.spacing(centers[:, 0])
    checked = Checked(device, X, k, reused=False)
    lists = checked.assign(centers)
    assert lists.pairs + lists.fine_pairs > 0.9 * len(X)
    assert lists.unsettled == 0
    assert lists.near_ties < 10 or k == 6


@pytest.mark.parametrize("k", [40, 140])
def test_copies_of_a_centre_make_no_near_ties_and_count_again_once_they_part(device, k):
    X = blobs(150, 12, 300, "f4")
    checked, centers = Checked(device, X, k), near(X, 10)[np.arange(k) % 10]
    lists = checked.assign(centers)
    assert lists.near_ties + lists.pairs < 5
    centers[[3, 34], 0] += 1e-3
    checked.assign(centers)
    assert {13, 34} <= set(checked.labels)


@pytest.mark.parametrize(("d", "k"), [(12, 200), (130, 260)])
def test_a_few_near_ties_share_out_the_centres(device, monkeypatch, d, k):
    monkeypatch.setattr(assigners, "SLICING_CLUSTERS", 0)
    monkeypatch.setattr(assigners, "SLICING_PROGRAMS", 16)
    X, centers = near_ties(100, d, k, "f4")
    centers = centers.astype("f4")
    checked = Checked(device, X, k, [0, 50, 100])
    for _ in range(2):
        lists = checked.assign([centers, centers[::-1]])
        assert min(lists.near_ties, lists.fine_pairs, lists.unsettled) > 0
        centers = np.roll(centers, 70, axis=0)
    partials, tickets = (each.get() for each in checked.assigner.fused.inner._refining._args[-2:])
    assert 0 <= partials[1, 0, 0] < k, "the second program had a slice, and left a slot"
    assert not tickets.any()


def test_near_ties_follow_the_distance_to_the_centres_and_not_to_the_origin(device):
    X = blobs(200, 16, 2, "f4", spread=0.1)
    lists = Checked(device, X, 70, reused=False).assign(X[:70])
    assert 0 < lists.near_ties + lists.pairs < 100


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_pruned_fit_with_a_refill_equals_the_cpus(device, metric):
    X = blobs(200, 12, 10, "f4", spread=2)
    init = X[:20].copy()
    init[19] = init[0]
    fused, cpu = (KMeans(20, init=init, tol=0, metric=metric, device=on).fit(X) for on in (device, "cpu"))
    assert fused.n_iter_ == cpu.n_iter_ > 4
    assert_array_equal(fused.cluster_centers_, cpu.cluster_centers_)
    assert_array_equal(fused.labels_, cpu.labels_)


@pytest.mark.parametrize("programs", [0, 256], ids=["before the kernel", "in the kernel"])
def test_narrow_rows_meet_freshly_rounded_centres(device, programs, monkeypatch):
    monkeypatch.setattr(assigners, "CONVERTING_PROGRAMS", programs)
    xp, X, k = sys.modules["cupy"], blobs(200, 8, 100, "f4"), 65  # more values than a program rounds at once
    block = Block(xp, xp.asarray(X), X.dtype, np.array([0, 100, 200]))
    assigner, centers = assigners.DirectAssigner(block, k), np.stack([near(X, k), near(X[100:], k)]).astype("f8")
    for order in (centers, centers[:, ::-1].copy()):
        labels = assigner.assign(xp.asarray(order), np.ones(2, bool)).get().reshape(2, -1)
        for segment, rows in enumerate(np.split(X, 2)):
            assert_array_equal(labels[segment] - segment * k, squared_distances(rows, order[segment]).argmin(axis=1))


@pytest.mark.parametrize("d", [128, 192], ids=["held", "streamed"])
def test_the_kernels_of_large_jobs_and_unpacked_rows_fit_the_smallest_card(d):
    with running_on("fake-kernels") as device:
        packed, unpacked = (Checked(device, blobs(5, d, 2), 130, spare_bytes=spare) for spare in (np.inf, 0))
        with recording(execute=False) as launches:
            for checked in (packed, unpacked):
                checked.assigner.assign(checked.xp.zeros((1, 130, d)), np.ones(1, bool))
    last = {launch.name: launch for launch in launches if not launch.constants.get("FINE")}
    for name in ("hide_twins", "rank_centers", "loosen_bounds", "check_hot", "filter_rows"):
        assert last[name].shared_memory(86) <= SHARED_MEMORY[86], name


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize(("d", "k"), [(16, 64), (128, 600), (200, 600)])
def test_large_pruned_fits_equal_the_cpus(d, k, monkeypatch):
    """Races show only on a real device, with many programs at once."""
    monkeypatch.setattr(work_lists, "PROGRAMS", 1584)
    X = blobs(100_000, d, k // 2, "f4")
    with running_on("gpu-kernels") as device:
        fused, cpu = (KMeans(k, init=X[:k], max_iter=30, tol=0, device=on).fit(X) for on in (device, "cpu"))
    assert_array_equal(fused.labels_, cpu.labels_)
    assert_array_equal(fused.cluster_centers_, cpu.cluster_centers_)
