"""The kernels compile for real cards, within their shared memory, and not anew for each size."""

import re

import ml_dtypes
import numpy as np
import pytest
from scipy import sparse

pytest.importorskip("triton")

from gpu_kmeans import KMeans
from gpu_kmeans.backends.batch_steps import Averages
from gpu_kmeans.backends.cuda import assigners, cluster_sums, recheck
from gpu_kmeans.backends.select import select_backend
from gpu_kmeans.datasets.loading import load_dataset
from tests import fake_cupy
from tests.conftest import running_on
from tests.interpreter import SHARED_MEMORY, recording
from tests.oracle import blobs

# The kernels whose tiles take real shared memory.
TENSOR_CORE_KERNELS = ("filter_rows", "settle_rows")
# sm_80 and sm_89 get the instructions of sm_86, which has the least shared memory of the three.
GENERATIONS = (86, 90, 100, 120)
ONE_SEGMENT = np.ones(1, bool)


def launches_of(n, d, k, dtype, weighted=False, capability=90, **options):
    X = blobs(n, d, 3, dtype)
    options = {"init": X[:k], "max_iter": 1, "random_state": 0, **options}
    with running_on("fake-kernels", capability=str(capability)) as device, recording() as launches:
        KMeans(k, device=device, **options).fit(X, sample_weight=np.arange(n) % 3 if weighted else None)
    return launches


@pytest.mark.parametrize("capability", SHARED_MEMORY)
@pytest.mark.parametrize("d", [128, 192], ids=["held", "streamed"])
def test_a_whole_fit_compiles_within_shared_memory(capability, d):
    launches = launches_of(70, d, 66, "f4", capability=capability)
    assert set(TENSOR_CORE_KERNELS) <= {launch.name for launch in launches}
    for launch in launches:
        if d == 128 or launch.name in TENSOR_CORE_KERNELS:
            compiled = launch.compile(capability)
            assert compiled.metadata.shared <= SHARED_MEMORY[capability], launch.name
            assert ("mma" in compiled.asm["ptx"]) == (launch.name in TENSOR_CORE_KERNELS), launch.name


@pytest.mark.parametrize(
    ("capability", "d", "k", "dtype", "options"),
    [
        (90, 3, 2, "f4", {"init": "k-means++", "n_init": 2}),
        (86, 128, 17, "f8", {"weighted": True, "metric": "cosine", "memory_limit": "4kB"}),
        (100, 17, 20, "f4", {}),
        (120, 17, 2, ml_dtypes.bfloat16, {"init": "k-means++", "n_init": 2}),
    ],
)
def test_other_inputs_compile(capability, d, k, dtype, options):
    for launch in launches_of(30, d, k, dtype, capability=capability, **options):
        assert launch.shared_memory(capability) <= SHARED_MEMORY[capability], launch.name


def assert_compiled(launches, names, capability):
    chosen = [launch for launch in launches if launch.name in names]
    assert {launch.name for launch in chosen} == set(names)
    for launch in chosen:
        assert launch.shared_memory(capability) <= SHARED_MEMORY[capability], launch.name


def blank_dataset(device, d, dtype="f4", **options):
    """For kernels that are recorded and not run."""
    return load_dataset(
        select_backend(device, data_device=None, work=0), np.ones((40, d), dtype), np.dtype("f4"), **options
    )


@pytest.mark.parametrize("capability", GENERATIONS)
def test_the_sums_of_many_rows_compile(capability, monkeypatch):
    for name in ("PRODUCT_VALUES", "SORTED_MOVE_VALUES", "SORT_ROWS"):
        monkeypatch.setattr(cluster_sums, name, 0.1)
    with running_on("fake-kernels") as device:
        shapes = [(blank_dataset(device, d), k) for d, k in [(3, 16), (16, 64), (64, 2)]]
        with recording(execute=False) as launches:
            for data, k in shapes:
                state, centers = data.lloyd_state(k), data.xp.zeros((1, k, data.n_features))
                state.assign(centers, ONE_SEGMENT)
                state.assign(state._sums.update(centers, ONE_SEGMENT).centers, ONE_SEGMENT)
    assert_compiled(launches, ["multiply_one_hot", "add_sorted_moves", "nearest_direct"], capability)


@pytest.mark.parametrize("capability", GENERATIONS)
@pytest.mark.parametrize(("d", "m"), [(128, 8), (192, 9)], ids=["held", "streamed"])
def test_rankings_shortlists_and_slices_compile(capability, d, m):
    with running_on("fake-kernels", capability=str(capability)) as device:
        data = blank_dataset(device, d)
        centers = data.xp.zeros((1, assigners.SLICING_CLUSTERS, d))
        with recording(execute=False) as launches:
            data.restricted_to(data.nearest_centers(centers, m)[0]).nearest(centers)
            data.nearest(centers)
    launches = [launch for launch in launches if launch.constants.get("FINE", True)]
    names = ["find_candidates", "rank_candidates", "nearest_listed", *TENSOR_CORE_KERNELS]
    assert_compiled(launches, names, capability)


