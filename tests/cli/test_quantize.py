import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

from tests.test_palette import opened, picture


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
