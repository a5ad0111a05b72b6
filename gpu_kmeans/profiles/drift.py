"""How new rows differ from those that a model was fitted on."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_kmeans.features import Baseline
from gpu_kmeans.preparation import Prepared
from gpu_kmeans.profiles.grouping import embedding_columns
from gpu_kmeans.tables.scanning import survey

_WITHIN_RADIUS = 0.99
# Rows have drifted if ten times as many as in the fit lie beyond its radius. That is not judged by a few rows, nor
# after a fit of so few that its own lie much nearer to the centres than others would.
_MOST_FAR, _FEWEST_FAR_ROWS, _FEWEST_FITTED_ROWS, _FEWEST_ROWS_A_CLUSTER = 0.1, 3, 100, 20
# However few rows there are, they have drifted if their mean distance is this many times the radius.
_MOST_RADII = 3
# Or if this share of them would have to change cluster to give the fit's shares, beyond what chance explains.
_MOST_MOVED = 1 / 3
# A column is blamed only if its mean has moved by this share of the radius.
_LEAST_SHIFT = 0.2


def measure_baseline(labels: np.ndarray, distances: np.ndarray, k: int) -> Baseline:
    sizes = np.bincount(labels, minlength=k)
    means = np.bincount(labels, distances, k) / np.maximum(sizes, 1)
    return Baseline(tuple(sizes.tolist()), tuple(means.tolist()), float(np.quantile(distances, _WITHIN_RADIUS)))


@dataclass(frozen=True)
class Drift:
    """New rows beside those of the fit.

    Attributes
    ----------
    now, fit : Baseline
        The clusters' `sizes` and mean `distances`.
    n_far : int
        The new rows that lie farther from their centre than 99% of the fit's did.
    """

    now: Baseline
    fit: Baseline
    n_far: int

    @classmethod
    def measure(cls, fit: Baseline, labels: np.ndarray, distances: np.ndarray) -> Drift:
        n_far = int(np.count_nonzero(distances > fit.radius))
        return cls(measure_baseline(labels, distances, len(fit.sizes)), fit, n_far)

    @property
    def finding(self) -> str | None:
        """What shows that the rows have drifted, or None."""
        n_rows, n_fitted, k = sum(self.now.sizes), sum(self.fit.sizes), len(self.fit.sizes)
        trusted = n_fitted >= max(_FEWEST_FITTED_ROWS, _FEWEST_ROWS_A_CLUSTER * k)
        many_far = trusted and self.n_far >= max(_FEWEST_FAR_ROWS, _MOST_FAR * n_rows)
        very_far = np.average(self.now.distances, weights=self.now.sizes) > _MOST_RADII * self.fit.radius > 0
        if many_far or very_far:
            return f"{self.n_far / n_rows:.1%} of these rows lie farther from their centre than 99% of the fit's did"
        now, fit = shares(self.now), shares(self.fit)
        if np.abs(now - fit).sum() / 2 > _MOST_MOVED + math.sqrt(k / n_rows):
            grown = int((now - fit).argmax())
            return f"cluster {grown} has {now[grown]:.1%} of these rows, and had {fit[grown]:.1%} of the fit's"
        return None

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


def likely_cause(prepared: Prepared, fit: Baseline) -> str:
    """A sentence on the numeric column whose mean has moved most, if that is far beside the clusters' size."""
    features = prepared.features
    n_numbers = sum(features.numeric.values())
    if not n_numbers or embedding_columns(prepared):
        return ""
    now, before = features.original_units(survey(prepared.matrix).means), np.array(features.means)
    shifts = (np.abs(now - before) / np.array(features.scales or 1.0))[:n_numbers]  # in the model's units
    moved = int(shifts.argmax())
    if shifts[moved] < _LEAST_SHIFT * fit.radius:
        return ""
    return (
        f" Column {features.names[moved]!r} has moved most, to a mean of {now[moved]:,.6g} from {before[moved]:,.6g}: "
        "check its units, or fit again."
    )


def _distances(baseline: Baseline) -> list[float | None]:
    return [distance if size else None for size, distance in zip(baseline.sizes, baseline.distances, strict=True)]