@pytest.mark.parametrize(("capability", "d", "metric"), [(86, 1, "euclidean"), (100, 130, "cosine")])
def test_the_small_steps_compile(capability, d, metric, monkeypatch):
    monkeypatch.setattr(fake_cupy, "GARBAGE", 0)  # the host reads what the kernels would have written
    with running_on("fake-kernels") as device:
        data = blank_dataset(device, d, metric=metric, weights=np.ones(40) if d > 1 else None)
        backend, xp, labels, costs = data.backend, data.xp, data.full(0, np.int32), data.full(1)
        steps, sampler = backend.batch_steps(data.block, None, data.fixed_point, 2), backend.cost_sampler(data.block)
        with recording(execute=False) as launches:
            backend.split_samples(xp.zeros((1, 256, d)))
            steps.absorb(labels, Averages(xp.zeros((2, d)), xp.zeros((1, 2, d)), np.zeros(2)))
            data.means_of(data.cluster_totals(labels, 2))
            sampler.keep_nearer(costs, labels, 2, costs, labels)
            sampler.rows_by_cost(costs, np.ones(1), np.zeros((1, 2)))
    names = "center_on_grid turn_plane means_of_sides blend_means cluster_means keep_nearer count_units find_unit"
    assert_compiled(launches, names.split(), capability)


def test_no_product_is_fused_into_a_sum_across_lanes():
    """Each of two lanes would round only its partner's product, so they would hold different sums. Odd widths did."""
    launches = launches_of(30, 37, 20, "f4", init="k-means++")
    assert not any(launch.constants["enable_fp_fusion"] for launch in launches)
    for launch in (launch for launch in launches if launch.name in ("own_distances", "trial_distances")):
        ptx, shuffled = launch.compile(90).asm["ptx"], set()
        for operation, operands in re.findall(r"^\s+([a-z]\S+)\s+(.*);", ptx, re.MULTILINE):
            target, *sources = re.findall(r"%\w+", operands) or [None]
            if operation.startswith("shfl") or (re.match(r"mov|cvt|shl|or", operation) and shuffled & set(sources)):
                shuffled.add(target)
            assert not (operation.startswith("fma") and sources[-1] in shuffled), launch.name
        assert shuffled


@pytest.mark.parametrize("capability", [80, 100])
def test_the_recheck_and_the_sparse_product_compile(capability, monkeypatch):
    monkeypatch.setattr(recheck, "SAMPLE_WORK", 0)
    X = blobs(30, 3, 3, "f4")
    with running_on("fake-kernels") as device, recording() as launches:
        for rows in (X, sparse.csr_array(X)):
            KMeans(5, init=X[:5], max_iter=1, device=device).fit(rows)
    launches = [launch for launch in launches if launch.name in ("count_nearer_centers", "multiply_csr")]
    assert len(launches) >= 3
    assert all(launch.shared_memory(capability) <= SHARED_MEMORY[capability] for launch in launches)


def test_the_direct_kernel_sees_the_centres_that_it_rounded():
    """The interpreter has no threads or caches, so only the compiled code can show this."""
    (direct,) = (launch for launch in launches_of(30, 3, 2, "f4") if launch.name == "nearest_direct")
    ptx = direct.compile(90).asm["ptx"]
    after_rounding = ptx[ptx.index("st.global") :]
    assert "bar.sync" in after_rounding[: after_rounding.index("ld.global")]
    assert ".nc" not in ptx  # such loads need not see what the kernel stored


@pytest.mark.parametrize("capability", [86, 90])
def test_transform_compiles(capability):
    X = blobs(30, 20, 3, "f2")
    model = KMeans(17, init=X[:17], max_iter=1, device="cpu").fit(X)
    with running_on("fake-kernels") as device, recording() as launches:
        model.set_params(device=device).transform(X)
    tables = [launch for launch in launches if launch.name in ("shift_rows", "finish_table")]
    assert len(tables) == 3
    assert all(launch.shared_memory(capability) <= SHARED_MEMORY[capability] for launch in tables)


@pytest.mark.parametrize("d", [3, 20])
def test_a_new_size_compiles_nothing_new(d):
    with running_on("fake-kernels") as device, recording() as launches:
        counts = []
        for n, k in [(33, 3), (1, 1), (64, 16), (1100, 7)]:
            X = blobs(n, d, 3, "f4")
            KMeans(k, init=X[:k], max_iter=2, device=device).fit(X)
            counts.append(len(launches))
    assert len(set(counts)) == 1


@pytest.mark.parametrize(("d", "options"), [(3, {}), (40, {"weighted": True, "metric": "cosine"})])
def test_the_kernels_of_the_iterations_are_compiled_side_by_side(d, options):
    launches = launches_of(70, d, 2, "f4", max_iter=3, tol=0, **options)
    first = [launch.precompiled for launch in launches].index(True)
    assert {launch.name for launch in launches[first:] if not launch.precompiled} <= {"span_sums"}
