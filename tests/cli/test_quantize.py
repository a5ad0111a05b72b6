import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import ExifTags, Image

from gpu_kmeans.quantization import quantize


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
