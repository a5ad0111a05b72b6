"""Nearest centres on the tensor cores, in three tiers. Each hands the rows it cannot decide to the next.

A score is `x.c - |c|^2 / 2`. Tiles are (ROWS rows, SLOTS centres), multiplied COLUMNS columns at a time; rows of up
to COLUMNS columns are loaded only once. `probes` is a segment's (highs, lows, biases). Lists of rows are filled in
no fixed order, which is harmless: a row's label does not depend on its neighbours in a tile.
"""

import triton
import triton.language as tl

from gpu_kmeans.backends.cuda.packing_kernels import DOUBTFUL, SLATE, UNSETTLED, load_framed, score_slack, split
from gpu_kmeans.backends.cuda.rows import direct_distances, locate, source_rows


@triton.jit
def _operands(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    rows: tl.tuple,
    first: tl.tensor,
    D: tl.constexpr,
    COLUMNS: tl.constexpr,
    TYPE: tl.constexpr,
) -> tl.tuple:
    """A tile of `rows` = (sources, origin, scale) in two float16 parts. Packed rows have only the first."""
    columns = first + tl.arange(0, COLUMNS)[None, :]
    if TYPE.is_fp32() or TYPE.is_fp64():
        high, rest = split(load_framed(values, inverse_norms, rows[0], rows[1], rows[2], columns, D, TYPE))
        low = rest.to(tl.float16)
    else:
        if D % COLUMNS == 0:
            high = tl.load(values + rows[0][:, None] * D + columns)
        else:
            high = tl.load(values + rows[0][:, None] * D + columns, columns < D, 0)
        low = high
    return high, low


@triton.jit
def _scores(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    rows: tl.tuple,
    held: tl.tuple,
    probes: tl.tuple,
    slots: tl.tensor,
    D: tl.constexpr,
    COLUMNS: tl.constexpr,
    TYPE: tl.constexpr,
    FINE: tl.constexpr,
) -> tl.tensor:
    """The rows' scores for `slots`. FINE adds the low parts, in a sum of their own so as not to round them away."""
    PADDED: tl.constexpr = (D + COLUMNS - 1) // COLUMNS * COLUMNS
    main = tl.zeros([rows[0].shape[0], slots.shape[0]], tl.float32)
    small = main
    for first in range(0, PADDED, COLUMNS):
        if PADDED == COLUMNS:
            high, low = held
        else:
            high, low = _operands(values, inverse_norms, rows, first, D, COLUMNS, TYPE)
        cells = slots[:, None].to(tl.int64) * PADDED + first + tl.arange(0, COLUMNS)[None, :]
        center = tl.trans(tl.load(probes[0] + cells))
        main = tl.dot(high, center, main)
        if FINE:
            small = tl.dot(low, center, tl.dot(high, tl.trans(tl.load(probes[1] + cells)), small))
    if FINE:
        main += small
    return main + tl.load(probes[2] + slots)[None, :]


@triton.jit
def _best_two(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    rows: tl.tuple,
    probes: tl.tuple,
    k: tl.tensor,
    D: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TYPE: tl.constexpr,
    FINE: tl.constexpr,
) -> tl.tuple:
    """Each row's best slot, its score and the runner-up's. The slot means nothing if the two scores are equal.

    The runner-up is in another tile or in another lane than the best, so maxima by tile and by lane find it with
    two operations a score and no index.
    """
    lanes = tl.arange(0, SLOTS)
    held = _operands(values, inverse_norms, rows, 0, D, COLUMNS, TYPE)
    by_lane = tl.full([rows[0].shape[0], SLOTS], -float("inf"), tl.float32)
    best = tl.full(rows[0].shape, -float("inf"), tl.float32)
    second = best
    best_tile = tl.zeros(rows[0].shape, tl.int32)
    for tile in range(0, k, SLOTS):
        scores = _scores(values, inverse_norms, rows, held, probes, tile + lanes, D, COLUMNS, TYPE, FINE)
        by_lane = tl.maximum(by_lane, scores)
        top = tl.max(scores, 1)
        best_tile = tl.where(top > best, tile, best_tile)
        second = tl.maximum(second, tl.minimum(best, top))
        best = tl.maximum(best, top)
    best_lane = tl.min(tl.where(by_lane == best[:, None], lanes[None, :], SLOTS), 1)
    others = tl.where(lanes[None, :] == best_lane[:, None], -float("inf"), by_lane)
    return best_tile + best_lane, best, tl.maximum(second, tl.max(others, 1))


@triton.jit
def _append(listing: tl.tensor, length: tl.tensor, positions: tl.tensor, chosen: tl.tensor) -> None:
    flags = chosen.to(tl.int32)
    count = tl.sum(flags, 0)
    if count > 0:
        before = tl.atomic_add(length, count, sem="relaxed")
        tl.store(listing + before + tl.cumsum(flags, 0) - 1, positions.to(tl.int32), chosen)


@triton.jit
def _probes(highs: tl.tensor, lows: tl.tensor, biases: tl.tensor, first: tl.tensor, PADDED: tl.constexpr) -> tl.tuple:
    return highs + first * PADDED, lows + first * PADDED, biases + first


