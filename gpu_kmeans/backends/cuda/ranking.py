"""`Backend.nearest_centers` on the fused kernels. It needs 256 bytes for each row of a chunk, however large k is."""

from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block, runs_of
from gpu_kmeans.backends.cuda import packing
from gpu_kmeans.backends.cuda.launch import launch
from gpu_kmeans.backends.cuda.ranking_kernels import LANES, find_candidates, rank_candidates
from gpu_kmeans.backends.cuda.rows import exact_type, row_arguments
from gpu_kmeans.backends.protocol import Device
from gpu_kmeans.backends.shift_scale import ShiftScale

# The kernels are compiled for these numbers of centres a row. With more, most lanes would hold several candidates.
PLACES = (8, 32)
SCORED_ROWS, RANKED_ROWS = 64, 16
HIT_BYTES = 4 * LANES.value


class RankingPlan(NamedTuple):
    """The choices that, with the rows' width and type, decide which kernels are compiled."""

    places: int
    packs: bool


def ranking_plan(device: Device, block: Block, k: int, m: int) -> RankingPlan | None:
    """None if the kernels do not serve so large an m, or have no room for the hits of one span."""
    if m > PLACES[-1] or device.spare_bytes < 4 * SPAN_ROWS * HIT_BYTES:
        return None
    # Rows that stay on the chip are rounded only once anyway.
    repays = block.n_features > packing.HELD_COLUMNS and k > LANES.value
    places = next(each for each in PLACES if m <= each)
    return RankingPlan(places, repays and packing.has_room_to_pack(block, device.spare_bytes))


def nearest_centers(
    device: Device, block: Block, shift_scale: ShiftScale, centers: Array, m: int, prices: Array, plan: RankingPlan
) -> tuple[Array, Array]:
    xp, d, k = block.xp, block.n_features, centers.shape[1]
    centers, prices = xp.ascontiguousarray(centers), xp.ascontiguousarray(prices)
    packed = packing.PackedCenters(block, k, LANES.value)
    packed.counters.fill(0)
    packed.packing(shift_scale, xp.asarray(np.ones(block.n_segments, np.int8)), prices)(centers)

    rows, strip = row_arguments(block)[:3], packing.strip_columns(d)
    scored, reading = (*rows, None, None), {"D": d, "TYPE": exact_type(block), "num_stages": 2}
    if plan.packs:
        copy = packing.pack_rows(block, shift_scale)
        scored = (copy.values, None, None, copy.norms, copy.errors)
        reading = {"D": packing.packed_width(d), "TYPE": tl.float16, "num_stages": 3}
    scoring = (*scored, packed.highs, packed.biases, packed.counters, *shift_scale)
    scoring_shape = reading | {"ROWS": SCORED_ROWS, "COLUMNS": packing.product_columns(d), "STRIP": strip}
    numbers, squares = xp.empty((block.n_rows, m), np.int32), xp.empty((block.n_rows, m))
    ranking = (*rows, centers, prices, numbers, squares)
    ranking_shape = {"D": d, "ROWS": RANKED_ROWS, "COLUMNS": strip, "PLACES": plan.places}

    runs = runs_of(len(block.spans.start), device.chunk_rows(SPAN_ROWS * HIT_BYTES, least=1))
    hits = xp.empty((runs[0].stop * SPAN_ROWS, LANES.value), np.int32)
    bits = triton.cdiv(k, LANES.value).bit_length()
    for run in runs:
        n_rows, shared = (run.stop - run.start) * SPAN_ROWS, (block.span_table, hits, k, m, bits, run.start)
        launch(find_candidates, n_rows // SCORED_ROWS, *scoring, *shared, **scoring_shape)
        launch(rank_candidates, n_rows // RANKED_ROWS, *ranking, *shared, **ranking_shape)
    return numbers, squares
