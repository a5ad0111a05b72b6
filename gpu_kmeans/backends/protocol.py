"""What a backend offers. `tests/backends/protocols` holds the tests that every implementation passes.

Centres are float64 (segments, k, features). A label is the int32 `segment * k + j`. `active` is a host mask of the
segments that a step applies to. See `block.py` for blocks, segments and spans.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from gpu_kmeans.backends.batch_steps import BatchSteps, LazyShiftScale
from gpu_kmeans.backends.block import Array, Block, Positions
from gpu_kmeans.backends.fixed_point import FixedPointScale, Magnitudes
from gpu_kmeans.backends.shift_scale import ShiftScale
from gpu_kmeans.backends.splits import Splits

Item = TypeVar("Item")
Result = TypeVar("Result")

# The relative error of squared distances that only set probabilities or an order. The usual one is far smaller.
RTOL = {np.dtype(np.float32): 0.05, np.dtype(np.float64): 1e-9}
LEAST_CHUNK_ROWS = 256  # matrix products slow down on fewer


class Device(Protocol):
    """Where arrays live and work runs, and how much memory that work may take."""

    name: str  # "cpu" or "cuda:N"
    xp: Any  # NumPy or CuPy
    chunk_bytes: int  # the scratch of one chunk, if there is no limit
    spare_bytes: float  # what `memory_limit` leaves for scratch and packed copies

    def activate(self) -> AbstractContextManager[object]:
        """The context in which all work on this device is done."""

    def upload(self, array: Array) -> Array:
        """A C-ordered array on this device, copied only if need be."""

    def to_host(self, array: Array) -> np.ndarray: ...

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """The results in order. `work` may run on several threads at once."""

    def matmul(self, left: Array, right: Array, out: Array) -> None:
        """The product of two matrices, in at least the precision of their type."""

    def within(self, spare_bytes: float) -> Self:
        """The same device with another budget."""

    def chunk_rows(self, row_bytes: int, least: int = LEAST_CHUNK_ROWS) -> int:
        """How many rows to take at once when each needs `row_bytes` of scratch. Only the budget overrules `least`."""

    def even_step(self, n_rows: int, step: int) -> int:
        """A step up to `step` that gives all threads as many rows. Only for results that the step cannot change."""


class Assigner(Protocol):
    """Lloyd's assignment step. It may keep bounds and packed rows between calls, which affect only its speed."""

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        """(rows,) labels: the nearest centre by float64 differences. The next call reads and overwrites them."""


class Figures(NamedTuple):
    """What an assignment and the update after it did. Each is (segments,)."""

    moved: np.ndarray
    assignment_gain: np.ndarray  # the fall in squared error; 0 for the first assignment
    shift: np.ndarray  # summed over the centres, squared
    update_gain: np.ndarray
    empty: np.ndarray


class Update(NamedTuple):
    """New centres. On a GPU they may still be in the making: `figures` waits for them, and for nothing later."""

    centers: Array
    figures: Callable[[], Figures]


class ClusterSums(Protocol):
    """Lloyd's update step: each cluster's exact sum, kept in step with the labels."""

    k: int
    labels: Array | None  # those last recorded

    def record(self, labels: Array, centers: Array, active: np.ndarray) -> None:
        """Take up the labels that `centers` gave. The first call adds all rows, and later ones move a few."""

    def assign_and_record(self, assigner: Assigner, centers: Array, active: np.ndarray) -> None:
        """`record` the assigner's labels, in one pass over the rows if the backend can."""

    def moves(self) -> Callable[[], tuple[np.ndarray, np.ndarray]]:
        """Each segment's rows moved and gain at its latest record. On a GPU, only calling the result waits."""

    def totals(self) -> Array:
        """The sums, as int64 (digits, segments * k, features + 1). See `FixedPointScale`."""

    def update(self, centers: Array, active: np.ndarray) -> Update:
        """Move the active segments' centres to their means. An empty cluster keeps its centre."""

    def add(self, sums: Array, rows: Positions, new: Array, old: Array | None = None) -> None:
        """In `sums`, a copy of `totals()`, add `rows` to the clusters `new` and take them from `old`."""

    def update_from(self, sums: Array, centers: Array, active: np.ndarray) -> Update:
        """As `update`, to the means of `sums`. The gain is still that of the recorded labels."""

    def over(self, block: Block, labels: Array | None) -> Self:
        """A view for recording other rows in these same sums. `labels` are those recorded for them before."""

    def verify(self) -> bool:
        """False if kernels turn out to have gone wrong during this run. The backend then stops using them."""


