"""The `ResidualQuantizer` estimator."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from gpu_kmeans.backends.block import Array, runs_of
from gpu_kmeans.datasets.source import ArraySource, RowSource
from gpu_kmeans.estimators.balanced import BalancedKMeans
from gpu_kmeans.estimators.base import POSITIVE_INTEGER
from gpu_kmeans.estimators.kmeans import KMeans
from gpu_kmeans.estimators.quantizer import BaseQuantizer, beside, empty_codes
from gpu_kmeans.inputs.exchange import Unwrapped, to_numpy, widen_bfloat16


class ResidualQuantizer(BaseQuantizer):
    """Store each row as a sum of entries, one from each codebook. Each level clusters what the earlier ones left.

    This is residual vector quantisation (Chen, Guan and Wang, 2010). Encoding is greedy, so the first columns of a
    code are a coarser code.

    Parameters
    ----------
    n_levels : int
        The number of codebooks.
    n_clusters : int, default=256
        The entries in each codebook.
    balanced : bool, default=False
        Fit each level by `BalancedKMeans`, so that in `codes_` its entries are used equally often, give or take one.
        `encode` then adds `prices_` to the squared distances, and differs from `codes_` where a row is tied.
    max_iter : int, default=25
        The most iterations of each level.
    device : {"auto", "cpu", "cuda", "cuda:N"} or a device of PyTorch or CuPy, default="auto"
        Where to work. "auto" follows rows that are on a GPU, and sends others there if the job is large enough.
    memory_limit : int or str, optional
        As for `KMeans`: host rows and files that do not fit are streamed. Rows on a GPU are copied once.
    random_state : int or RandomState, optional
        Decides every random draw. An integer makes the result repeatable.

    Attributes
    ----------
    codebooks_ : array of shape (n_levels, n_clusters, n_features)
        Of the same kind as `X`, as are `codes_` and `prices_`.
    codes_ : array of shape (n_samples, n_levels)
        The codes of the rows of the fit. `save` leaves them out.
    prices_ : array of shape (n_levels, n_clusters), float64
        Only if `balanced`.
    inertia_ : float
        The summed squared error of `codes_`.
    n_iter_ : int
        The most iterations that a level took.
    device_ : str
        Where the fit ran: "cpu" or "cuda:N".
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    See Also
    --------
    ProductQuantizer : A codebook for each part of a row.

    Examples
    --------
    >>> from gpu_kmeans import ResidualQuantizer
    >>> model = ResidualQuantizer(2, 2, random_state=0).fit([[0], [2], [10], [12]])
    >>> model.decode(model.encode([[1.5], [13]])).tolist()
    [[2.0], [12.0]]
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseQuantizer._parameter_constraints,
        "n_levels": [POSITIVE_INTEGER],
        "balanced": ["boolean"],
    }

    def __init__(
        self,
        n_levels: int,
        n_clusters: int = 256,
        *,
        balanced: bool = False,
        max_iter: int = 25,
        device: str = "auto",
        memory_limit: int | str | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_levels = n_levels
        self.n_clusters = n_clusters
        self.balanced = balanced
        self.max_iter = max_iter
        self.device = device
        self.memory_limit = memory_limit
        self.random_state = random_state

    def _fit(self, rows: Unwrapped, generator: np.random.RandomState) -> None:
        settings = {"n_init": 1, "max_iter": self.max_iter, "device": self.device, "memory_limit": self.memory_limit}
        kind: Any = BalancedKMeans if self.balanced else KMeans
        codes = empty_codes(rows, self.n_levels, self.n_clusters)
        if rows.device is None and (isinstance(rows.array, RowSource) or self.memory_limit is not None):
            residuals = _ResidualSource(rows, codes)
        else:
            residuals = _as_floats(rows.array, rows.bfloat16, np.float32)

        codebooks, prices, self.n_iter_ = [], [], 0
        for level in range(self.n_levels):
            model = kind(self.n_clusters, random_state=generator, **settings).fit(residuals)
            codes[:, level] = model.labels_
            codebooks.append(to_numpy(model.cluster_centers_))
            if self.balanced:
                prices.append(to_numpy(model.prices_))
            self.n_iter_ = max(self.n_iter_, model.n_iter_)
            if isinstance(residuals, _ResidualSource):
                residuals.codebooks.append(codebooks[-1])
            else:
                residuals -= model.cluster_centers_.take(model.labels_, axis=0)
        self.codebooks_, self.codes_ = rows.kind.wrap(np.stack(codebooks)), rows.kind.wrap(codes)
        if self.balanced:
            self.prices_ = rows.kind.wrap(np.stack(prices))
        self.inertia_, self.device_ = model.inertia_, model.device_

    def _encode(self, rows: Unwrapped, codebooks: np.ndarray, out: Array) -> None:
        n_levels, k, n_features = codebooks.shape
        prices = to_numpy(self.prices_) if hasattr(self, "prices_") else None
        if n_features != rows.array.shape[1] or (prices is not None and prices.shape != (n_levels, k)):
            raise ValueError(f"codebooks_ has shape {codebooks.shape}, which does not fit X or prices_.")
        residuals = replace(rows, array=_as_floats(rows.array, rows.bfloat16, codebooks.dtype), bfloat16=False)
        for level, codebook in enumerate(codebooks):
            with self._open(residuals, k, model_precision=codebooks.dtype, summed=False) as data:
                centers = data.xp.asarray(codebook[None].astype(np.float64))
                if prices is None:
                    labels = data.nearest(centers)
                else:
                    labels = data.nearest_centers(centers, 1, data.xp.asarray(prices[level][None]))[0].reshape(-1)
                labels = beside(rows, labels)
            out[:, level] = labels
            if level + 1 < n_levels:
                residuals.array[:] -= beside(rows, codebook).take(labels, axis=0)

    def _decode(self, codes: Array, codebooks: Array) -> Array:
        rows = codebooks[0].take(codes[:, 0], axis=0)
        for level in range(1, len(codebooks)):
            rows += codebooks[level].take(codes[:, level], axis=0)
        return rows


def _as_floats(values: Array, bfloat16: bool, narrowest: Any) -> Array:
    """A C-ordered copy to subtract from."""
    values = widen_bfloat16(values) if bfloat16 else values
    return values.astype(np.promote_types(values.dtype, narrowest), order="C")


class _ResidualSource(RowSource):
    """Host rows, less their entries in the `codebooks` so far, which are subtracted as the rows are read."""

    def __init__(self, rows: Unwrapped, codes: np.ndarray) -> None:
        self._source = rows.array if isinstance(rows.array, RowSource) else ArraySource(rows.array)
        self._bfloat16, self._codes, self.sequential = rows.bfloat16, codes, self._source.sequential
        self.codebooks: list[np.ndarray] = []
        super().__init__(self._source.shape, np.promote_types(self._source.dtype, np.float32))

    def read_into(self, start: int, out: np.ndarray) -> None:
        for run in runs_of(len(out), self.batch_rows):
            rows = slice(start + run.start, start + run.stop)
            residuals = _as_floats(self._source[rows], self._bfloat16, self.dtype)
            for level, codebook in enumerate(self.codebooks):
                residuals -= codebook.take(self._codes[rows, level], axis=0)
            out[run] = residuals
