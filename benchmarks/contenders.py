"""Each library's calls, and the cases that set them side by side."""

import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
import sklearn.cluster
from scipy.sparse import issparse

import gpu_kmeans
from benchmarks.audit import audit, sparse_sse
from benchmarks.cases import Bench, Case, Entry
from benchmarks.memory import torch_peak
from benchmarks.results import OURS, Targets
from gpu_kmeans.inputs.exchange import to_numpy

SKLEARN = "scikit-learn"
NO_TARGETS = Targets()
Judge = Callable[[Any], dict[str, Any]]


def judge_labels(xp: Any, X: Any, centers: Any, labels: Any, weights: Any = None) -> dict[str, Any]:
    if issparse(X):
        return {"sse": sparse_sse(X, to_numpy(centers), to_numpy(labels))}
    rows = X if isinstance(X, xp.ndarray) else xp.asarray(np.asarray(X))
    parts = (None if each is None else xp.asarray(to_numpy(each)) for each in (centers, labels, weights))
    return dict(zip(("sse", "wrong"), audit(xp, rows, *parts), strict=True))


def judge_model(xp: Any, X: Any, weights: Any = None) -> Judge:
    def judge(model: Any) -> dict[str, Any]:
        figures = judge_labels(xp, X, model.cluster_centers_, model.labels_, weights)
        if isinstance(model, gpu_kmeans.BisectingKMeans | sklearn.cluster.BisectingKMeans):
            return {"sse": figures["sse"]}  # A tree's labels need not be the nearest, so none is wrong.
        return figures | {"iterations": int(getattr(model, "n_steps_", model.n_iter_))}

    return judge


def our_fit(bench: Bench, X: Any, k: int, estimator: str = "KMeans", weights: Any = None, **settings: Any) -> Entry:
    def run(seed: int) -> Any:
        model = getattr(gpu_kmeans, estimator)(k, device=bench.device, random_state=seed, **settings)
        return model.fit(X, sample_weight=weights)

    return Entry(OURS, run, judge_model(bench.xp, X, weights), bench.peak)


def sklearn_fit(bench: Bench, X: Any, k: int, estimator: str = "KMeans", weights: Any = None, **settings: Any) -> Entry:
    rows = to_numpy(X) if isinstance(X, bench.xp.ndarray) else X

    def run(seed: int) -> Any:
        return getattr(sklearn.cluster, estimator)(k, random_state=seed, **settings).fit(rows, sample_weight=weights)

    return Entry(SKLEARN, run, judge_model(bench.xp, X, weights))


def superkmeans_fit(X: np.ndarray, k: int, iterations: int) -> Entry:
    """Flat, on all rows, with its quick labelling of the rows that it was trained on. It draws its own start."""

    def run(seed: int) -> Any:
        options = {"hierarchical": False, "sampling_fraction": 1.0, "early_termination": False, "seed": seed}
        model = importlib.import_module("superkmeans").SuperKMeans(k, X.shape[1], iters=iterations, **options)
        centers = model.train(X)
        return centers, model.assign_training_points(X, centers).astype(np.int32)

    return Entry("SuperKMeans", run, lambda found: judge_labels(np, X, *found) | {"iterations": iterations}, None)


def fit_case(bench: Bench, name: str, X: Any, k: int, targets: Targets = NO_TARGETS, **settings: Any) -> Case:
    """The estimator of one name from both libraries, with the same settings."""
    return Case(name, our_fit(bench, X, k, **settings), [sklearn_fit(bench, X, k, **settings)], targets)


def lloyd_settings(bench: Bench, start: Any, iterations: int = 20) -> dict[str, Any]:
    return {"init": start, "n_init": 1, "max_iter": bench.at_most(iterations, 2), "tol": 0}


def pass_work(X: Any, k: int, written_bytes: int = 0) -> tuple[int, int]:
    return 2 * X.size * k, X.nbytes + written_bytes


