"""What the algorithms see of the data. Resident, streamed and distributed rows all give the same answers.

Rows come in *segments*, each a clustering problem of its own. Most data is a single segment.

- Centres are float64 arrays of `xp`, of shape (segments, k, features).
- A label is the flat cluster number `segment * k + j`.
- A position is a row's number, with the segments end to end.
- A row's cost is its squared distance to its centre, or 1 - cosine for spherical data.
- Per-row values, of shape (rows,), stay where the rows are. They support elementwise arithmetic and indexing by a few
  positions. Whatever is annotated `np.ndarray` is on the host.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from gpu_kmeans.backends.block import Array
from gpu_kmeans.backends.metric import Metric
from gpu_kmeans.datasets.progress import Progress

Generators: TypeAlias = Sequence[np.random.RandomState]
"""One for each segment. Segments that share one draw in turn, in the order of scikit-learn's restarts."""


class Dataset(Protocol):
    """Segments of rows, and the passes over them."""

    xp: Any  # NumPy or CuPy
    n_rows: int
    n_features: int
    n_segments: int
    offsets: np.ndarray  # (segments + 1,): each segment's first position, then `n_rows`
    sizes: np.ndarray  # (segments,)
    precision: np.dtype  # what centres are rounded to
    weighted: bool
    metric: Metric
    distributed: bool  # then every pass is a round trip, and no process holds all rows
    device_name: str
    spare_bytes: float  # what the memory limit leaves for scratch
    progress: Progress

    @property
    def row_width(self) -> int:
        """How many numbers a row takes to store: fewer than `n_features` if it is sparse."""

    # Views. No row is copied.

    def with_progress(self, progress: Progress) -> Self:
        """The same rows, for a fit that records its progress there."""

    def repeated(self, times: int) -> "Dataset":
        """All segments, then all of them again, and so on. Distributed rows cannot be repeated."""

    def centered_on(self, centers: np.ndarray, mean_costs: np.ndarray, *, reused: bool) -> "Dataset":
        """The same rows, made quicker to score by each segment's known centre and mean cost."""

    # Centres.

    def to_host(self, array: Array) -> np.ndarray:
        """An array of `xp` as NumPy's."""

    def to_precision(self, values: Array) -> Array:
        """Float64 centres as a copy in the output's type."""

    def as_centers(self, points: Array) -> Array:
        """(..., features) points as centres: rounded to the output, and of unit length if spherical."""

    def centers_at(self, positions: np.ndarray) -> Array:
        """The rows at `positions` of any shape, as (..., features) centres."""

    def of_points(self, points: Array, index: np.ndarray, offsets: np.ndarray, like: np.ndarray) -> "Dataset":
        """`points[index]` as resident rows with this metric. Their segment `s` lies near our segment `like[s]`."""

    def chunk_rows(self, row_bytes: int) -> int:
        """How many items to take at once when each needs `row_bytes` of scratch."""

    # Passes over the rows.

    def nearest(self, centers: Array) -> Array:
        """Each row's label: its segment's nearest centre, exactly. The first of equals wins."""

    def costs(self, centers: Array, labels: Array) -> Array:
        """Each row's cost in its own cluster, unweighted, as float64."""

    def sse(self, centers: Array, labels: Array) -> np.ndarray:
        """Each segment's weighted sum of costs."""

    def cluster_totals(self, labels: Array, k: int) -> Array:
        """Each cluster's exact weighted sum and weight, as int64 (digits, segments * k, features + 1)."""

    def means_of(self, totals: Array) -> tuple[Array, Array]:
        """The unrounded (clusters, features) means of `cluster_totals`, zero if empty, and the clusters' weights."""

    def tolerance_scale(self) -> np.ndarray:
        """What `tol` is relative to: each segment's mean column variance, over the rows that have any weight."""

    def column_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest values, as (segments, features), over the rows that have any weight."""

    def each(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        """`function(rows, *arguments)` for each process's `LocalDataset`. Per-row arguments are cut to match."""

    # Per-row values.

    def full(self, value: float, dtype: Any = np.float64) -> Array:
        """The same value for every row."""

    def by_row(self, by_segment: Array) -> Array:
        """Give each row its segment's value."""

    def row_weights(self) -> Array | None:
        """Each row's weight, or None unless `weighted`."""

    def weighted_sums(self, values: Array) -> np.ndarray:
        """Each segment's weighted sum of per-row `values`, added in a fixed order."""

    def total_weights(self) -> np.ndarray:
        """Each segment's weight."""

    # Draws. `sampling` builds on these.

    def rows_by_units(self, units: Array, fractions: np.ndarray) -> np.ndarray:
        """The positions at which each segment's running sum of int64 `units` passes (segments, draws) `fractions`."""

    def distinct_by_weight(self, k: int, generators: Generators) -> list[np.ndarray]:
        """For each segment, k different rows, or all that have any weight. They are counted within the segment."""

    def map_samples(self, work: Callable[[slice, Array], None], positions: Array) -> None:
        """Give `work` runs of the lines of (lines, count) `positions`, with their (run, count, features) rows."""

    # The state of an algorithm.

    def lloyd_state(self, k: int) -> "LloydState":
        """For Lloyd's algorithm with k centres a segment."""

    def seed_distances(self) -> "SeedDistances":
        """For k-means++, with no centre chosen yet."""

    def grouping(self, order: Array | None = None) -> "Grouping":
        """For bisecting, with each segment as one group. `order` is from an earlier `Grouping.order`."""


