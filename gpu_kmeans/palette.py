"""`quantize`: reduce a picture to a palette of k colours."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from gpu_kmeans.estimators.kmeans import KMeans
from gpu_kmeans.files.images import read_image, write_png
from gpu_kmeans.files.paths import PathLike, is_name
from gpu_kmeans.inputs.exchange import to_numpy
from gpu_kmeans.inputs.numeric import refuse_masked

_MOST_COLORS = 256  # An indexed PNG has at most eight bits a pixel.
_OPAQUE = 255


@dataclass(frozen=True)
class Quantization:
    """The indexed picture that `quantize` made.

    Attributes
    ----------
    image : PIL.Image.Image
        The picture, in mode "P".
    palette : ndarray of shape (n_colors, 4), uint8
        Each index's red, green, blue and alpha, the commonest colour first.
    counts : ndarray of shape (n_colors,)
        Each index's number of pixels.
    source : str or path-like or None
        The file that was read, which `save` will not replace.
    """

    image: Image.Image
    palette: np.ndarray
    counts: np.ndarray
    source: PathLike | None = None

    def save(self, path: PathLike) -> None:
        """Write the picture as an indexed PNG, whole or not at all.

        Parameters
        ----------
        path : str or path-like
            A name that ends in `.png`, other than `source`.
        """
        write_png(path, self.image, [self.source])


def quantize(image: Any, n_colors: int = 64, **parameters: Any) -> Quantization:
    """Reduce a picture to a palette, by k-means on its colours.

    The picture is turned upright by its EXIF orientation. Opaque pixels stay opaque and invisible ones invisible.

    Parameters
    ----------
    image : str, path-like, PIL.Image.Image, or array of shape (height, width) or (height, width, channels)
        An array holds integers up to 255, uint16, or floats from 0 to 1.
    n_colors : int, default=64
        The most colours to keep, from 1 to 256.
    **parameters
        For `KMeans`. `random_state` is 0 unless it is given.

    Returns
    -------
    result : Quantization
        The indexed `image`, its `palette` and each colour's `counts`, with a `save` method.

    Examples
    --------
    >>> import numpy as np
    >>> from gpu_kmeans import quantize
    >>> quantize(np.uint8([[0, 10, 20, 255]]), 2).palette.tolist()
    [[10, 10, 10, 255], [255, 255, 255, 255]]
    """
    if not isinstance(n_colors, Integral) or not 1 <= int(n_colors) <= _MOST_COLORS:
        raise ValueError(f"an indexed PNG holds 1 to {_MOST_COLORS} colours, not {n_colors}")
    path = image if is_name(image) else None
    if isinstance(image, list) or (hasattr(image, "shape") and not isinstance(image, Image.Image)):
        refuse_masked(image, "The picture")
        image = to_numpy(image)
    picture = read_image(image)
    colors, pixel_colors, counts = _distinct_colors(picture)

    alpha = colors[:, 3]
    groups = [np.flatnonzero(mask) for mask in (alpha == 0, (alpha > 0) & (alpha < _OPAQUE), alpha == _OPAQUE)]
    groups = [group for group in groups if len(group)]
    shares = _share_palette(n_colors, [len(group) for group in groups], [counts[group].sum() for group in groups])
    replacements = colors.copy()
    for group, share in zip(groups, shares, strict=True):
        if share < len(group):
            replacements[group] = _cluster(colors[group], counts[group], share, {"random_state": 0} | parameters)

    palette, indices = _unique_rows(replacements)
    totals = np.bincount(indices, counts).astype(np.int64)
    order = np.argsort(-totals, kind="stable")
    pixels = np.argsort(order).astype(np.uint8)[indices][pixel_colors]
    indexed = _indexed_image(pixels, palette[order], picture)
    return Quantization(indexed, palette[order], totals[order], path)


def _unique_rows(colors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `np.unique` with its inverse, but by hashing, so that only the distinct rows are sorted."""
    encoded = pa.array(colors.view(np.uint32).ravel()).dictionary_encode()
    packed, ranks = np.unique(encoded.dictionary, return_inverse=True)
    return packed.view(np.uint8).reshape(-1, 4), ranks[encoded.indices.to_numpy()]


def _distinct_colors(picture: Image.Image) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct colours, each pixel's index into them, and their counts, which stand in for the pixels exactly."""
    pixels = np.asarray(picture).reshape(-1, 4)
    if not pixels[:, 3].all():
        pixels = pixels * (pixels[:, 3:] > 0)  # The colour under an invisible pixel must not use up the palette.
    colors, inverse = _unique_rows(pixels)
    return colors, inverse, np.bincount(inverse)


def _share_palette(n_colors: int, distinct: list[int], pixels: list[int]) -> list[int]:
    """Entries for each kind of pixel: one each, then in proportion to their pixels, but no more than they need."""
    if n_colors < len(distinct):
        raise ValueError(f"this image needs at least {len(distinct)} colours to keep its transparency")
    shares = [1] * len(distinct)
    for _ in range(min(n_colors, sum(distinct)) - len(distinct)):
        wanting = [kind for kind, share in enumerate(shares) if share < distinct[kind]]
        shares[max(wanting, key=lambda kind: pixels[kind] / shares[kind])] += 1
    return shares


def _cluster(colors: np.ndarray, counts: np.ndarray, n_clusters: int, parameters: dict[str, Any]) -> np.ndarray:
    """Each colour's centre. Colours are multiplied by their alpha, as a faint pixel's colour matters little."""
    rows = colors.astype(np.float32)
    rows[:, :3] *= rows[:, 3:] / _OPAQUE
    channels = 3 if colors[0, 3] == _OPAQUE else 4
    model = KMeans(n_clusters, **parameters).fit(rows[:, :channels], sample_weight=counts)
    centers = np.full((n_clusters, 4), float(_OPAQUE))
    centers[:, :channels] = model.cluster_centers_
    centers[:, :3] *= _OPAQUE / centers[:, 3:]
    return centers.round().clip(0, 255).astype(np.uint8)[model.labels_]


def _indexed_image(pixels: np.ndarray, palette: np.ndarray, picture: Image.Image) -> Image.Image:
    indexed = Image.frombytes("P", picture.size, pixels.tobytes())
    indexed.putpalette(palette[:, :3].tobytes())
    indexed.info = dict(picture.info)
    if (palette[:, 3] < _OPAQUE).any():
        indexed.info["transparency"] = palette[:, 3].tobytes()
    return indexed
