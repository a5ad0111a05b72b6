"""Colonies on the fused kernels: each becomes a segment with its own frame, so one set of launches serves them all."""

from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from gpu_kmeans.backends.block import Array, Block
from gpu_kmeans.backends.colonies import REMOTENESS, TYPICAL_NORM, length_in, scout_colonies
from gpu_kmeans.backends.cuda.assigners import FilterAssigner, pass_work
from gpu_kmeans.backends.frame import Frame, frame_around

if TYPE_CHECKING:
    from gpu_kmeans.backends.cuda.backend import TritonBackend

# The look for colonies idles the device for one small read, so it waits for a pass of this many multiply-adds, in a
# fit and in a single assignment: 17 and 140 microseconds at an H100's data-sheet rate. Neither has been timed.
FIT_WORK, SINGLE_WORK = 1 << 33, 1 << 36
# A remote row can cost as much as hundreds of others.
REMOTE_SHARE = 1 / 128
SAMPLE_ROWS = 512
# Each colony has its own copies of the centres, which must stay small beside the rows.
ROWS_PER_COPY, COPY_BYTES = 16, 24


def _filter_assigner(backend: "TritonBackend", block: Block, frame: Frame, k: int, *, reused: bool) -> FilterAssigner:
    plan = backend.checked_plan(block, k, reused=reused)
    assert plan is not None
    return FilterAssigner(block, frame, k, plan)


class ColonizingAssigner:
    """A `FilterAssigner` that starts over in several frames if its first tier 1 leaves many remote rows in doubt."""

    def __init__(self, backend: "TritonBackend", block: Block, frame: Frame, k: int, *, reused: bool) -> None:
        self._backend, self._block, self._frame, self._k, self._reused = backend, block, frame, k, reused
        self.inner = _filter_assigner(backend, block, frame, k, reused=reused)
        self._looks = block.n_segments == 1 and pass_work(block, k) >= (FIT_WORK if reused else SINGLE_WORK)
        self._order: Array = None  # the position of each of the inner assigner's rows, once there are colonies
        self._labels: Array = None
        self._n_frames = 1

    def assign(self, centers: Array, active: np.ndarray) -> Array:
        """Relabel the active segments. The next call reads the result and overwrites it."""
        if self._looks and active[0]:
            self._looks = False
            self.inner.screen(centers, active)
            frames = self._scout(centers)
            if not frames:
                return self.inner.settle(centers)
            self._colonize(frames)
        if self._order is None:
            return self.inner.assign(centers, active)
        xp = self._block.xp
        copies = xp.ascontiguousarray(xp.broadcast_to(centers, (self._n_frames, *centers.shape[1:])))
        self._labels[self._order] = self.inner.assign(copies, active.repeat(self._n_frames)) % self._k
        return self._labels

    def _scout(self, centers: Array) -> list[Frame]:
        """On the host, the frame of each colony and then that of the other rows. Nothing if there is no colony."""
        backend, block = self._backend, self._block
        doubtful, n_remote = self.inner.doubts()
        most = (
            int(min(block.n_rows / ROWS_PER_COPY, backend.spare_bytes / 4 / COPY_BYTES / block.n_features)) // self._k
        )
        if n_remote <= REMOTE_SHARE * block.n_rows or most < 1:
            return []
        # Sorting makes the sample the same in every run, and shuffling keeps a run of odd rows from ending the search.
        places = np.random.default_rng(0).choice(len(doubtful), min(SAMPLE_ROWS, len(doubtful)), replace=False)
        sample = backend.to_host(block.read(block.xp.sort(doubtful).take(block.xp.asarray(places))))
        outer = Frame(*map(backend.to_host, self._frame))
        colonies = list(islice(scout_colonies(sample, backend.to_host(centers)[0], outer, block.exact_type), most))
        return [*colonies, outer] if colonies else []

    def _colonize(self, frames: list[Frame]) -> None:
        backend, block, xp = self._backend, self._block, self._block.xp
        del self.inner  # its memory goes to the new one
        frame = Frame(*map(np.concatenate, zip(*frames, strict=True)))
        homes = self._homes(Frame(frame.origin[:-1], frame.scale[:-1]), frames[-1])
        self._order = xp.argsort(homes, kind="stable").astype(np.int32)
        offsets = xp.searchsorted(homes.take(self._order), xp.arange(len(frames) + 1, dtype=np.int32))
        self._labels, self._n_frames = homes, len(frames)
        regrouped = block.select(self._order, backend.to_host(offsets))
        rest = backend.within(backend.spare_bytes / 2)  # the order, labels and centres' copies take the other half
        self.inner = _filter_assigner(rest, regrouped, Frame(*map(xp.asarray, frame)), self._k, reused=self._reused)

    def _homes(self, colonies: Frame, outer: Frame) -> Array:
        """Each row's nearest colony, or the number after the last if the row would be far out in that one too."""
        backend, block, xp, count = self._backend, self._block, self._block.xp, len(colonies.scale)
        # No colony may be too far out for float16 here.
        wide = frame_around(outer.origin[None], length_in(np, outer, colonies.origin), block.exact_type)
        origins = xp.asarray(colonies.origin[None])
        router = _filter_assigner(backend, block, Frame(*map(xp.asarray, wide)), count, reused=False)
        nearest = router.assign(origins, np.ones(1, bool))
        del router
        # Up to halfway to the outer origin, a row is no longer in the colony's frame than it was.
        halfway = [length_in(np, outer, origin) / 2 for origin in colonies.origin]
        radii = np.minimum(4 * REMOTENESS * TYPICAL_NORM / colonies.scale, halfway)
        inside = backend.own_distances(block, origins, nearest) <= xp.asarray(radii**2).take(nearest)
        return xp.where(inside, nearest, np.int32(count))