class Step(NamedTuple):
    """What one iteration did. Each field is (segments,)."""

    moved: np.ndarray
    shift: np.ndarray  # squared, and summed over the centres
    gain: np.ndarray  # the fall in SSE since the iteration before
    refilled: np.ndarray  # empty clusters that were given a row


class Outcome(NamedTuple):
    labels: Array
    costs: Array
    sse: np.ndarray
    gain: np.ndarray  # the fall in SSE at the last assignment


class LloydState(Protocol):
    """Rows split among moving centres. `active` is a (segments,) mask; other segments keep their centres.

    Labels and sums are exact, so they depend on the current centres alone and not on the way there.
    """

    def assign(self, centers: Array, active: np.ndarray) -> None:
        """Give each row to its nearest centre."""

    def update(self, active: np.ndarray) -> tuple[Array, Step]:
        """The clusters' means. An empty cluster takes the row that is farthest from its centre."""

    def finish(self) -> Outcome | None:
        """The result for the centres last assigned, after which the state is spent.

        None if a kernel has failed its checks. All steps are then forgotten, to be taken again in array code.
        """


class SeedDistances(Protocol):
    """A row's mass is its weight times its squared distance to the nearest chosen centre; at first, its weight."""

    def sample(self, fractions: np.ndarray) -> np.ndarray:
        """The positions at which each segment's running mass passes (segments, draws) `fractions`."""

    def total(self) -> np.ndarray:
        """Each segment's mass."""

    def trial(self, candidates: Array) -> np.ndarray:
        """The (segments, trials) masses left by choosing each of the (segments, trials, features) `candidates`."""

    def keep(self, winners: np.ndarray) -> None:
        """Choose one candidate of the last trial for each segment."""


class Groups(NamedTuple):
    """Some groups of a `Grouping`, as the segments of `data`."""

    data: Dataset
    starts: np.ndarray
    rows: Any  # which rows they are, in a form that only the grouping reads


class Halves(NamedTuple):
    """The first group's two halves, then the second's, and so on. A half may be empty."""

    starts: np.ndarray
    sizes: np.ndarray
    rows: Any  # as in `Groups`


class Grouping(Protocol):
    """An order of the rows in which each group is a run, known by its start and size.

    Splitting is stable, so the order within a group does not depend on which other groups were split with it.
    """

    def take(self, starts: np.ndarray, sizes: np.ndarray) -> Groups:
        """The groups named, none of them empty."""

    def split(self, groups: Groups, labels: Array) -> Halves:
        """Split each group by its rows' `labels`, two to a segment."""

    def measure(self, groups: Groups, halves: Halves, costs: Array) -> tuple[np.ndarray, np.ndarray]:
        """Each half's weighted sum of its rows' `costs`, and its weight."""

    def labels(self, starts: np.ndarray, sizes: np.ndarray, values: np.ndarray) -> Array:
        """Give each row its group's value. The groups named hold every row once."""

    def order(self) -> Array | None:
        """A copy from which the grouping can be made again, or None if it stays on a cluster's workers."""
