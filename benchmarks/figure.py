"""Draws the README's picture: python benchmarks/figure.py docs/images/before-after.png"""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter
from skimage import data

import sr_plugins
from sr_plugins.core import resample
from sr_plugins.core.values import round_to_dtype

_SIDE, _SCALE, _GAP, _CAPTION = 256, 4, 6, 26
_BLUR = 0.8 * _SCALE  # the sigma of `smoothed`; there is no reference to optimize it against


def draw_panels(image: np.ndarray, model: str, limits: tuple[int, int]) -> dict[str, np.ndarray]:
    """Each panel shows the center of a result, with `limits` as black and white."""
    bicubic = sr_plugins.upscale(image, _SCALE, "bicubic", dtype="f4")
    panels = {"input": sr_plugins.upscale(image, _SCALE, "nearest")}
    if model == "restore":
        panels["smoothed: bicubic and a blur"] = gaussian_filter(bicubic, _BLUR)
    else:
        panels[f"bicubic x{_SCALE}"] = bicubic
    panels[f"{model} x{_SCALE}"] = sr_plugins.upscale(image, _SCALE, model, dtype="f4")
    center = (np.s_[(len(bicubic) - _SIDE) // 2 : (len(bicubic) + _SIDE) // 2],) * 2
    return {k: np.interp(v[center], limits, (0, 255)).astype("u1") for k, v in panels.items()}


def main() -> None:
    crop = data.astronaut()[:320, 70:390].transpose(2, 0, 1)
    photograph = round_to_dtype(resample.downsample_bicubic(crop, _SCALE), np.uint8)
    rows = [
        draw_panels(data.hubble_deep_field()[420:548, 400:528, 1], "restore", (0, 110)),
        draw_panels(photograph.transpose(1, 2, 0), "mcan", (0, 255)),
    ]
    canvas = Image.new("RGB", (3 * (_SIDE + _GAP) - _GAP, 2 * (_SIDE + _CAPTION)), "white")
    for y, panels in enumerate(rows):
        for x, (name, pixels) in enumerate(panels.items()):
            left, top = x * (_SIDE + _GAP), y * (_SIDE + _CAPTION)
            ImageDraw.Draw(canvas).text((left, top + 4), name, "black", ImageFont.load_default(16))
            canvas.paste(Image.fromarray(pixels), (left, top + _CAPTION))
    canvas.save(sys.argv[1], optimize=True)


if __name__ == "__main__":
    main()
