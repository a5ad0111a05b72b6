import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from gpu_kmeans.palette import quantize


def picture(pixels):
    return Image.fromarray(np.array(pixels, np.uint8))


def opened(path, mode):
    with Image.open(path) as image:
        assert (image.format, image.mode) == ("PNG", "P")
        return np.asarray(image.convert(mode))


def test_sixteen_bit_grey_is_not_clipped():
    result = quantize(Image.fromarray(np.array([[0, 0x8000, 0xFFFF]], np.uint16)), 4)
    assert_array_equal(np.asarray(result.image.convert("L")), [[0, 128, 255]])


def test_sixteen_bit_pgm_is_scaled(tmp_path):
    (tmp_path / "grey.pgm").write_bytes(b"P5 3 1 65535\n" + np.array([0, 0x8000, 0xFFFF], ">u2").tobytes())
    assert sorted(quantize(tmp_path / "grey.pgm").palette[:, 0]) == [0, 128, 255]


def icc_profile(kind, space, connection, **tags):
    white = struct.pack(">3I", 63_190, 65_536, 54_061)
    tags["wtpt"] = b"XYZ \0\0\0\0" + white
    table, data = struct.pack(">I", len(tags)), b""
    for name, tag in tags.items():
        table += name.encode() + struct.pack(">II", 132 + 12 * len(tags) + len(data), len(tag))
        data += tag + bytes(-len(tag) % 4)
    start = struct.pack(">I4xI", 128 + len(table) + len(data), 0x02100000) + kind + space + connection
    return (start + bytes(12) + b"acsp" + bytes(28) + white).ljust(128, b"\0") + table + data


def test_cmyk_and_grey_profiles_are_applied():
    # Under this profile, cyan ink alone gives the neutral of lightness 50, which is 119 in sRGB.
    ramp = bytes(range(256))
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + struct.pack(">9I", *(65_536 * np.eye(3, dtype=int).ravel()))
    table += 4 * ramp + b"".join(bytes([{0: 255, 8: 128}.get(inks, 0), 128, 128]) for inks in range(16)) + 3 * ramp
    cyan = Image.new("CMYK", (1, 1), (255, 0, 0, 0))
    cyan.info["icc_profile"] = icc_profile(b"prtr", b"CMYK", b"Lab ", A2B0=table)
    assert np.abs(quantize(cyan).palette[0, :3].astype(int) - 119).max() <= 2
    grey = Image.new("LA", (1, 1), (128, 200))
    grey.info["icc_profile"] = icc_profile(b"mntr", b"GRAY", b"XYZ ", kTRC=b"curv" + bytes(8))  # linear light
    assert quantize(grey).palette.tolist() == [[188, 188, 188, 200]]
    assert "icc_profile" not in quantize(grey).image.info


def test_arrays_are_pictures(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(8, 9, 3))
    expected = quantize(picture(pixels), 16)
    for array in (pixels, pixels.astype(np.uint8), pixels / 255, (pixels * 257).astype(np.uint16), pixels.tolist()):
        assert_array_equal(quantize(array, 16).palette, expected.palette)
    quantize(pixels[:, :, :1], 16).save(tmp_path / "grey.png")
    assert opened(tmp_path / "grey.png", "L").shape == (8, 9)
    for array, message in [
        (pixels * 1.0, "from 0 to 1"),
        (pixels.T, "shape"),
        (np.ma.masked_less(pixels, 9), "masked"),
    ]:
        with pytest.raises(ValueError, match=message):
            quantize(array, 16)


@pytest.mark.parametrize("n_colors", [0, 2.5, 257])
def test_the_number_of_colours_is_checked(n_colors):
    with pytest.raises(ValueError, match="1 to 256 colours"):
        quantize(picture([[0, 9, 200]]), n_colors)
