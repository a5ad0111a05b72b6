"""A large fit checks samples of its own labels by float64 differences, and its clusters' weights at the end.

This finds what planted rows cannot: faults that need a full card, such as races and failing memory.
"""

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.cuda.assigners import pass_work
from gpu_kmeans.backends.cuda.launch import launch
from gpu_kmeans.backends.cuda.rows import direct_distances, row_arguments, source_rows, tile_shape
from gpu_kmeans.backends.cuda.self_check import WrongResultError
from gpu_kmeans.backends.fixed_point import FixedPointScale
from gpu_kmeans.backends.protocol import Device

# One launch for this many multiply-adds, which take 2.2 ms at an H100's data-sheet rate.
SAMPLE_WORK = 1 << 40
# One label in so many. A float64 difference from L2 costs about a thousand of the tensor cores' products.
LABELS_PER_SAMPLE = 1 << 18
TIE = tl.constexpr(1e-9)  # of squared distances


class Recheck:
    """The checks of one run of Lloyd's algorithm. Only `verify` waits for the device."""

    def __init__(self, device: Device, block: Block, k: int) -> None:
        self._device, self._block, self._k = device, block, k
        self._work = self._n_labels = self._n_sampled = 0  # the first two count from the last sample
        self._wrong: Array = None

    def sample(self, block: Block, centers: Array, labels: Array) -> None:
        """Check some `labels` of resident rows, all or a window, if enough work has been done since the last time."""
        self._work += pass_work(block, self._k)
        self._n_labels += block.n_rows
        if self._work < SAMPLE_WORK or not block.metric.is_builtin:
            return
        if self._wrong is None:
            self._wrong = block.xp.zeros(1, np.int32)
        count, shape = triton.cdiv(self._n_labels, LABELS_PER_SAMPLE), tile_shape(block, 2048)
        lists = None if block.shortlists is None else block.xp.ascontiguousarray(block.shortlists)
        n_rivals = self._k if lists is None else lists.shape[1]
        launch(
            count_nearer_centers,
            count * triton.cdiv(n_rivals, shape["ROWS"]),
            *(*row_arguments(block)[:3], lists, centers, labels, self._wrong),
            *(self._n_sampled, block.n_rows, n_rivals, self._block.n_segments * self._k),
            **shape,
        )
        self._n_sampled += count
        self._work = self._n_labels = 0

    def verify(self, replicas: Array, fixed_point: FixedPointScale) -> None:
        """Raise `WrongResultError` if a sample failed, or if the sums in `replicas` have lost or gained weight."""
        if self._wrong is None:
            return
        block, to_host = self._block, self._device.to_host
        weights = to_host(replicas[..., -1].sum(axis=0))  # (digits, clusters)
        if wrong := int(to_host(self._wrong)[0]):
            raise WrongResultError(f"{self._n_sampled} sampled labels of a fit failed {wrong} float64 comparisons")
        counted = weights[0].reshape(block.n_segments, self._k).sum(axis=1)
        if (weights < 0).any() or (block.weights is None and (counted != block.sizes << fixed_point.bits).any()):
            raise WrongResultError("the clusters' weights in a fit do not add up to those of the rows")


@triton.jit(do_not_specialize=["first_sample", "n_rows", "k", "n_clusters"])
def count_nearer_centers(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    shortlists: tl.tensor,
    centers: tl.tensor,
    labels: tl.tensor,
    wrong: tl.tensor,
    first_sample: int,
    n_rows: int,
    k: int,
    n_clusters: int,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Compare one sampled row's own centre with ROWS of its segment's, and add to `wrong` those that are nearer.

    With `shortlists`, k is their length, and only the centres listed are compared. A label out of range and a distance
    that is NaN count too.
    """
    program, across = tl.program_id(0).to(tl.int64), tl.cdiv(k, ROWS)
    # Golden-ratio steps, as a 32-bit fraction, spread the samples over all rows.
    fraction = (first_sample + program // across + 1) * 0x61C88647 & 0xFFFFFFFF
    position = (fraction * n_rows >> 32) + tl.zeros([ROWS], tl.int64)
    sources, label = source_rows(index, position), tl.load(labels + position)
    own = tl.minimum(tl.maximum(label, 0), n_clusters - 1)
    slots = program % across * ROWS + tl.arange(0, ROWS)
    if shortlists is None:
        rivals = own // k * k + tl.minimum(slots, k - 1)
    else:
        rivals = tl.load(shortlists + sources * k + tl.minimum(slots, k - 1))
    own_distance = direct_distances(values, inverse_norms, sources, centers, own, D, COLUMNS)
    distances = direct_distances(values, inverse_norms, sources, centers, rivals, D, COLUMNS)
    right = (label == own) & (own_distance - distances <= TIE * distances)
    count = tl.sum(((slots < k) & ~right).to(tl.int32), 0)
    if count > 0:
        tl.atomic_add(wrong, count, sem="relaxed")
