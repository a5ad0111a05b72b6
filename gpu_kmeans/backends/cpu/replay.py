"""Many iterations of a small job in one call, as a CUDA graph would run them."""

import struct
from collections.abc import Sequence

import numpy as np

from gpu_kmeans.backends.cpu.arguments import SLOT_WORDS, Centers, Output, Packed, Replay, address
from gpu_kmeans.backends.cpu.assigner import KernelAssigner
from gpu_kmeans.backends.cpu.cluster_sums import KernelClusterSums
from gpu_kmeans.backends.cpu.launch import SCHEDULE, Launch
from gpu_kmeans.backends.cpu.library import Library

MOST_CYCLES = 50_000_000  # of one call, since Ctrl-C waits for it
MOST_STEPS = 64


def can_replay(assigner: object, sums: object) -> bool:
    """Whether an iteration is three launches on one thread, with no Python that it needs between them."""
    return type(assigner) is KernelAssigner and type(sums) is KernelClusterSums and assigner.is_replayable


def replay_iterations(
    assigner: KernelAssigner,
    sums: KernelClusterSums,
    centers: np.ndarray,
    running: np.ndarray,
    n_iter: np.ndarray,
    n_earlier: int,
    max_iter: int,
    tolerances: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Go on from `centers`, which were assigned last. `running` and `n_iter` are updated in place.

    `tolerances` are (2, segments): on the shift, and on the gain. Returns the centres, and the (steps, 3, segments)
    rows moved, shifts and gains.
    """
    block, library, (n_segments, k, _) = sums.block, sums._library, centers.shape
    centers, means, control = centers.copy(), np.empty(centers.shape), np.zeros(2 * SLOT_WORDS, np.int64)
    points = Packed(Centers(centers, k, running))
    sums._begin(running, 1)
    launches = [
        ("move_centers", n_segments * k, (points, sums._packed_sums, Packed(Output(means)), *sums._means[0])),
        *assigner.launches(points, sums._packed_sums, sums._moves[0]),
    ]
    jobs = [_job(library, control, *launch) for launch in launches]
    most_steps = max(1, min(max_iter - n_earlier, MOST_STEPS, int(MOST_CYCLES // assigner.cycles)))
    steps, n_taken = np.empty((most_steps, 3, n_segments)), np.zeros(1, np.int64)
    plan = Replay(
        jobs=np.array([address(job) for job in jobs]),
        control=control,
        n_segments=n_segments,
        k=k,
        n_values=centers.size,
        centers=centers,
        means=means,
        by_cluster=sums._figures,
        by_span=sums._by_span,
        first_spans=block.spans.first,
        cost_factor=block.metric.cost_factor,
        shift_tol=tolerances[0],
        cost_tol=tolerances[1],
        n_earlier=n_earlier,
        most_steps=most_steps,
        running=running,
        n_iter=n_iter,
        steps=steps,
        n_taken=n_taken,
    )
    Launch(library, "replay", 1, 0, 1).run((Packed(plan),))
    sums._end()
    return centers, steps[: n_taken[0]]


def _job(library: Library, control: np.ndarray, kernel: str, n_tasks: int, groups: Sequence[Packed]) -> np.ndarray:
    """A kernel's address and arguments, for one thread that takes all tasks in one batch."""
    head = struct.pack("=Q", library.addresses[kernel]) + SCHEDULE.pack(address(control), n_tasks, 1, n_tasks, 0, 1)
    return np.frombuffer(bytearray().join([head, *(group.data for group in groups)]), np.uint8)
