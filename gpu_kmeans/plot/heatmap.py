"""A profile as a picture: clusters against columns, or for embeddings each cluster's size and text."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from gpu_kmeans.layout import shortened
from gpu_kmeans.plot.drawing import cluster_colors, new_axes
from gpu_kmeans.profiles.columns import NO_ROWS, WHOLE, CategoricalColumn, NumericColumn, affirmative, percent
from gpu_kmeans.profiles.profile import Profile, largest
from gpu_kmeans.text import counted

_MOST_CLUSTERS, _MOST_ROWS, _MOST_VALUES_OF_A_COLUMN = 20, 14, 3
# In standard deviations: where the colours are deepest, and where they need white text.
_DEEPEST, _DARK = 1.5, 0.95
_LONGEST_LABEL, _LONGEST_EXAMPLE = 44, 80


class _Row(NamedTuple):
    """A numeric column, or one value of a categorical one. It has the clusters shown, then all rows."""

    label: str
    cells: list[str]
    effects: np.ndarray
    described: bool


def profile(profile: Profile, *, ax: Axes | None = None) -> Axes:
    """Draw clusters against columns, coloured by the distance from the whole table's mean.

    It shows the 20 largest clusters, the described columns, and the 14 columns or categorical values that tell the
    clusters apart best. Embeddings have no columns, so they get a bar for each cluster, named by its first example.

    Parameters
    ----------
    profile : Profile
        The result of `Segmentation.profile`.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new figure.

    Returns
    -------
    ax : matplotlib.axes.Axes
        The axes that were drawn on.
    """
    sizes = profile.sizes
    clusters = largest(sizes, _MOST_CLUSTERS)
    title = f"{counted(len(sizes), 'cluster')}, {counted(sizes.sum(), 'row')}"
    if len(clusters) < len(sizes):
        title = f"The largest {len(clusters)} of {title}"
    if not profile.columns:
        return _bars(profile, clusters, title, ax)

    rows = _rows(profile, clusters)
    cell_width = max(0.8, 0.09 * max(len(cell) for row in rows for cell in row.cells))
    width = 2.2 + 0.08 * max(len(row.label) for row in rows) + cell_width * (len(clusters) + 1)
    ax = new_axes(ax, width=max(7, width), height=max(3.4, 1.5 + 0.34 * len(rows)))
    effects = np.array([row.effects for row in rows])
    mesh = ax.pcolormesh(effects, cmap="RdBu_r", vmin=-_DEEPEST, vmax=_DEEPEST, edgecolors="white", linewidth=1)
    for y, row in enumerate(rows):
        for x, (cell, effect) in enumerate(zip(row.cells, row.effects, strict=True)):
            color, weight = "white" if abs(effect) > _DARK else "black", "bold" if row.described else "normal"
            ax.text(x + 0.5, y + 0.5, cell, ha="center", va="center", color=color, weight=weight)
    if 0 < (n_described := sum(row.described for row in rows)) < len(rows):
        ax.axhline(n_described, color="black", linewidth=1)
    ax.axvline(len(clusters), color="black", linewidth=1)

    headings = [f"cluster {at}\n{sizes[at]:,}\n{percent(sizes[at] / sizes.sum())}" for at in clusters]
    ax.set_xticks(np.arange(len(clusters) + 1) + 0.5, [*headings, f"all\n{sizes.sum():,}\n100%"])
    ax.set_yticks(np.arange(len(rows)) + 0.5, [row.label for row in rows], parse_math=False)
    ax.set(title=title, ylim=(len(rows), 0), frame_on=False)
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    bar = ax.figure.colorbar(mesh, ax=ax, extend="both", fraction=0.04, aspect=30)
    bar.set_ticks([-1, 0, 1], labels=["below", "average", "above"])
    bar.set_label("beside all rows, in steps of one standard deviation", fontsize="small")
    return ax


def _rows(profile: Profile, clusters: Sequence[int]) -> list[_Row]:
    """The described rows, then the most telling of the others in the table's order."""
    shown, weights = [*clusters, WHOLE], np.append(profile.sizes[clusters], 0)

    def between(row: _Row) -> float:
        return float((weights * row.effects**2).sum().round(6))

    described: list[_Row] = []
    candidates: dict[str | bytes, _Row] = {}
    for column in profile.columns:
        own = sorted(_rows_of(column, shown), key=between, reverse=True)
        if column.described:
            described += own[:_MOST_ROWS]
        elif isinstance(column, NumericColumn):
            candidates[column.name] = own[0]
        else:
            # Values of several columns can mark the same rows, or just the others. The first is shown.
            for row in own[:_MOST_VALUES_OF_A_COLUMN]:
                candidates.setdefault(np.abs(row.effects).round(9).tobytes(), row)
    telling = set(sorted(candidates, key=lambda key: between(candidates[key]), reverse=True)[:_MOST_ROWS])
    return described + [row for key, row in candidates.items() if key in telling]


def _rows_of(column: NumericColumn | CategoricalColumn, shown: list[int]) -> Iterator[_Row]:
    if isinstance(column, NumericColumn):
        label = shortened(column.name, _LONGEST_LABEL)
        yield _Row(label, list(map(column.cell, shown)), column.effects[shown], column.described)
        return
    positions: Sequence[int] = range(len(column.values))
    if column.rate_of is not None:
        positions = [column.rate_of]
    elif yes := affirmative(column.values):
        positions = yes
    elif len(positions) == 2:  # the other value's row would only mirror this one
        positions = [1]
    for position in positions:
        shares = column.shares[shown, position]
        spread = np.sqrt(shares[WHOLE] * (1 - shares[WHOLE]))
        effects = np.nan_to_num((shares - shares[WHOLE]) / (spread or np.inf))
        cells = [NO_ROWS if np.isnan(share) else percent(share) for share in shares]
        label = f"{shortened(column.name, _LONGEST_LABEL // 2)}: {column.label(position)}"
        yield _Row(label, cells, effects, column.described)


def _bars(profile: Profile, clusters: Sequence[int], title: str, ax: Axes | None) -> Axes:
    ordered = sorted(clusters, key=lambda cluster: -profile.sizes[cluster])
    labels = []
    for cluster in ordered:
        texts = [" ".join((example.text or example.name).split()) for example in profile.examples[cluster][:1]]
        labels.append(shortened(": ".join([str(cluster), *texts]), _LONGEST_EXAMPLE))
    ax = new_axes(ax, width=4 + 0.075 * max(map(len, labels)), height=1.3 + 0.3 * len(ordered))
    bars = ax.barh(range(len(ordered)), profile.sizes[ordered], color=cluster_colors(len(profile.sizes))[ordered])
    ax.bar_label(bars, fmt="{:,.0f}", padding=3)
    ax.set_yticks(range(len(ordered)), labels, parse_math=False)
    ax.set(title=title, xlabel="rows", ylim=(len(ordered) - 0.4, -0.6), xmargin=0.2)
    if any(profile.examples):
        ax.set_ylabel("nearest row")
    ax.spines[["top", "right"]].set_visible(False)
    return ax
