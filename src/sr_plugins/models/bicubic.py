"""The baseline: MATLAB's bicubic interpolation."""

from sr_plugins.core.adaptors import MAX_SCALE, Interpolation


class Bicubic(Interpolation):
    scales = tuple(range(2, MAX_SCALE + 1))
