import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import sr_plugins
from sr_plugins.core.axes import Axes, Step

upscaler = sr_plugins.get("mcan-t")


@pytest.mark.parametrize(
    ("shape", "options", "expected"),
    [
        ((6, 7), {}, (12, 14)),
        ((6, 7, 1), {}, (12, 14, 1)),
        ((6, 7, 4), {}, (12, 14, 4)),
        ((3, 6, 7), {}, (3, 12, 14)),
        ((2, 6, 7, 3), {}, (2, 12, 14, 3)),
        ((6, 7, 3), {"channel_axis": None}, (6, 14, 6)),
        ((48, 48, 5), {"channel_axis": -1}, (96, 96, 5)),
        ((48, 48, 5), {"spatial_axes": (0, 1)}, (96, 96, 5)),
        ((6, 3, 7), {"channel_axis": 1, "rgb": True}, (12, 3, 14)),
        ((5, 6, 7, 3), {"spatial_axes": (-2, 0)}, (10, 6, 14, 3)),
    ],
)
def test_which_axes_are_scaled(shape, options, expected):
    assert upscaler(np.zeros(shape, np.uint8), **options).shape == expected


@given(st.permutations(range(4)))
def test_the_order_of_axes_does_not_matter(order):
    stack = np.random.default_rng(0).random((2, 9, 11, 3), np.float32)
    y, x, channel = (order.index(axis) for axis in (1, 2, 3))
    source = stack if y < x else stack.swapaxes(1, 2)
    expected = upscaler(source) if y < x else upscaler(source).swapaxes(1, 2)
    result = upscaler(stack.transpose(order), channel_axis=channel, rgb=True, spatial_axes=(y, x))
    np.testing.assert_array_equal(result, expected.transpose(order))


@pytest.mark.parametrize(("dtype", "colour"), [("u1", True), ("f4", True), ("u2", False)])
def test_only_8_bit_and_float_channels_are_taken_for_colour(photograph, dtype, colour):
    image = photograph[:32, :32].astype(dtype)
    assert not np.array_equal(upscaler(image, rgb=True), upscaler(image, rgb=False))
    np.testing.assert_array_equal(upscaler(image), upscaler(image, rgb=colour))


def test_a_large_stack_equals_its_planes():
    stack = np.random.default_rng(0).integers(0, 4096, (3, 50, 8, 9), np.uint16)
    np.testing.assert_array_equal(
        upscaler(stack), [[upscaler(plane) for plane in part] for part in stack]
    )


def test_transparent_background_causes_no_fringe():
    image = np.zeros((32, 32, 4), np.uint8)
    image[8:24, 8:24] = 200, 30, 90, 255
    result = upscaler(image)
    assert (result[result[..., 3] > 0][:, :3] == (200, 30, 90)).all()


def test_fully_transparent_image_keeps_its_color(photograph):
    image = np.dstack([photograph, np.zeros(photograph.shape[:2], np.uint8)])
    np.testing.assert_array_equal(upscaler(image)[..., :3], upscaler(photograph))


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.ones(5), {}, "at least 2 axes"),
        (np.ones((4, 0, 3)), {}, "empty"),
        (np.ones((512, 512, 7), "u1"), {}, "channel_axis=-1"),
        (np.ones((8, 8)), {"channel_axis": 0}, "channel_axis=None"),
        (np.ones((8, 8, 3)), {"channel_axis": 3}, "from -3 to 2"),
        (np.ones((8, 8, 3)), {"channel_axis": "last"}, "channel_axis"),
        (np.ones((8, 8, 3)), {"channel_axis": 1, "spatial_axes": (0, 1)}, "axes to scale"),
        (np.ones((8, 8, 8)), {"spatial_axes": (1, -2)}, "two different axes"),
        (np.ones((8, 8, 8)), {"spatial_axes": 1}, "two different axes"),
        (np.ones((8, 8, 2)), {"rgb": True}, "3 or 4 channels"),
        (np.ones((8, 8, 3)), {"rgb": "yes"}, "True, False or 'auto'"),
        (np.ones((8, 8), complex), {}, "astype"),
        (np.array([["a"]]), {}, "astype"),
        (np.ones((8, 8)), {"dtype": "eight bits"}, "not a dtype"),
        (np.full((8, 8), np.nan), {"dtype": "u1"}, "nan_to_num"),
        (np.ones((8, 8)), {"in_range": (5, 5)}, "low before high"),
        (np.ones((8, 8)), {"in_range": "image"}, "two finite numbers"),
        (np.ma.masked_less(np.eye(8), 1), {}, "filled"),
        ("cells.tif", {}, "not the path"),
        (np.array([[-1.7e308, 1.7e308]]), {}, "overflows"),
        (da.from_array(np.ma.masked_less(np.eye(8), 1)), {}, "filled"),
        (Image.new("P", (8, 8)), {}, "convert"),
    ],
)
def test_invalid_input_error_names_the_fix(image, options, message):
    with pytest.raises(sr_plugins.SRError, match=message):
        upscaler(image, **options)


@given(st.integers(1, 50), st.integers(1, 50), st.floats(1, 8), st.floats(1, 8))
def test_scaled_axes_cover_the_same_extent(depth, width, z_scale, x_scale):
    steps = {"Z": Step(2.0, "micrometer", 7.0), "X": Step(0.5, "micrometer", -3.0)}
    source = Axes("ZCYX", (depth, 2, 5, width), steps=steps)
    result = source.scale_by((z_scale, 1, x_scale))
    assert result.shape == (round(depth * z_scale), 2, 5, round(width * x_scale))
    for letter in "ZX":
        extents = [
            (step.origin - step.size / 2, step.size * axes.get_length(letter))
            for axes in (source, result)
            for step in [axes.steps[letter]]
        ]
        np.testing.assert_allclose(*extents)
