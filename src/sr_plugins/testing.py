"""A conformance check of the guarantees that every upscaler gives, for the authors of models."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from sr_plugins import registry
from sr_plugins.core import tiling
from sr_plugins.core.model import Model
from sr_plugins.core.upscaler import Upscaler
from sr_plugins.errors import InputError
from sr_plugins.runtime import threads

__all__ = ["check_upscaler"]

_LEVEL = 1 / 255


def check_upscaler(upscaler: Upscaler | Model | str | os.PathLike[str]) -> None:
    """Raise AssertionError, naming the rule, if the upscaler breaks one of the documented rules.

    The wrapper enforces most of them for any model. A model can still have a half-pixel shift,
    too small a `reach` or `alignment`, a false `normalization="none"`, an invalid uncertainty, or
    results that vary between calls or threads.

    Examples
    --------
    >>> check_upscaler("bicubic")
    """
    if isinstance(upscaler, Model):
        upscaler = Upscaler(upscaler)
    elif not isinstance(upscaler, Upscaler):
        upscaler = registry.get(upscaler)
    checks = {
        "geometry": _check_geometry,
        "size": _check_size,
        "axes": _check_axes,
        "values": _check_values,
        "uncertainty": _check_uncertainty,
        "errors": _check_errors,
    }
    for rule, check in checks.items():
        try:
            check(upscaler, upscaler.validate_scale(None))
        except AssertionError as error:
            raise AssertionError(f"{upscaler.name!r} breaks the rule on {rule}: {error}") from None


def _make_scene(*shape: int) -> NDArray[np.float64]:
    """Generate smooth shapes and sharp edges on the last two axes, inside 0.1..0.9."""
    field = ndimage.gaussian_filter(np.random.default_rng(0).random(shape), 2, axes=(-2, -1))
    field = (field - field.min()) / (np.ptp(field) or 1)
    return np.asarray(0.1 + 0.5 * field + 0.3 * ndimage.uniform_filter1d(1.0 * (field > 0.5), 2))


def _assert_true(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _assert_close(actual: Any, expected: Any, tolerance: float, message: str) -> None:
    error = np.abs(np.subtract(actual, expected, dtype=np.float64)).max()
    _assert_true(error <= tolerance, f"{message} (error {error:.3g}, tolerance {tolerance:.3g})")


def _check_axes(up: Upscaler, scale: int) -> None:
    stack = (_make_scene(2, 24, 20) * [[[4000]], [[90]]]).astype(np.uint16)
    result = up(stack)
    _assert_close(result, [up(plane) for plane in stack], 1, "a stack's planes are not independent")
    transposed = up(stack.swapaxes(0, 1), spatial_axes=(0, 2))
    _assert_close(transposed[:, 0], result[0], 1, "spatial_axes changes the result")

    channels = np.moveaxis(255 * _make_scene(3, 24, 20), 0, -1)
    for dtype in "uint8", "uint16", "float32":
        image = channels.astype(dtype)
        _assert_close(up(image)[..., 1], up(image[..., 1]), 1, f"{dtype} channels are mixed")
        gray = up(image[..., [0, 0, 0]])
        _assert_close(gray, gray[..., :1], 0, f"gray {dtype} RGB does not stay gray")

    rgba = np.moveaxis(255 * _make_scene(4, 24, 20), 0, -1).astype(np.uint8)
    rgba[:, 10:, 3] = 0
    message = "the zeros of a fourth signal erase the other channels"
    _assert_close(up(rgba)[..., :3], up(rgba[..., :3]), 1, message)
    rgba[:, :8, 3] = 255
    result = up(rgba)
    _assert_close(result[..., 3], up(rgba[..., 3]), 1, "alpha depends on the color")
    rgba[:, 10:, :3] = 0
    visible = result[..., 3] > 0
    _assert_close(up(rgba)[visible], result[visible], 1, "a transparent pixel's color is visible")


def _check_values(up: Upscaler, scale: int) -> None:
    # A model that is not normalized may spread a hot pixel over its whole receptive field.
    distance = 28 + (up.create_pipeline(float).halo if up.model.normalization == "none" else 0)
    scene = _make_scene(32, distance + 12)
    for dtype, gain, offset in ("u1", 255, 0), ("i2", 9e3, -5e3), ("f4", 1, 0), ("f8", 1e-3, 1e6):
        image = (scene * gain + offset).astype(dtype)
        result = up(image)
        _assert_true(result.dtype == image.dtype, f"{image.dtype} becomes {result.dtype}")
        _assert_close(result.mean(), image.mean(), 0.003 * float(np.ptp(image)), "the mean drifts")
        _assert_close(up(np.full((5, 6), image[0, 0])), image[0, 0], 0, "a constant plane changes")
    expected = up(scene)
    _assert_close((up(scene * 1e4 - 7) + 7) / 1e4, expected, _LEVEL, "gain and offset matter")
    binary = up(1.0 * (scene > 0.5))
    _assert_true(binary.min() >= 0 and binary.max() <= 1, "a plane inside 0..1 leaves that range")

    distant = np.s_[:, distance * scale :]
    for value in 1e4, np.nan, np.inf:
        image = scene.copy()
        image[4, 3] = value
        result = up(image)
        missing = ~np.isfinite(image).repeat(scale, 0).repeat(scale, 1)
        _assert_true((~np.isfinite(result) == missing).all(), f"{value} is lost or spreads")
        message = f"one pixel of {value} changes distant ones"
        _assert_close(result[distant], expected[distant], 2 * _LEVEL, message)


def _check_geometry(up: Upscaler, scale: int) -> None:
    for height, width in (1, 1), (1, 7), (5, 1), (9, 13):
        shape = up(_make_scene(height, width)).shape
        _assert_true(shape == (height * scale, width * scale), f"{height}×{width} becomes {shape}")
    y, x = np.indices((33, 33)) - 16
    blob = 0.1 + 0.8 * np.exp(-(y**2 + x**2) / 18)
    for native in up.scales:
        center = np.array(ndimage.center_of_mass((up(blob, native) - 0.3).clip(0)))
        _assert_close(center, (33 * native - 1) / 2, 0.2, f"pixel centers are shifted at ×{native}")
    image = (_make_scene(20, 24) * 60000).astype(np.uint16)
    strided = np.asfortranarray(image.astype(">u2").repeat(2, 1))[:, ::2]
    strided.flags.writeable = False
    message = "a read-only, strided, big-endian image gives another result"
    _assert_close(up(strided), up(image), 60000 * _LEVEL, message)


def _check_size(up: Upscaler, scale: int) -> None:
    side = 2 * min(up.create_pipeline(float).halo, 128) + 56
    image = _make_scene(side, side).astype(np.float32)
    expected = up(image)
    with threads.limit_threads(1):
        _assert_close(up(image), expected, _LEVEL, "the result varies between calls or threads")
    with ThreadPoolExecutor(3) as pool:
        _assert_close(list(pool.map(up, [image] * 3)), expected, _LEVEL, "parallel calls interfere")
    region = slice(side // 2 - 9, side // 2 + 9), slice(side // 2 - 6, side // 2 + 7)
    for native in up.scales:
        pipeline = up.create_pipeline(image.dtype, native)
        expected = up(image, native)[None, *tiling.scale_region(region, native)]
        tile = np.empty_like(expected)
        list(pipeline.render(image[None], pipeline.compute_statistics(image[None]), tile, region))
        message = f"tiles have seams at ×{native}: increase the model's reach or alignment"
        _assert_close(tile, expected, _LEVEL, message)


def _check_uncertainty(up: Upscaler, scale: int) -> None:
    if up.has_uncertainty:
        image = _make_scene(24, 21) + np.random.default_rng(0).normal(0, 0.05, (24, 21))
        error = up.estimate_uncertainty(image)
        _assert_true(error.min() >= 0, "an expected error is negative")
        scaled = up.estimate_uncertainty(image * 1e4 - 7) / 1e4
        _assert_close(scaled, error, 0.05 * error.max(), "it is not in the image's units")


def _check_errors(up: Upscaler, scale: int) -> None:
    cases: dict[str, tuple[Any, Any]] = {
        "complex": (np.ones((8, 8), complex), scale),
        "empty": (np.ones((0, 8)), scale),
        "scale": (np.ones((8, 8)), 0),
        "channel_axis": (np.ones((64, 64, 7)), scale),
    }
    for cause, arguments in cases.items():
        message = ""
        try:
            up(*arguments)
        except InputError as error:
            message = str(error)
        _assert_true(cause in message, f"no error names the cause, {cause!r}")
