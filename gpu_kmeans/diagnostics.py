"""Checks of this machine's results against float64, through the estimator, and a short timing."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

from gpu_kmeans.backends.block import runs_of
from gpu_kmeans.backends.planted_ties import count_wrong_labels, near_ties
from gpu_kmeans.backends.select import SMALL_WORK, SlowPathWarning, describe_backend, select_backend
from gpu_kmeans.estimators.kmeans import KMeans
from gpu_kmeans.inputs.exchange import Kind, to_numpy

# (rows on a GPU, columns, clusters): the direct kernel, one tile of centres, and hot centres on held and on wide rows.
SHAPES = [(4_000_000, 3, 16), (2_000_000, 16, 64), (500_000, 128, 1024), (250_000, 200, 512)]
CPU_SHARE = 8  # of those rows
ITERATIONS = 20
SAMPLE_ROWS, TIE_ROWS, RUN_ROWS = 2000, 4000, 1 << 14
STREAMED_ROWS = 400_000  # of 16 columns, which is more than the least memory limit for them


@dataclass(frozen=True)
class Finding:
    """One check. `detail` is its timing if it has one, or else why it failed."""

    name: str
    passed: bool
    detail: str


class CheckError(Exception):
    pass


def run_checks(device: str = "auto") -> Iterator[Finding]:
    """Each finding as it comes. A check also fails if it raises, or if it was right only by leaving the kernels."""
    info = describe_backend(device)
    if info.backend == "CuPy" and info.reason is None:
        from gpu_kmeans.backends.cuda.self_check import forget_passes  # which needs Triton

        forget_passes()
    yield _run("Start the device", partial(_start, device))
    device = info.device  # "auto" would keep the small checks on the CPU
    for n, d, k in SHAPES:
        n //= CPU_SHARE if device == "cpu" else 1
        yield _run(f"Fit {n:,} x {d}, k={k}", partial(_fit, device, n, d, k))
    ties = [(d, k, "float32") for _, d, k in SHAPES] + [(37, 90, "float64"), (37, 90, "float16")]
    for d, k, dtype in ties:
        yield _run(f"Near ties, {d} columns of {dtype}, k={k}", partial(_label_near_ties, device, d, k, dtype))
    yield _run("Seeding and transform", partial(_seed_and_transform, device))
    yield _run("Streamed rows", partial(_stream, device))
    yield _run("Sparse rows", partial(_compress, device))


def _run(name: str, check: Callable[[], str | None]) -> Finding:
    with warnings.catch_warnings(record=True, action="always", category=SlowPathWarning) as caught:
        try:
            timing, problems = check(), []
        except Exception as error:  # it goes into the report, and the other checks still run
            timing, problems = None, [f"{type(error).__name__}: {error}"]
    problems += [str(each.message) for each in caught or () if each.category is SlowPathWarning]
    return Finding(name, not problems, " ".join(" ".join(problems).split()) or timing or "")


def _start(device: str) -> None:
    select_backend(device, data_device=None, work=SMALL_WORK)


def _fit(device: str, n: int, d: int, k: int) -> str:
    """The first fit compiles. Its labels are those whose means the next two, one iteration longer, must return."""
    rows = _overlapping_groups(n, d, k)
    on_device = rows if device == "cpu" else Kind("cupy", int(device.removeprefix("cuda:"))).wrap(rows)
    before, first = (_lloyd(device, on_device, rows[:k], count) for count in (ITERATIONS - 1, ITERATIONS))
    start = perf_counter()
    second = _lloyd(device, on_device, rows[:k], ITERATIONS)
    seconds = perf_counter() - start
    _require_exact(first, rows)
    _require_means(to_numpy(first.cluster_centers_), rows, to_numpy(before.labels_))
    _require_same(first, second, "two runs of one fit differ")
    return f"{second.n_iter_} iterations in {1000 * seconds:,.1f} ms"


def _label_near_ties(device: str, d: int, k: int, dtype: str) -> None:
    rows, centers = near_ties(TIE_ROWS, d, k, dtype)
    model = KMeans(k, device=device)
    model.cluster_centers_ = centers.astype(np.promote_types(dtype, np.float32))
    _require_nearest(rows, model.cluster_centers_, model.predict(rows))


def _seed_and_transform(device: str) -> None:
    _, d, k = SHAPES[1]
    rows = _overlapping_groups(SAMPLE_ROWS, d, k)
    model = KMeans(k, init="k-means++", n_init=1, max_iter=2, random_state=0, device=device).fit(rows)
    _require_exact(model, rows)
    if not np.allclose(model.transform(rows), cdist(rows, model.cluster_centers_), rtol=1e-6, atol=0):
        raise CheckError("transform's distances are off")


def _stream(device: str) -> None:
    _, d, k = SHAPES[1]
    rows = np.asfortranarray(_overlapping_groups(STREAMED_ROWS, d, k))  # the CPU would use C-ordered rows in place
    streamed = _lloyd(device, rows, rows[:k], 3, memory_limit=64 * len(rows))
    _require_same(streamed, _lloyd(device, rows, rows[:k], 3), "streamed and resident rows give different fits")


def _compress(device: str) -> None:
    _, d, k = SHAPES[1]
    rows = np.maximum(_overlapping_groups(SAMPLE_ROWS, d, k), 0)
    _require_exact(_lloyd(device, sparse.csr_array(rows), rows[:k], 3), rows)


def _overlapping_groups(n: int, d: int, k: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((n, d), np.float32)
    rows += rng.standard_normal((k // 4, d), np.float32)[rng.integers(k // 4, size=n)]
    return rows


def _lloyd(device: str, rows: Any, init: np.ndarray, iterations: int, **options: Any) -> KMeans:
    return KMeans(len(init), init=init, max_iter=iterations, tol=0, device=device, **options).fit(rows)


def _require_nearest(rows: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> None:
    if wrong := count_wrong_labels(rows, centers, labels):
        raise CheckError(f"{wrong} of {len(rows)} labels name no nearest centre")


def _require_exact(model: KMeans, rows: np.ndarray) -> None:
    """A sample of the labels, and the SSE."""
    centers, labels = to_numpy(model.cluster_centers_).astype(np.float64), to_numpy(model.labels_)
    sample = slice(None, None, max(1, len(rows) // SAMPLE_ROWS))
    _require_nearest(rows[sample], centers, labels[sample])
    sse = sum(np.square(rows[run] - centers[labels[run]]).sum() for run in runs_of(len(rows), RUN_ROWS))
    if not abs(model.inertia_ - sse) <= 1e-6 * sse:
        raise CheckError(f"the SSE is given as {model.inertia_}, but is {sse}")


def _require_means(centers: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> None:
    sums = np.zeros(centers.shape)
    for run in runs_of(len(rows), RUN_ROWS):
        np.add.at(sums, labels[run], rows[run].astype(np.float64))
    means = sums / np.bincount(labels, minlength=len(centers))[:, None]
    if not np.allclose(centers, means, rtol=np.finfo(centers.dtype).eps, atol=1e-12):
        raise CheckError("the centres are not the means of their rows")


def _require_same(first: KMeans, second: KMeans, otherwise: str) -> None:
    for name in ("labels_", "cluster_centers_"):
        if not np.array_equal(to_numpy(getattr(first, name)), to_numpy(getattr(second, name))):
            raise CheckError(f"{otherwise} in {name}")
