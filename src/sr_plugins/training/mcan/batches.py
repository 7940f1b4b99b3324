"""The task of the shipped MCANs: random crops, and their downsampled or degraded copies."""

from collections.abc import Sequence
from math import fsum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core.adaptors import LUMA
from sr_plugins.core.resample import downsample_bicubic
from sr_plugins.errors import InputError
from sr_plugins.models.mcan import Mcan
from sr_plugins.samples import degradation
from sr_plugins.samples.corpus import Photograph
from sr_plugins.training.mcan.recipes import McanRecipe
from sr_plugins.training.network.pairs import PairTask, Planes, apply_dihedral_transform

_MARGIN = 3  # in low-resolution pixels: what downsampling and blur read beyond a crop
_GRAY_PROBABILITY, _PERMUTED_PROBABILITY, _STRETCHED_PROBABILITY = 0.2, 0.15, 0.3
_MICROGRAPH_PROBABILITY, _SPOTS_PROBABILITY, _TEXTURE_PROBABILITY = 0.3, 0.12, 0.04


class McanTask(PairTask):
    """Draws from gray or color photographs, and from micrographs of shape (y, x) and any dtype.

    Images that are too small for a crop are left out. `facades` are the rendered color tiles.
    """

    recipe: McanRecipe

    def __init__(
        self,
        architecture: Mcan,
        photographs: Sequence[Photograph],
        micrographs: Sequence[NDArray[Any]],
        recipe: McanRecipe,
        facades: Sequence[Photograph] = (),
    ) -> None:
        side, has_micrographs = recipe.crop * max(Mcan.scales), bool(micrographs)
        photographs, micrographs, facades = (
            [image for image in images if min(image.shape[-2:]) >= side]
            for images in (photographs, micrographs, facades)
        )
        if not photographs or (has_micrographs and not micrographs):
            kind = "micrographs" if photographs else "photographs"
            raise InputError(
                f"Crops of {recipe.crop} need {kind} of at least {side}×{side} pixels. "
                "Give larger images, or a smaller crop."
            )
        self.recipe, self.graphs = recipe, [*map(architecture.get_graph, Mcan.scales)]
        photographs = [np.broadcast_to(image, (3, *image.shape[1:])) for image in photographs]
        self.photographs = [_add_margin(image) for image in photographs]
        self.facades = [_add_margin(image) for image in facades]
        self.micrographs = [_add_margin(_normalize_range(image[None])) for image in micrographs]
        self._photograph_weights = _normalize_weights([image.size for image in photographs])
        # By detail, since background has little information.
        self._micrograph_weights = _normalize_weights(
            [np.diff(image).std() + 1e-6 for image in self.micrographs]
        )

    def draw_pair(self, scale: int, rng: np.random.Generator) -> tuple[Planes, Planes]:
        robust, side, kind = self.recipe.robust, self.recipe.crop + 2 * _MARGIN, rng.random()
        is_photograph = False
        if robust and kind < _SPOTS_PROBABILITY:
            high = degradation.draw_spots(side * scale, scale, rng)
            if kind < _TEXTURE_PROBABILITY:
                high += degradation.draw_texture(side * scale, scale, rng)
        elif self.micrographs and kind > 1 - _MICROGRAPH_PROBABILITY:
            image = self.micrographs[rng.choice(len(self.micrographs), p=self._micrograph_weights)]
            high = self._draw_crop(image, scale, rng) * np.float32(rng.uniform(0.6, 1.3))
        else:
            high, is_photograph = self._draw_photograph(scale, rng), True
        low, high = (
            degradation.degrade(high, scale, rng)
            if robust
            else (downsample_bicubic(high, scale), high)
        )
        if is_photograph:
            low = np.rint(low.clip(0, 1) * 255) / 255
            low = degradation.compress_randomly(low, rng) if robust else low
        low, high = _remove_margin(low, _MARGIN), _remove_margin(high, _MARGIN * scale)
        if rng.random() < _STRETCHED_PROBABILITY:
            gain, offset = _draw_stretch(low, rng)
            low, high = low * gain + offset, high * gain + offset
        return low, high

    def _draw_photograph(self, scale: int, rng: np.random.Generator) -> Planes:
        if self.facades and rng.random() < self.recipe.facades:
            image = self.facades[rng.integers(len(self.facades))]
        else:
            image = self.photographs[rng.choice(len(self.photographs), p=self._photograph_weights)]
        crop: Planes = self._draw_crop(image, scale, rng) / np.float32(255)
        if rng.random() < _GRAY_PROBABILITY:
            return np.tensordot(LUMA, crop, 1)[None]
        return crop.take(rng.permutation(3), 0) if rng.random() < _PERMUTED_PROBABILITY else crop

    def _draw_crop(self, image: NDArray[Any], scale: int, rng: np.random.Generator) -> NDArray[Any]:
        side = (self.recipe.crop + 2 * _MARGIN) * scale
        top, left = (rng.integers(length - side + 1) for length in image.shape[1:])
        crop = image[:, top : top + side, left : left + side]
        return apply_dihedral_transform(crop, int(rng.integers(8)))


def _normalize_weights(weights: Sequence[float]) -> NDArray[np.float64]:
    return np.array(weights, np.float64) / fsum(weights)


def _draw_stretch(low: Planes, rng: np.random.Generator) -> tuple[float, float]:
    """Draw a gain and offset that leave the crop inside 0..1, as normalization does."""
    minimum, span = float(low.min()), float(np.ptp(low)) + 1e-6
    gain = min(float(np.exp(rng.uniform(np.log(0.3), np.log(3)))), 1 / span)
    return gain, (1 - gain * span) * rng.random() ** 2 - gain * minimum


def _normalize_range(image: NDArray[Any]) -> Planes:
    values = image.astype(np.float32)
    return np.asarray((values - values.min()) / (np.ptp(values) or 1), np.float32)


def _add_margin(planes: NDArray[Any]) -> NDArray[Any]:
    margin = _MARGIN * max(Mcan.scales)
    return np.pad(planes, [(0, 0), (margin, margin), (margin, margin)], "symmetric")


def _remove_margin(planes: Planes, margin: int) -> Planes:
    return planes[:, margin:-margin, margin:-margin]
