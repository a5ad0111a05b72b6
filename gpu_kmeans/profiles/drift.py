"""How new rows differ from those that a model was fitted on."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpu_kmeans.features import Baseline
from gpu_kmeans.preparation import Prepared
from gpu_kmeans.profiles.grouping import embedding_columns
from gpu_kmeans.tables.scanning import survey

_WITHIN_RADIUS = 0.99
# Rows have drifted if ten times as many as in the fit lie beyond its radius. That is not judged by a few rows, nor
# after a fit of so few that its own lie much nearer to the centres than others would.
_MOST_FAR, _FEWEST_FAR_ROWS, _FEWEST_FITTED_ROWS, _FEWEST_ROWS_A_CLUSTER = 0.1, 3, 100, 20
# However few rows there are, they have drifted if their mean distance is this many times the radius. After a fit with
# outliers its own mean distance may be the larger, and then counts in its place.
_MOST_RADII = 3
# Or if this share of them would have to change cluster to give the fit's shares, beyond what chance explains.
_MOST_MOVED = 1 / 3
# Or if a column's mean has moved by this many standard deviations, beyond so many standard errors. Among many columns,
# one that shrinks, as dollars to thousands, hardly shows in the distances.
_MOST_SHIFT, _STANDARD_ERRORS = 0.75, 3
# Otherwise a column is blamed only if its mean has moved by this share of the radius.
_LEAST_SHIFT = 0.2


def measure_baseline(labels: np.ndarray, distances: np.ndarray, k: int, *, weighted: bool = False) -> Baseline:
    sizes = np.bincount(labels, minlength=k)
    means = np.bincount(labels, distances, k) / np.maximum(sizes, 1)
    radius = float(np.quantile(distances, _WITHIN_RADIUS))
    return Baseline(tuple(sizes.tolist()), tuple(means.tolist()), radius, weighted)


class Shift(NamedTuple):
    """A column's mean `now` and in the `fit`. `size` is their distance in the model's units, which may be `scaled`."""

    column: str
    now: float
    fit: float
    size: float
    scaled: bool


@dataclass(frozen=True)
class Drift:
    """New rows beside those of the fit.

    Attributes
    ----------
    now, fit : Baseline
        The clusters' `sizes` and mean `distances`.
    n_far : int
        The new rows that lie farther from their centre than 99% of the fit's did.
    shift : Shift or None
        The numeric column whose mean has moved most. None for embeddings.
    """

    now: Baseline
    fit: Baseline
    n_far: int
    shift: Shift | None

    @classmethod
    def measure(cls, fit: Baseline, prepared: Prepared, labels: np.ndarray, distances: np.ndarray) -> Drift:
        n_far = int(np.count_nonzero(distances > fit.radius))
        return cls(measure_baseline(labels, distances, len(fit.sizes)), fit, n_far, _largest_shift(prepared))

    @property
    def finding(self) -> str | None:
        """What shows that the rows have drifted, or None."""
        n_rows, n_fitted, k = sum(self.now.sizes), sum(self.fit.sizes), len(self.fit.sizes)
        trusted = n_fitted >= max(_FEWEST_FITTED_ROWS, _FEWEST_ROWS_A_CLUSTER * k)
        many_far = trusted and self.n_far >= max(_FEWEST_FAR_ROWS, _MOST_FAR * n_rows)
        very_far = _mean_distance(self.now) > _MOST_RADII * max(self.fit.radius, _mean_distance(self.fit)) > 0
        if many_far or very_far:
            return f"{self.n_far / n_rows:.1%} of these rows lie farther from their centre than 99% of the fit's did"
        now, fit = shares(self.now), shares(self.fit)
        if np.abs(now - fit).sum() / 2 > _MOST_MOVED + math.sqrt(k / n_rows):
            grown = int((now - fit).argmax())
            return f"cluster {grown} has {now[grown]:.1%} of these rows, and had {fit[grown]:.1%} of the fit's"
        return "a column's mean has moved far" if self._has_shifted else None

    @property
    def cause(self) -> str | None:
        """A sentence on the column whose mean has moved most, if that is far."""
        shift = self.shift
        if shift is None or not (self._has_shifted or shift.size >= _LEAST_SHIFT * self.fit.radius):
            return None
        return (
            f"Column {shift.column!r} has moved most, to a mean of {shift.now:,.6g} from {shift.fit:,.6g}: "
            "check its units, or fit again."
        )

    @property
    def _has_shifted(self) -> bool:
        # New rows have no weights, so their means cannot be held against weighted ones.
        if self.shift is None or not self.shift.scaled or self.fit.weighted:
            return False
        standard_error = math.sqrt(1 / sum(self.now.sizes) + 1 / sum(self.fit.sizes))
        return self.shift.size > _MOST_SHIFT + _STANDARD_ERRORS * standard_error

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "drifted": self.finding is not None,
            "far_share": self.n_far / sum(self.now.sizes),
            "shares": shares(self.now).tolist(),
            "fit_shares": shares(self.fit).tolist(),
            "mean_distances": _distances(self.now),
            "fit_mean_distances": _distances(self.fit),
        }


def shares(baseline: Baseline) -> np.ndarray:
    return np.divide(baseline.sizes, sum(baseline.sizes))


def _largest_shift(prepared: Prepared) -> Shift | None:
    features = prepared.features
    n_numbers = sum(features.numeric.values())
    if not n_numbers or embedding_columns(prepared):
        return None
    now, fit = features.original_units(survey(prepared.matrix).means), np.array(features.means)
    sizes = (np.abs(now - fit) / np.array(features.scales or 1.0))[:n_numbers]
    at = int(sizes.argmax())
    return Shift(features.names[at], float(now[at]), float(fit[at]), float(sizes[at]), features.scales is not None)


def _mean_distance(baseline: Baseline) -> float:
    return float(np.average(baseline.distances, weights=baseline.sizes))


def _distances(baseline: Baseline) -> list[float | None]:
    return [distance if size else None for size, distance in zip(baseline.sizes, baseline.distances, strict=True)]
