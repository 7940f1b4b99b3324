"""A whole plugin: Lanczos interpolation."""

import numpy as np

import sr_plugins


class Lanczos(sr_plugins.Model):
    scales = (2, 3, 4)
    channels = (1, 3)
    reach = 3  # the kernel's radius, which lets large planes be tiled
    thread_safe = True

    def upscale(self, plane: np.ndarray, scale: int) -> np.ndarray:
        from PIL import Image  # here, so that listing the upscalers stays fast

        size = plane.shape[2] * scale, plane.shape[1] * scale
        return np.stack([Image.fromarray(c).resize(size, Image.Resampling.LANCZOS) for c in plane])


@sr_plugins.hookimpl
def sr_upscalers() -> list[sr_plugins.UpscalerInfo]:
    return [sr_plugins.UpscalerInfo("lanczos", "Sharp interpolation.", Lanczos.scales, Lanczos)]