@triton.jit(do_not_specialize=["k"])
def filter_rows(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    spans: tl.tensor,
    active: tl.tensor,
    errors: tl.tensor,
    norms: tl.tensor,
    origin: tl.tensor,
    scales: tl.tensor,
    offsets: tl.tensor,
    highs: tl.tensor,
    lows: tl.tensor,
    biases: tl.tensor,
    slates: tl.tensor,
    labels: tl.tensor,
    k: int,
    slots: int,
    doubtful: tl.tensor,
    D: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TYPE: tl.constexpr,
) -> None:
    """Tier 1: one float16 product for every row. `values` is the packed copy if TYPE is float16.

    A label stands if no other score comes within the slack of the best.
    """
    start, stop, segment = locate(spans, tl.program_id(0), ROWS)
    if (start < stop) & (tl.load(active + segment) != 0):
        positions = start + tl.arange(0, ROWS)
        inside = tl.minimum(positions, stop - 1)
        rows = (source_rows(index, inside), origin + segment * D, tl.load(scales + segment))
        probes = _probes(highs, lows, biases, segment * slots, PADDED)
        slot, best, second = _best_two(values, inverse_norms, rows, probes, k, D, SLOTS, COLUMNS, TYPE, False)
        slate = slates + segment * SLATE
        certain = best - second > score_slack(slate, tl.load(norms + inside), tl.load(errors + inside), D)
        tl.store(labels + positions, slot + (segment * k).to(tl.int32), positions < stop)
        _append(doubtful + tl.load(offsets + segment), slate + DOUBTFUL, positions, (positions < stop) & ~certain)


@triton.jit(do_not_specialize=["k", "workers"])
def settle_rows(
    values: tl.tensor,
    index: tl.tensor,
    inverse_norms: tl.tensor,
    centers: tl.tensor,
    norms: tl.tensor,
    origin: tl.tensor,
    scales: tl.tensor,
    offsets: tl.tensor,
    highs: tl.tensor,
    lows: tl.tensor,
    biases: tl.tensor,
    slates: tl.tensor,
    labels: tl.tensor,
    k: int,
    slots: int,
    listed: tl.tensor,
    unsettled: tl.tensor,
    workers: int,
    D: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TYPE: tl.constexpr,
) -> None:
    """Tiers 2 and 3, on `listed` rows, with `workers` programs for each segment. Scores have about 22 bits.

    Tier 2 (`unsettled` given) decides as tier 1 does. In the label of a row that stays in doubt it leaves a bar that
    the nearest centre's score must reach. Tier 3 measures every centre that reaches it by float64 differences.
    """
    segment = (tl.program_id(0) // workers).to(tl.int64)
    slate = slates + segment * SLATE
    length = tl.load(slate + (UNSETTLED if unsettled is None else DOUBTFUL)).to(tl.int64)
    offset = tl.load(offsets + segment)
    probes = _probes(highs, lows, biases, segment * slots, PADDED)
    for at in range(tl.program_id(0) % workers * ROWS, length, workers * ROWS):
        entries = at + tl.arange(0, ROWS)
        real = entries < length
        positions = tl.load(listed + offset + tl.minimum(entries, length - 1)).to(tl.int64)
        rows = (source_rows(index, positions), origin + segment * D, tl.load(scales + segment))
        if unsettled is not None:
            slot, best, second = _best_two(values, inverse_norms, rows, probes, k, D, SLOTS, COLUMNS, TYPE, True)
            bar = best - score_slack(slate, tl.load(norms + positions), None, D)
            verdict = tl.where(second < bar, slot + (segment * k).to(tl.int32), bar.to(tl.int32, bitcast=True))
            _append(unsettled + offset, slate + UNSETTLED, positions, real & (second >= bar))
        else:
            bar = tl.where(real, tl.load(labels + positions).to(tl.float32, bitcast=True), float("inf"))
            own = centers + segment * k * D
            slot = _nearest_above(values, inverse_norms, rows, probes, own, bar, k, D, SLOTS, COLUMNS, TYPE)
            verdict = slot + (segment * k).to(tl.int32)
            tl.debug_barrier()  # every thread has read its bar
        tl.store(labels + positions, verdict, real)


@triton.jit
def _nearest_above(
    values: tl.tensor,
    inverse_norms: tl.tensor,
    rows: tl.tuple,
    probes: tl.tuple,
    centers: tl.tensor,
    bar: tl.tensor,
    k: tl.tensor,
    D: tl.constexpr,
    SLOTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TYPE: tl.constexpr,
) -> tl.tensor:
    """Of the centres whose score reaches `bar`, the nearest. They are tried in order, so the first wins a tie."""
    held = _operands(values, inverse_norms, rows, 0, D, COLUMNS, TYPE)
    least = tl.full(bar.shape, float("inf"), tl.float64)
    nearest = tl.zeros(bar.shape, tl.int32)
    for tile in range(0, k, SLOTS):
        slots = tile + tl.arange(0, SLOTS)
        scores = _scores(values, inverse_norms, rows, held, probes, slots, D, COLUMNS, TYPE, True)
        waiting = tl.where(scores >= bar[:, None], slots[None, :], k)
        slot = tl.min(waiting, 1)
        while tl.min(slot, 0) < k:
            distance = direct_distances(values, inverse_norms, rows[0], centers, tl.minimum(slot, k - 1), D, COLUMNS)
            nearer = (slot < k) & (distance < least)
            nearest = tl.where(nearer, slot, nearest)
            least = tl.where(nearer, distance, least)
            waiting = tl.where(waiting == slot[:, None], k, waiting)
            slot = tl.min(waiting, 1)
    return nearest
