"""`restore`: a U-Net without biases that denoises and enlarges one channel.

It reads only differences between pixels, so f(a x + b) = a f(x) + b for any a > 0, and it needs
neither the plane's range nor its noise level.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sr_plugins.engine.graph import (
    Activation,
    Convolution,
    Input,
    Node,
    PixelShuffle,
    Resize,
    convolve,
    make_constant,
)
from sr_plugins.models.architecture import Architecture

CONTEXT_OFFSETS = (-2, -1, 1, 2)  # of the adjacent planes, which may follow the plane as channels
DEPTH_SCALE = 4
_NEIGHBORS = ((0, 1), (2, 1), (1, 0), (1, 2))  # in a 3×3 kernel
_RMS_PER_MEAN_ABSOLUTE = (np.pi / 2) ** 0.5  # of a normal distribution


@dataclass(frozen=True)
class Restore(Architecture):
    """The widths and the numbers of residual blocks at 1, 1/2 and 1/4 of the resolution.

    `texture_scales` have a trunk of their own, which takes correlated grain for texture. One trunk
    makes that decision for all its scales alike, whatever their heads are trained for.
    `depth_widths` are those of a smaller U-Net that scales Z, if there is one.
    """

    widths: tuple[int, ...] = (48, 72, 96)
    encoder_depths: tuple[int, ...] = (1, 1, 4)
    decoder_depths: tuple[int, ...] = (2, 1)
    texture_scales: tuple[int, ...] = ()
    depth_widths: tuple[int, ...] = ()

    name = "restore"
    scales = (1, 2, 3, 4)
    normalization = "none"
    tile_size = 1136  # 1024 and two halos, so that cameras' planes and lazy blocks split evenly
    context_offsets = CONTEXT_OFFSETS

    def __post_init__(self) -> None:
        for field, value in vars(self).items():  # JSON has lists, which cannot be hashed
            object.__setattr__(self, field, tuple(value))

    def build_output(self, image: Input, scale: int) -> Node:
        residual, _ = self.build_heads(image, scale)
        return PixelShuffle(residual, scale) + Resize(image, scale, "bicubic", channel_count=1)

    def build_uncertainty(self, image: Input, scale: int) -> Node:
        _, mean_error = self.build_heads(image, scale)
        rms_error = Convolution(mean_error, make_constant([[[[_RMS_PER_MEAN_ABSOLUTE]]]]))
        return Activation(rms_error, "prelu", make_constant([-1]))  # the absolute value

    def build_heads(self, image: Input, scale: int) -> tuple[Node, Node]:
        """Return each phase's residual over bicubic, and the expected absolute error."""
        prefix = "texture_" * (scale in self.texture_scales)
        sizes = self.widths, self.encoder_depths, self.decoder_depths
        features = _build_trunk(image, prefix, *sizes)
        residual = convolve(f"head_x{scale}", features, scale**2, bias=False)
        return residual, convolve(f"uncertainty_x{scale}", features, 1, bias=False)

    def build_depth(self, image: Input) -> Node | None:
        if not self.depth_widths:
            return None
        depths = (1,) * (len(self.depth_widths) - 1)
        features = _build_trunk(image, "depth_", self.depth_widths, (*depths, 2), depths)
        return convolve(f"depth_head_x{DEPTH_SCALE}", features, DEPTH_SCALE, bias=False)


def _build_trunk(
    image: Input,
    prefix: str,
    widths: Sequence[int],
    encoder_depths: Sequence[int],
    decoder_depths: Sequence[int],
) -> Node:
    x: Node = convolve(f"{prefix}stem", _build_differences(image), widths[0], bias=False)
    skips = []
    for level, depth in enumerate(encoder_depths):
        if level:
            skips.append(x)
            x = convolve(f"{prefix}down{level - 1}", x, widths[level], 2, bias=False)
        x = _build_blocks(f"{prefix}encoder{level}", depth, x)
    for level, depth in reversed(list(enumerate(decoder_depths))):
        phases = convolve(f"{prefix}up{level}", x, 4 * widths[level], 1, bias=False)
        x = _build_blocks(f"{prefix}decoder{level}", depth, skips[level] + PixelShuffle(phases, 2))
    return x


def _build_differences(image: Input) -> Node:
    """Subtract each pixel from its four neighbors, and from the adjacent planes if it has any."""
    kernels = np.zeros((len(_NEIGHBORS) + len(CONTEXT_OFFSETS), image.channels, 3, 3), np.float32)
    for index, position in enumerate(_NEIGHBORS):
        kernels[index, 0, *position] = 1
    for channel in range(1, image.channels):
        kernels[len(_NEIGHBORS) + channel - 1, channel, 1, 1] = 1
    kernels[:, 0, 1, 1] = -kernels.sum((1, 2, 3))
    return Convolution(image, kernels, padding="replicate", name="differences")


def _build_blocks(name: str, depth: int, x: Node) -> Node:
    for index in range(depth):
        hidden = Activation(convolve(f"{name}_block{index}_conv1", x, x.channels, bias=False))
        x = x + convolve(f"{name}_block{index}_conv2", hidden, x.channels, bias=False)
    return x
