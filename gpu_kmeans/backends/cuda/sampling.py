"""The steps over all rows in a round of k-means||, on the fused kernels. They make no array as long as the rows."""

from functools import partial

import numpy as np
import triton
import triton.language as tl

from gpu_kmeans.backends.block import SPAN_ROWS, Array, Block
from gpu_kmeans.backends.cuda.fallback import KernelStatus
from gpu_kmeans.backends.cuda.launch import launch
from gpu_kmeans.backends.cuda.rows import SPAN, locate, source_rows
from gpu_kmeans.backends.protocol import Device
from gpu_kmeans.backends.seed_distances import COST_UNITS
from gpu_kmeans.backends.span_draws import spans_of_draws

UNITS = tl.constexpr(COST_UNITS)


class FusedCostSampler:
    """A `CostSampler`. The backend makes none after a kernel has failed, so array code here serves a single call."""

    def __init__(self, device: Device, block: Block, status: KernelStatus) -> None:
        self._device, self._block, self._status = device, block, status

    def keep_nearer(self, offered: Array, labels: Array, first_label: int, costs: Array, nearest: Array) -> None:
        xp, n = self._block.xp, self._block.n_rows

        def in_array_code() -> None:
            nearest[...] = xp.where(offered < costs, labels + first_label, nearest)
            xp.minimum(costs, offered, out=costs)

        arguments = (offered, labels, costs, nearest, first_label, n)
        self._status.attempt(partial(launch, keep_nearer, triton.cdiv(n, SPAN_ROWS), *arguments), in_array_code)

    def rows_by_cost(self, costs: Array, totals: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        draw = costs, totals, fractions
        return self._status.attempt(partial(self._draw_on_kernels, *draw), partial(self._draw_on_host, *draw))

    def _draw_on_kernels(self, costs: Array, totals: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        block, xp, to_host = self._block, self._block.xp, self._device.to_host
        odds = (xp.ascontiguousarray(costs), block.index, block.weights, block.span_table, xp.asarray(totals))
        by_span, positions = xp.empty(len(block.spans.start), np.int64), xp.empty(fractions.shape, np.int64)
        launch(count_units, len(by_span), *odds, by_span)
        draws = np.stack(spans_of_draws(block.spans, to_host(by_span), fractions), axis=-1)
        launch(find_unit, positions.size, *odds, xp.asarray(draws), positions)
        return to_host(positions)

    def _draw_on_host(self, costs: Array, totals: np.ndarray, fractions: np.ndarray) -> np.ndarray:
        block, weights = self._block, self._block.weights_at(slice(None))
        odds = self._device.to_host(costs if weights is None else costs * weights)
        units = (odds / totals.repeat(block.sizes) * COST_UNITS).astype(np.int64)
        return spans_of_draws(block.cut(1), units, fractions)[0]


@triton.jit(do_not_specialize=["first_label", "n_rows"])
def keep_nearer(
    offered: tl.tensor, labels: tl.tensor, costs: tl.tensor, nearest: tl.tensor, first_label: int, n_rows: int
) -> None:
    """For SPAN rows."""
    positions = tl.program_id(0).to(tl.int64) * SPAN + tl.arange(0, SPAN)
    offer = tl.load(offered + positions, positions < n_rows, 0)
    nearer = offer < tl.load(costs + positions, positions < n_rows, 0)
    tl.store(costs + positions, offer, nearer)
    tl.store(nearest + positions, tl.load(labels + positions, nearer, 0) + first_label, nearer)


@triton.jit
def _units(
    costs: tl.tensor, index: tl.tensor, weights: tl.tensor, spans: tl.tensor, totals: tl.tensor, span: tl.tensor
) -> tl.tuple:
    """A span's first position, and its rows' int64 units, with zeros past its end."""
    start, stop, segment = locate(spans, span, SPAN)
    positions = start + tl.arange(0, SPAN)
    odds = tl.load(costs + positions, positions < stop, 0)
    if weights is not None:
        odds *= tl.load(weights + source_rows(index, tl.minimum(positions, stop - 1)))
    return start, (odds / tl.load(totals + segment) * UNITS).to(tl.int64)


@triton.jit
def count_units(
    costs: tl.tensor, index: tl.tensor, weights: tl.tensor, spans: tl.tensor, totals: tl.tensor, out: tl.tensor
) -> None:
    """Of one span."""
    span = tl.program_id(0)
    tl.store(out + span, tl.sum(_units(costs, index, weights, spans, totals, span)[1], 0))


@triton.jit
def find_unit(
    costs: tl.tensor,
    index: tl.tensor,
    weights: tl.tensor,
    spans: tl.tensor,
    totals: tl.tensor,
    draws: tl.tensor,
    out: tl.tensor,
) -> None:
    """The position that holds the unit of one of the `draws`: a span, and a rank among its units."""
    draw = tl.program_id(0).to(tl.int64)
    start, units = _units(costs, index, weights, spans, totals, tl.load(draws + 2 * draw))
    passed = tl.cumsum(units, 0) <= tl.load(draws + 2 * draw + 1)
    tl.store(out + draw, start + tl.sum(passed.to(tl.int32), 0))
