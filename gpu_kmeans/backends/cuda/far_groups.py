"""Far groups on the fused kernels: each becomes a segment with its own origin, so that all share their launches."""

from itertools import islice
from typing import Protocol

import numpy as np

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.cuda.assigners import FilterAssigner, FilterPlan, pass_work
from gpu_kmeans.backends.cuda.far_group_search import REMOTENESS, TYPICAL_NORM, length_in, sample_far_groups
from gpu_kmeans.backends.protocol import Backend
from gpu_kmeans.backends.shift_scale import ShiftScale, shift_scale_around

# The look for far groups idles the device for one small read, so it waits for a pass of this many multiply-adds, in a
# fit and in a single assignment: 17 and 140 microseconds at an H100's data-sheet rate. Neither has been timed.
FIT_WORK, SINGLE_WORK = 1 << 33, 1 << 36
# A remote row can cost as much as hundreds of others.
REMOTE_SHARE = 1 / 128
SAMPLE_ROWS = 512
# Each group has its own copies of the centres, which must stay small beside the rows.
ROWS_PER_COPY, COPY_BYTES = 16, 24


class FilterBackend(Backend, Protocol):
    def checked_plan(self, block: Block, k: int, *, reused: bool) -> FilterPlan | None: ...


def _filter_assigner(
    backend: FilterBackend, block: Block, shift_scale: ShiftScale, k: int, *, reused: bool
) -> FilterAssigner:
    plan = backend.checked_plan(block, k, reused=reused)
    assert plan is not None
    return FilterAssigner(block, shift_scale, k, plan)


class FarGroupAssigner:
    """A `FilterAssigner` that starts over with several origins if its first tier 1 leaves many remote near ties."""

    def __init__(self, backend: FilterBackend, block: Block, shift_scale: ShiftScale, k: int, *, reused: bool) -> None:
        self._backend, self._block, self._shift_scale, self._k, self._reused = backend, block, shift_scale, k, reused
        self.inner = _filter_assigner(backend, block, shift_scale, k, reused=reused)
        self._looks = block.n_segments == 1 and pass_work(block, k) >= (FIT_WORK if reused else SINGLE_WORK)
        self._order: Array = None  # the position of each of the inner assigner's rows, once there are far groups
        self._labels: Array = None
        self._n_groups = 1

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        """Relabel the active segments. The next call reads the result and overwrites it."""
        if self._looks and active[0]:
            self._looks = False
            self.inner.screen(centers, active)
            shift_scales = self._find_groups(centers)
            if not shift_scales:
                return self.inner.settle(centers)
            self._separate(shift_scales)
        if self._order is None:
            return self.inner.assign(centers, active)
        xp = self._block.xp
        copies = xp.ascontiguousarray(xp.broadcast_to(centers, (self._n_groups, *centers.shape[1:])))
        self._labels[self._order] = self.inner.assign(copies, active.repeat(self._n_groups)) % self._k
        return self._labels

    def _find_groups(self, centers: Array) -> list[ShiftScale]:
        """On the host, each far group's shift and scale, then the other rows'. Empty if there is no group."""
        backend, block = self._backend, self._block
        tied, n_remote = self.inner.near_ties()
        n_copies = min(block.n_rows / ROWS_PER_COPY, backend.device.spare_bytes / 4 / COPY_BYTES / block.n_features)
        most = int(n_copies) // self._k
        if n_remote <= REMOTE_SHARE * block.n_rows or most < 1:
            return []
        # Sorting makes the sample the same in every run, and shuffling keeps a run of odd rows from ending the search.
        places = np.random.default_rng(0).choice(len(tied), min(SAMPLE_ROWS, len(tied)), replace=False)
        sample = backend.device.to_host(block.read(block.xp.sort(tied).take(block.xp.asarray(places))))
        outer = ShiftScale(*map(backend.device.to_host, self._shift_scale))
        found = sample_far_groups(sample, backend.device.to_host(centers)[0], outer, block.exact_type)
        far_groups = list(islice(found, most))
        return [*far_groups, outer] if far_groups else []

    def _separate(self, shift_scales: list[ShiftScale]) -> None:
        backend, block, xp = self._backend, self._block, self._block.xp
        del self.inner  # its memory goes to the new one
        shift_scale = ShiftScale(*map(np.concatenate, zip(*shift_scales, strict=True)))
        homes = self._homes(ShiftScale(shift_scale.origin[:-1], shift_scale.scale[:-1]), shift_scales[-1])
        self._order = xp.argsort(homes, kind="stable").astype(np.int32)
        offsets = xp.searchsorted(homes.take(self._order), xp.arange(len(shift_scales) + 1, dtype=np.int32))
        self._labels, self._n_groups = homes, len(shift_scales)
        regrouped = block.select(self._order, backend.device.to_host(offsets))
        rest = backend.within(
            backend.device.spare_bytes / 2
        )  # the order, labels and centres' copies take the other half
        self.inner = _filter_assigner(
            rest, regrouped, ShiftScale(*map(xp.asarray, shift_scale)), self._k, reused=self._reused
        )

    def _homes(self, far_groups: ShiftScale, outer: ShiftScale) -> Array:
        """Each row's nearest group, or the number after the last if the row would be far out in that one too."""
        backend, block, xp, count = self._backend, self._block, self._block.xp, len(far_groups.scale)
        # No group may be too far out for float16 here.
        wide = shift_scale_around(outer.origin[None], length_in(np, outer, far_groups.origin), block.exact_type)
        origins = xp.asarray(far_groups.origin[None])
        router = _filter_assigner(backend, block, ShiftScale(*map(xp.asarray, wide)), count, reused=False)
        nearest = router.assign(origins, np.ones(1, bool))
        del router
        # Up to halfway to the outer origin, a row is no farther from the group's origin than it was.
        halfway = [length_in(np, outer, origin) / 2 for origin in far_groups.origin]
        radii = np.minimum(4 * REMOTENESS * TYPICAL_NORM / far_groups.scale, halfway)
        inside = backend.own_distances(block, origins, nearest) <= xp.asarray(radii**2).take(nearest)
        return xp.where(inside, nearest, np.int32(count))
