"""Reading a picture as it is meant to be seen, and writing an indexed PNG."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gpu_kmeans.files.paths import PathLike, atomic_output, check_output


def read_image(source: PathLike | Image.Image) -> Image.Image:
    """The picture upright by its EXIF orientation, with 8 bits each of red, green, blue and alpha."""
    if isinstance(source, Image.Image):
        return _as_seen(source)
    try:
        with Image.open(source) as image:
            return _as_seen(image)
    except UnidentifiedImageError as error:
        raise ValueError(f"{source}: it is not an image in a known format") from error
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        if getattr(error, "errno", None) is not None:
            raise
        raise ValueError(f"{source}: the image cannot be read ({error})") from error


def _as_seen(image: Image.Image) -> Image.Image:
    if getattr(image, "is_animated", False):
        warnings.warn("the image has several frames, and only the first is used", stacklevel=4)
    upright = ImageOps.exif_transpose(image) or image
    # Pillow holds these formats' 16 bits in 32.
    if upright.mode.startswith("I;16") or (upright.mode == "I" and image.format in ("PPM", "PNG")):
        # Pillow's own conversion clips 16-bit grey at 255, which would leave the picture white.
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    elif upright.mode in ("I", "F"):
        raise ValueError(
            "the image holds 32-bit or signed numbers, which have no fixed black and white: "
            "scale it to 8 or 16 unsigned bits first"
        )
    seen = upright.convert("RGBA")
    # A grey or CMYK profile would be wrong for the palette's RGB values.
    profile = image.info.get("icc_profile") if image.mode in ("RGB", "RGBA", "P") else None
    seen.info = {"icc_profile": profile} if profile else {}
    return seen


def check_png_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    check_output(path, inputs)
    if Path(path).suffix.lower() != ".png":
        raise ValueError(f"cannot write {path}: the result is an indexed PNG, so the name must end in .png")


def write_png(path: PathLike, image: Image.Image, inputs: Iterable[PathLike | None] = ()) -> None:
    check_png_output(path, inputs)
    with atomic_output(path) as temporary:
        # On a photo of 11 megapixels, `optimize` took nine times as long for a file 3% smaller.
        image.save(temporary, format="PNG")