class TrialDistances(Protocol):
    """The distances behind k-means++, within `RTOL`, in the scaled units of a `ShiftScale`."""

    def __call__(self, candidates: Array, closest: Array | None, out: Array) -> None:
        """Fill `out` (trials, rows) with the squared distance to each candidate, or `closest` (rows,) if less.

        `candidates` are (segments, trials, features). A row that equals a candidate gets 0.
        """


class CostSampler(Protocol):
    """The steps over all rows in a round of k-means||. Their array code is in `datasets/sampling.py`."""

    def keep_nearer(self, offered: Array, labels: Array, first_label: int, costs: Array, nearest: Array) -> None: ...

    def rows_by_cost(self, costs: Array, totals: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        """No total is 0."""


class Backend(Protocol):
    """The operations that read rows. Each takes one resident block, and measures by that block's `Metric`."""

    runs_ahead: bool  # whether an assignment returns before it is done
    checks_while_labelling: bool  # whether an assignment calls `Block.check_values` only if it meets a bad value

    @property
    def device(self) -> Device: ...

    def within(self, spare_bytes: float) -> Self:
        """The same backend on `device.within(spare_bytes)`."""

    def assigner(self, block: Block, shift_scale: ShiftScale, k: int, *, reused: bool) -> Assigner:
        """`reused` says that there will be many passes, so that packing the rows pays.

        A block with `shortlists` has one segment. Each row gets the nearest centre listed, the first listed of equals.
        """

    def cluster_sums(self, block: Block, fixed_point: FixedPointScale, k: int) -> ClusterSums: ...

    def trial_distances(self, block: Block, shift_scale: ShiftScale) -> TrialDistances: ...

    def batch_steps(
        self, block: Block, shift_scale: LazyShiftScale, fixed_point: FixedPointScale, k: int
    ) -> BatchSteps:
        """For mini-batches like `block`."""

    def split_samples(self, samples: Array) -> Array:
        """Two starting centres for each sample, as in `arrays/plane_splits.py`. It may overwrite the samples."""

    def split_at_once(
        self, block: Block, fixed_point: FixedPointScale, seeds: Array, max_iter: int, cost_tol: np.ndarray
    ) -> Splits | None:
        """What `lloyd` gives from one or two seeds a segment, to the bit. None if going step by step is as quick."""

    def means(self, block: Block, fixed_point: FixedPointScale, totals: Array) -> tuple[Array, Array]:
        """`FixedPointScale.means`."""

    def own_distances(self, block: Block, centers: Array, labels: Array) -> Array:
        """Float64 (rows,): each row's squared distance to the centre that its label names."""

    def distances(self, block: Block, origin: Array, centers: Array, rtol: float, out: Array) -> None:
        """Fill `out` (rows, k), of `block.precision`, with `Metric.distances` to the centres of each row's segment.

        Their squares are within `rtol`. `origin` (segments, features) lies among the rows.
        """

    def nearest(self, block: Block, shift_scale: ShiftScale, centers: Array, m: int, dtype: Any) -> tuple[Array, Array]:
        """Each row's `m` nearest centres, nearest first: (m, rows) numbers under k, and their squared distances.

        Those are of `dtype`, within `RTOL`, and in scaled units. Only an `Assigner` decides near ties exactly.
        """

    def nearest_centers(
        self, block: Block, shift_scale: ShiftScale, centers: Array, m: int, prices: Array
    ) -> tuple[Array, Array]:
        """Each row's first `m` centres, as (rows, m) int32 numbers under k and float64 squared distances, exactly.

        They are ordered by squared distance plus `prices` (segments, k), which are not negative, and then by number.
        """

    def span_sums(self, block: Block, values: Array) -> np.ndarray:
        """(lines, spans): the weighted sums of `values` (lines, rows) over each span, in a fixed order."""

    def cost_sampler(self, block: Block) -> CostSampler | None:
        """None leaves those steps to array code."""

    def magnitudes(self, block: Block) -> Magnitudes:
        """The range of the absolute values. The largest is NaN or infinite if any value is."""

    def moments(self, block: Block, origin: Array, fixed_point: FixedPointScale) -> tuple[np.ndarray, Array]:
        """For the variance: (segments, features) sums of `row - origin`, and its (rows,) squared lengths."""


def weighted_sums(backend: Backend, block: Block, values: Array) -> np.ndarray:
    """(segments,): the weighted sums of one value a row. Of the rows' costs, that is the SSE."""
    return block.spans.by_segment(backend.span_sums(block, values[None])[0])
