import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

from gpu_kmeans.palette import quantize


def picture(pixels):
    return Image.fromarray(np.array(pixels, np.uint8))


def opened(path, mode):
    with Image.open(path) as image:
        assert (image.format, image.mode) == ("PNG", "P")
        return np.asarray(image.convert(mode))


def test_the_palette_is_the_means_of_the_pixels_commonest_first(run):
    picture([[[0, 0, 200], [10, 0, 0], [10, 0, 0], [40, 0, 0]]]).save("in.png")
    result = run("quantize in.png out.png -k 2")
    assert [line.split() for line in result.out.splitlines()[1:]] == [
        ["0", "#140000", "3", "75.0%"],
        ["1", "#0000c8", "1", "25.0%"],
    ]
    assert_array_equal(opened("out.png", "RGB"), [[[0, 0, 200], [20, 0, 0], [20, 0, 0], [20, 0, 0]]])


def test_a_picture_with_few_colours_is_unchanged(run):
    pixels = [[[1, 2, 3, 255], [200, 100, 0, 128], [0, 0, 0, 0]]]
    picture(pixels).save("in.png")
    assert len(json.loads(run("quantize in.png out.png --json").out)["palette"]) == 3
    assert_array_equal(opened("out.png", "RGBA"), pixels)


def test_opaque_stays_opaque_and_invisible_stays_invisible(run):
    random = np.random.default_rng(0)
    pixels = random.integers(256, size=(20, 20, 4))
    pixels[..., 3] = random.choice([0, 1, 128, 254, 255], size=(20, 20))
    picture(pixels).save("in.png")
    palette = np.array(json.loads(run("quantize in.png out.png -k 8 --json").out)["palette"])
    alpha = opened("out.png", "RGBA")[..., 3]
    assert_array_equal(alpha == 0, pixels[..., 3] == 0)
    assert_array_equal(alpha == 255, pixels[..., 3] == 255)
    assert len(palette) == 8
    assert np.count_nonzero(palette[:, 3] == 0) == 1


def test_exif_rotation_is_applied_once(run):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    picture([[0, 100, 200]]).save("in.png", exif=exif)
    run("quantize in.png out.png")
    assert_array_equal(opened("out.png", "L"), [[0], [100], [200]])
    with Image.open("out.png") as image:
        assert not image.getexif()


def test_sixteen_bit_grey_is_not_clipped():
    result = quantize(Image.fromarray(np.array([[0, 0x8000, 0xFFFF]], np.uint16)), 4)
    assert_array_equal(np.asarray(result.image.convert("L")), [[0, 128, 255]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.png in.png", "change the input"),
        ("in.png out.jpg", "must end in .png"),
        ("in.png out.png -k 257", "256"),
        ("in.png out.png -k 1", "at least 2 colours"),
        ("text.png out.png", "not an image"),
        ("cut.png out.png", "cannot be read"),
        ("absent.png out.png", "No such file"),
    ],
)
def test_mistakes(mistake, arguments, message):
    picture([[[1, 2, 3, 255], [0, 0, 0, 0]]]).save("in.png")
    Path("text.png").write_text("words")
    Path("cut.png").write_bytes(Path("in.png").read_bytes()[:45])
    assert message in mistake(f"quantize {arguments}")
    assert not Path("out.png").exists()


def test_sixteen_bit_pgm_is_scaled(tmp_path):
    (tmp_path / "grey.pgm").write_bytes(b"P5 3 1 65535\n" + np.array([0, 0x8000, 0xFFFF], ">u2").tobytes())
    assert sorted(quantize(tmp_path / "grey.pgm").palette[:, 0]) == [0, 128, 255]


@pytest.mark.parametrize("kind", [np.int32, np.float32])
def test_numbers_without_a_fixed_white_are_refused(mistake, kind):
    Image.fromarray(np.array([[0, 1, 60_000]], kind)).save("deep.tif")
    assert "8 or 16" in mistake("quantize deep.tif out.png")


def write_png(depth, color_type, width, row, **chunks):
    """A PNG of one row, at a depth that Pillow may not write."""
    header = struct.pack(">IIBBBBB", width, 1, depth, color_type, 0, 0, 0)
    parts = {"IHDR": header, **chunks, "IDAT": zlib.compress(b"\0" + row), "IEND": b""}
    named = [name.encode() + data for name, data in parts.items()]
    packed = (struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in named)
    Path("in.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(packed))


def shorts(*values):
    return struct.pack(f">{len(values)}H", *values)


@pytest.mark.parametrize(
    ("depth", "color_type", "row", "transparent"),
    [
        (16, 0, shorts(0x1234, 0x1235), shorts(0x1234)),
        (16, 2, shorts(0x1234, 0x5678, 0x9ABC, 0x1234, 0x5678, 0x9ABD), shorts(0x1234, 0x5678, 0x9ABC)),
        (4, 0, b"\x56", shorts(5)),
        (2, 0, b"\x60", shorts(1)),
    ],
)
def test_a_transparent_value_counts_at_the_files_own_depth(run, depth, color_type, row, transparent):
    write_png(depth, color_type, 2, row, tRNS=transparent)
    run("quantize in.png out.png")
    assert opened("out.png", "RGBA")[0, :, 3].tolist() == [0, 255]


@pytest.mark.parametrize(("gamma", "shown"), [(100_000, 188), (45_455, 128)])
def test_gamma_and_chromaticities_are_followed(run, gamma, shown):
    primaries = struct.pack(">8I", 31_270, 32_900, 68_000, 32_000, 26_500, 69_000, 15_000, 6000)
    write_png(8, 2, 1, bytes([0, 128, 255]), gAMA=struct.pack(">I", gamma), cHRM=primaries)
    run("quantize in.png out.png")
    assert opened("out.png", "RGB").tolist() == [[[0, shown, 255]]]
    assert primaries in Path("out.png").read_bytes()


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
