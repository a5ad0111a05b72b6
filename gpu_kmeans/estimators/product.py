"""The `ProductQuantizer` estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from gpu_kmeans.algorithms.momentum import lloyd_with_momentum
from gpu_kmeans.algorithms.seeding import SEEDINGS, is_small
from gpu_kmeans.backends.block import Array, runs_of
from gpu_kmeans.datasets.loading import MAX_ROWS
from gpu_kmeans.datasets.local import LocalDataset
from gpu_kmeans.datasets.placement import ROW_STATE_BYTES
from gpu_kmeans.datasets.source import ArraySource, RowSource
from gpu_kmeans.estimators.base import POSITIVE_INTEGER
from gpu_kmeans.estimators.quantizer import BaseQuantizer, beside
from gpu_kmeans.inputs.checks import parse_bytes
from gpu_kmeans.inputs.exchange import Unwrapped

# The start comes from one row in up to SAMPLE_STEP, which leaves at least SAMPLE_ROWS for each centre.
SAMPLE_STEP, SAMPLE_ROWS, SAMPLE_ITERATIONS = 4, 16, 4


class ProductQuantizer(BaseQuantizer):
    """Cut each row into equal parts, and store each part as its nearest entry in that part's codebook.

    This is product quantisation (Jegou, Douze and Schmid, 2011). All codebooks are trained in the same passes: a few
    on a sample for a start, and then `max_iter` on every row. Their steps have momentum, so that few are needed.

    Parameters
    ----------
    n_parts : int
        The number of codebooks. It must divide the number of columns.
    n_clusters : int, default=256
        The entries in each codebook.
    max_iter : int, default=6
        The most iterations on all rows.
    device : {"auto", "cpu", "cuda", "cuda:N"} or a device of PyTorch or CuPy, default="auto"
        Where to work. "auto" follows rows that are on a GPU, and sends others there if the job is large enough.
    memory_limit : int or str, optional
        As for `KMeans`: host rows and files that do not fit are streamed.
    random_state : int or RandomState, optional
        Decides every random draw. An integer makes the result repeatable.

    Attributes
    ----------
    codebooks_ : array of shape (n_parts, n_clusters, n_features // n_parts)
        Of the same kind as `X`, and laid out as FAISS's are.
    inertia_ : float
        The summed squared error of the rows of the fit, once encoded and decoded.
    n_iter_ : int
        The iterations on all rows.
    device_ : str
        Where the fit ran: "cpu" or "cuda:N".
    n_features_in_ : int
        The number of columns of `X`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they were all strings.

    See Also
    --------
    ResidualQuantizer : Codebooks of whole rows, each for what the last one left.

    Examples
    --------
    >>> from gpu_kmeans import ProductQuantizer
    >>> model = ProductQuantizer(2, 2, random_state=0).fit([[0, 0], [0, 5], [9, 0], [9, 5]])
    >>> codes = model.encode([[8, 1]])
    >>> codes.shape, codes.dtype.name, model.decode(codes).tolist()
    ((1, 2), 'uint8', [[9.0, 0.0]])
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseQuantizer._parameter_constraints,
        "n_parts": [POSITIVE_INTEGER],
    }

    def __init__(
        self,
        n_parts: int,
        n_clusters: int = 256,
        *,
        max_iter: int = 6,
        device: str = "auto",
        memory_limit: int | str | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.n_parts = n_parts
        self.n_clusters = n_clusters
        self.max_iter = max_iter
        self.device = device
        self.memory_limit = memory_limit
        self.random_state = random_state

    def _fit(self, rows: Unwrapped, generator: np.random.RandomState) -> None:
        (n_rows, n_features), n_parts, k = rows.array.shape, int(self.n_parts), int(self.n_clusters)
        if n_features % n_parts:
            raise ValueError(f"n_parts={n_parts} does not divide n_features={n_features}. Pad X with columns of zeros.")
        if n_rows * n_parts > MAX_ROWS:
            raise ValueError(f"With n_parts={n_parts}, a fit takes at most {MAX_ROWS // n_parts:,} rows. Use a sample.")
        limit, needed = parse_bytes(self.memory_limit), 2 * ROW_STATE_BYTES * n_rows * n_parts
        if limit is not None and limit < needed:
            raise ValueError(
                f"memory_limit is {limit:,} bytes, but {n_rows:,} rows of {n_parts} parts need at least {needed:,}. "
                "Raise it, or fit a sample."
            )
        with self._open_parts(rows, n_parts, k) as data:
            step = int(np.clip(n_rows // (SAMPLE_ROWS * k), 1, SAMPLE_STEP))
            drawn = np.arange(n_rows // step) * step + generator.randint(step, size=n_rows // step)
            sample = data.subset(data.xp.asarray((data.offsets[:-1, None] + drawn).ravel()))
            seeding = SEEDINGS["k-means++" if is_small(sample, k) else "auto"]  # there "auto" would sort the rows
            start = lloyd_with_momentum(sample, seeding(sample, k, [generator] * n_parts), SAMPLE_ITERATIONS).centers
            del sample
            found = lloyd_with_momentum(data, start, self.max_iter)
            self.codebooks_ = rows.kind.wrap(data.to_precision(found.centers))
            self.inertia_, self.n_iter_ = float(found.sse.sum()), int(found.n_iter.max())
            self.device_ = data.device_name

    def _encode(self, rows: Unwrapped, codebooks: np.ndarray, out: Array) -> None:
        n_parts, k, width = codebooks.shape
        if n_parts * width != rows.array.shape[1]:
            raise ValueError(f"X has {rows.array.shape[1]} features, but codebooks_ has shape {codebooks.shape}.")
        with self._open_parts(rows, n_parts, k, model_precision=codebooks.dtype, summed=False) as data:
            labels = data.nearest(data.xp.asarray(codebooks.astype(np.float64))).reshape(n_parts, -1)
            labels -= data.xp.arange(0, n_parts * k, k, dtype=labels.dtype)[:, None]
            out[:] = beside(rows, labels.astype(out.dtype)).T

    def _decode(self, codes: Array, codebooks: Array) -> Array:
        n_parts, _, width = codebooks.shape
        rows = np.empty_like(codebooks, shape=(len(codes), n_parts * width))
        for part, columns in enumerate(runs_of(n_parts * width, width)):
            rows[:, columns] = codebooks[part].take(codes[:, part], axis=0)
        return rows

    @contextmanager
    def _open_parts(self, rows: Unwrapped, n_parts: int, k: int, **options: Any) -> Iterator[LocalDataset]:
        """A segment for each part. The values stay in their order, so one reading of a file serves all segments."""
        values = rows.array
        n_rows, n_features = values.shape
        if isinstance(values, np.ndarray) and not values.flags.c_contiguous:
            values = ArraySource(values)  # which is copied only as far as the memory allows
        if isinstance(values, RowSource):
            values = _PartsSource(values, n_parts)
        else:
            values = values.reshape(n_rows * n_parts, n_features // n_parts)
        with self._open(replace(rows, array=values), k, **options) as data:
            firsts = data.xp.arange(0, n_rows * n_parts, n_parts, dtype=np.int32)
            positions = firsts + data.xp.arange(n_parts, dtype=np.int32)[:, None]
            yield data.select(positions.ravel(), np.full(n_parts, n_rows))


class _PartsSource(RowSource):
    """Another source, with each of its rows as `n_parts` short rows."""

    def __init__(self, source: RowSource, n_parts: int) -> None:
        self._source, self._n_parts, self.sequential = source, n_parts, source.sequential
        super().__init__((len(source) * n_parts, source.shape[1] // n_parts), source.dtype)

    def read_into(self, start: int, out: np.ndarray) -> None:
        for run in runs_of(len(out), self.batch_rows):
            first, skipped = divmod(start + run.start, self._n_parts)
            rows = self._source.read(first, -(-(start + run.stop) // self._n_parts))
            out[run] = rows.reshape(-1, self.shape[1])[skipped:][: run.stop - run.start]
