"""Reading a picture as it is meant to be seen, and writing an indexed PNG."""

from __future__ import annotations

import io
import struct
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, PngImagePlugin, UnidentifiedImageError

from gpu_kmeans.files.paths import PathLike, as_path, atomic_output, check_output

_PNG_UNITS = 100_000  # a PNG holds its gamma and chromaticities as whole numbers of these parts
_SRGB_GAMMA = 0.45455
# Pillow widens the values of 2-bit and 4-bit grey to 8 bits by these factors.
_GREY_FACTORS = {"L;2": 85, "L;4": 17}


def read_image(source: PathLike | Image.Image | np.ndarray) -> Image.Image:
    """The picture upright by its EXIF orientation, with 8 bits each of red, green, blue and alpha.

    Its colours are sRGB unless its `info` has an `icc_profile` or a `chromaticity`.
    """
    if isinstance(source, np.ndarray):
        return _as_seen(_from_array(source))
    if isinstance(source, Image.Image):
        return _as_seen(source)
    source = as_path(source)
    try:
        content = source if isinstance(source, Path) else io.BytesIO(source.read_bytes())
        with Image.open(content) as image:
            return _as_seen(_with_exact_transparency(image, content))
    except UnidentifiedImageError as error:
        raise ValueError(f"{source}: it is not an image in a known format") from error
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        if getattr(error, "errno", None) is not None:
            raise
        raise ValueError(f"{source}: the image cannot be read ({error})") from error


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)):
        raise ValueError(f"a picture has shape (height, width) or (height, width, 1 to 4 channels), not {pixels.shape}")
    if pixels.dtype.kind not in "biuf":
        raise ValueError(f"a picture holds real numbers, not {pixels.dtype}")
    white = 1 if pixels.dtype.kind in "bf" else 65_535 if pixels.dtype == np.uint16 else 255
    if not 0 <= pixels.min() <= pixels.max() <= white:
        raise ValueError(
            f"a picture of {pixels.dtype} holds values from 0 to {white}, but this one's run from {pixels.min()} to "
            f"{pixels.max()}: scale it, or convert it to uint8"
        )
    return Image.fromarray((pixels if white == 255 else np.rint(pixels * np.float32(255 / white))).astype(np.uint8))


def _with_exact_transparency(image: Image.Image, source: Path | io.BytesIO) -> Image.Image:
    """A PNG names its transparent colour at its own bit depth, and Pillow changes the depth of its pixels alone."""
    if not isinstance(image, PngImagePlugin.PngImageFile) or "transparency" not in image.info:
        return image
    layout, transparent = image.tile[0].args, image.info["transparency"]
    if isinstance(layout, str) and layout in _GREY_FACTORS and transparent * _GREY_FACTORS[layout] <= 255:
        image.info["transparency"] = transparent * _GREY_FACTORS[layout]
    if layout != "RGB;16B":
        return image
    with Image.open(source) as low_bytes:
        low_bytes.tile = [tile._replace(args="RGB;16L") for tile in low_bytes.tile]
        values = np.asarray(image).astype(np.uint16) << 8 | np.asarray(low_bytes)
    del image.info["transparency"]
    image.putalpha(Image.fromarray((values != transparent).any(axis=2)).convert("L"))
    return image


def _as_seen(image: Image.Image) -> Image.Image:
    if getattr(image, "is_animated", False):
        warnings.warn("the image has several frames, and only the first is used", stacklevel=4)
    upright, info = ImageOps.exif_transpose(image) or image, image.info
    # Pillow holds these formats' 16 bits in 32.
    if upright.mode.startswith("I;16") or (upright.mode == "I" and image.format in ("PPM", "PNG")):
        upright = _from_16_bit_grey(np.asarray(upright), info.get("transparency"))
    elif upright.mode in ("I", "F"):
        raise ValueError(
            "the image holds 32-bit or signed numbers, which have no fixed black and white: "
            "scale it to 8 or 16 unsigned bits first"
        )
    seen, profile = upright.convert("RGBA"), info.get("icc_profile")
    if profile and profile[16:20] == b"RGB ":  # its header names its colour space; the palette can keep this one
        seen.info = {"icc_profile": profile} if upright.mode != "CMYK" else {}
    elif profile and upright.mode != "LAB":
        seen = _through_profile(upright, profile, seen)
    elif "gamma" in info and "srgb" not in info:
        seen = _with_srgb_curve(seen, info["gamma"])
        seen.info = {"chromaticity": info["chromaticity"]} if "chromaticity" in info else {}
    else:
        seen.info = {}
    return seen


def _from_16_bit_grey(values: np.ndarray, transparent: int | None) -> Image.Image:
    """Pillow's own conversion clips at 255, which would leave the picture white."""
    grey = Image.fromarray((values >> 8).astype(np.uint8))
    if transparent is not None:
        grey.putalpha(Image.fromarray(values != transparent).convert("L"))
    return grey


def _through_profile(image: Image.Image, profile: bytes, plain: Image.Image) -> Image.Image:
    """A grey or CMYK picture in sRGB. `plain` is its RGBA conversion without the profile."""
    plain.info = {}
    colors = image.convert("L") if Image.getmodebase(image.mode) == "L" else image
    try:
        converted = ImageCms.profileToProfile(
            colors, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
    except ImageCms.PyCMSError:
        return plain  # viewers too ignore a profile that is damaged, or for other channels
    assert converted is not None
    converted.putalpha(plain.getchannel("A"))
    converted.info = {}
    return converted


def _with_srgb_curve(image: Image.Image, gamma: float) -> Image.Image:
    """An RGBA picture whose values are light to the power `gamma`, with the curve of IEC 61966-2-1 instead."""
    if gamma <= 0 or abs(gamma - _SRGB_GAMMA) < 0.01:
        return image
    light = np.linspace(0, 1, 256) ** (1 / gamma)
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return image.point(3 * np.rint(255 * encoded).astype(int).tolist() + list(range(256)))


def check_png_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    path = as_path(path)
    check_output(path, inputs)
    if path.suffix.lower() != ".png":
        raise ValueError(f"cannot write {path}: the result is an indexed PNG, so the name must end in .png")


def write_png(path: PathLike, image: Image.Image, inputs: Iterable[PathLike | None] = ()) -> None:
    check_png_output(path, inputs)
    chunks = PngImagePlugin.PngInfo()
    if "chromaticity" in image.info:
        for name, values in ((b"gAMA", [_SRGB_GAMMA]), (b"cHRM", image.info["chromaticity"])):
            chunks.add(name, b"".join(struct.pack(">I", round(value * _PNG_UNITS)) for value in values))
    with atomic_output(path) as temporary:
        # On a photo of 11 megapixels, `optimize` took nine times as long for a file 3% smaller.
        image.save(temporary, format="PNG", pnginfo=chunks)
