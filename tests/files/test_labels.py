"""Masks and label images that their files do not declare."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage
from skimage import data, segmentation
from upscaling import BICUBIC, read_picture, run_command

from sr_plugins import io
from sr_plugins.files.labels import is_label_image

COINS = data.coins()[:150, :200]
LABELS = ndimage.label(ndimage.gaussian_filter(COINS, 2) > 150)[0].astype(np.uint8)
PALETTE = np.random.default_rng(0).integers(0, 256, (256, 3), np.uint8)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (LABELS, True),
        (LABELS > 0, True),
        (LABELS.astype(np.float32), True),
        (PALETTE[LABELS], True),
        (segmentation.expand_labels(LABELS, 99), True),
        (np.pad(LABELS, 500), True),
        (COINS, False),
        (np.pad(COINS, 500), False),
        (np.where(LABELS, COINS, 0), False),
        (np.stack([LABELS, COINS]), False),
        (np.random.default_rng(0).poisson(0.5 * (LABELS > 0)), False),
        (ndimage.gaussian_filter(COINS, 20) // 4, False),
        (ndimage.gaussian_filter((LABELS > 0) * np.uint8(255), 0.6), False),
        (np.zeros((9, 9), np.uint8), False),
    ],
)
def test_labels_are_told_from_intensities(image, expected):
    assert is_label_image(image, io.Picture(image).geometry) == expected


def test_directory_run_creates_no_new_label(capsys):
    tifffile.imwrite("in/cells.tif", COINS)
    tifffile.imwrite("in/mask.tif", LABELS.astype(np.uint16))
    tifffile.imwrite("in/classes.tif", LABELS, colormap=PALETTE.T * np.uint16(257))
    (indexed := Image.fromarray(LABELS)).putpalette(PALETTE.tobytes())
    indexed.save("in/indexed.png")
    assert run_command("in", "-o", "out") == 0
    assert capsys.readouterr().err.count("gets nearest neighbor") == 3
    np.testing.assert_array_equal(tifffile.imread("out/cells.tif"), BICUBIC(COINS))
    expected = LABELS.repeat(2, 0).repeat(2, 1)
    for name in ("mask.tif", "classes.tif", "indexed.png"):
        with Image.open(f"out/{name}") as result:
            np.testing.assert_array_equal(result, expected)
        assert io.read_record(f"out/{name}").model == "nearest"
    for name in ("classes.tif", "indexed.png"):
        np.testing.assert_array_equal(read_picture(f"out/{name}").data, PALETTE[expected])
    assert run_command("in", "-o", "out") == 0
    assert capsys.readouterr().err == "4 done already.\n"


@pytest.mark.parametrize("arguments", [("in/a.npy",), ("in", "--no-detect-labels")])
def test_an_explicit_model_is_used(arguments):
    np.save("in/a.npy", LABELS)
    assert run_command(*arguments, "-o", "out") == 0
    np.testing.assert_array_equal(np.load("out/a.npy"), BICUBIC(LABELS))


def test_a_bilevel_scan_gets_gray_edges():
    Image.fromarray(LABELS > 0).save("in/a.tif", dpi=(300, 300))
    assert run_command("in", "-o", "out") == 0
    assert len(np.unique(tifffile.imread("out/a.tif"))) > 2


@pytest.mark.parametrize(("maximum", "is_clipped"), [(4095, True), (4060, True), (3900, False)])
def test_undeclared_12_bit_data_stays_in_range(maximum, is_clipped):
    image = np.where(LABELS, np.uint16(maximum), COINS)
    np.save("a.npy", image)
    assert run_command("a.npy", "-o", "b.tif") == 0
    result, unclipped = read_picture("b.tif"), BICUBIC(image)
    assert unclipped.max() > 4095
    np.testing.assert_array_equal(result.data, unclipped.clip(max=4095 if is_clipped else None))
    assert result.bits is None