@dataclass(frozen=True)
class Flash:
    """flashlib 0.4.0 and flash-kmeans 0.3.1 share a signature: batches in, (labels, centres, iterations) out."""

    name: str
    module: str
    function: str
    assigning_module: str
    takes_norms: bool

    def _cluster(self, rows: Any, start: Any, iterations: int) -> Any:
        cluster = attrgetter(self.function)(importlib.import_module(self.module))
        # flashlib writes into the starting centres.
        return cluster(rows, start.shape[1], max_iters=iterations, tol=0.0, init_centroids=start.clone())

    def fit(self, xp: Any, X: Any, start: Any, iterations: int) -> Entry:
        """`X` is one problem or a stack. Rows from the host are uploaded, and their labels fetched, on the clock."""
        rows, first, on_host = _batch(X), _batch(xp.asarray(start)), not isinstance(X, xp.ndarray)

        def run(_: int) -> Any:
            labels, centers, count = self._cluster(rows.to(first.device), first, iterations)
            return labels.cpu() if on_host else labels, centers, count

        def judge(result: Any) -> dict[str, Any]:
            _, centers, count = result
            # Their labels are those of the centres before the last update. One more assignment, untimed, gives the
            # labels that they would give the centres returned.
            labels, _, _ = self._cluster(rows.to(first.device), centers, 1)
            return judge_stack(xp, X if X.ndim == 3 else X[None], centers, labels) | {"iterations": int(count)}

        return Entry(self.name, run, judge, torch_peak)

    def assign(self, X: Any, centers: Any) -> Entry:
        """The bare kernel. The rows' norms, where it takes them, are made off the clock."""
        operands = [_batch(X), _batch(centers)]
        if self.takes_norms:
            operands.append((operands[0] ** 2).sum(-1))
        return Entry(
            self.name,
            lambda _: importlib.import_module(self.assigning_module).euclid_assign_triton(*operands)[0],
            peak=torch_peak,
        )


def _batch(array: Any) -> Any:
    import torch

    return torch.from_dlpack(array).reshape(-1, *array.shape[-2:])


FLASHLIB = Flash("flashlib", "flashlib", "flash_kmeans", "flashlib.primitives.kmeans", False)
# Its top-level function turns into plain PyTorch, without a warning, if the Triton one cannot be imported.
FLASH_KMEANS = Flash(
    "flash-kmeans", "flash_kmeans", "kmeans_triton_impl.batch_kmeans_Euclid", "flash_kmeans.assign_euclid_triton", True
)


def installed(peers: tuple[Flash, ...] = (FLASHLIB, FLASH_KMEANS)) -> list[Flash]:
    """All or none, so that one which is absent beside another shows in the table as a failure."""
    return list(peers) if any(importlib.util.find_spec(peer.module) for peer in peers) else []


def judge_stack(xp: Any, X: Any, centers: Any, labels: Any) -> dict[str, Any]:
    verdicts = [judge_labels(xp, *problem) for problem in zip(X, centers, labels, strict=True)]
    return {figure: sum(verdict[figure] for verdict in verdicts) for figure in verdicts[0]}


def lloyd_case(
    bench: Bench, name: str, X: Any, start: Any, targets: Targets = NO_TARGETS, iterations: int = 20
) -> Case:
    """Iterations from the same centres, beside scikit-learn on the CPU and beside the GPU libraries on a GPU."""
    k, settings = len(start), lloyd_settings(bench, start, iterations)
    ours = our_fit(bench, X, k, **settings)
    if not bench.on_gpu:
        peers = [sklearn_fit(bench, X, k, **settings)]
    else:
        # We stop once no label changes. They cannot, and are not charged for the iterations after that.
        taken = ours.run(0).n_iter_ if installed() else 0
        peers = [peer.fit(bench.xp, X, start, taken) for peer in installed()]
    return Case(name, ours, peers, targets, work=pass_work(X, k))


def query_case(
    bench: Bench, name: str, X: Any, k: int, method: str, estimator: str = "KMeans", centers: Any = None
) -> Case:
    """A method of fitted models. Two `KMeans` get the same centres, which are `centers` if given."""
    nearest, sample = estimator == "KMeans", X[: 20 * k] if centers is None else centers
    settings = {"estimator": estimator, **(lloyd_settings(bench, to_numpy(sample[:k]), 10) if nearest else {})}
    ours, assigns = our_fit(bench, sample, k, **settings).run(0), nearest and method == "predict"
    entries, centers = [Entry(OURS, lambda _: getattr(ours, method)(X), peak=bench.peak)], ours.cluster_centers_
    if assigns and bench.on_gpu:
        entries += [peer.assign(X, centers) for peer in installed()]
    else:
        theirs, on_host = sklearn_fit(bench, sample, k, **settings).run(0), to_numpy(X)
        if nearest:
            theirs.cluster_centers_ = to_numpy(centers).astype(theirs.cluster_centers_.dtype)
        entries.append(Entry(SKLEARN, lambda _: getattr(theirs, method)(on_host)))
    if assigns:
        entries = [replace(each, judge=lambda labels: judge_labels(bench.xp, X, centers, labels)) for each in entries]
    written = len(X) * k * X.itemsize if method == "transform" else 0
    return Case(name, entries[0], entries[1:], work=pass_work(X, k, written) if nearest else None)
