"""MCAN's graph.

Ma, Chu, Zhang, Wan and Zhang, "A Matrix-in-matrix Neural Network for Image Super Resolution"
(2019). Where the paper's text and the authors' checkpoints differ, this follows the checkpoints.
"""

from dataclasses import dataclass

import numpy as np

from sr_plugins.engine.graph import (
    Activation,
    Convolution,
    Input,
    Node,
    PixelShuffle,
    PlaneMean,
    Resize,
    concatenate,
    convolve,
    make_constant,
)
from sr_plugins.models.architecture import Architecture

MEAN = (0.4488, 0.4371, 0.4040)  # of DIV2K, which is subtracted from the image
DEPTH = 3  # the paper's D, K and M: MCACs in all, MCABs in an MCAC and RCABs in an MCAB
_SHUFFLES = {2: (2,), 3: (3,), 4: (2, 2)}  # the pixel shuffles that make up each scale


@dataclass(frozen=True)
class Mcan(Architecture):
    """A row of the paper's table 2, and the switches of its table 3."""

    entry: int
    trunk: int
    upsampler: int
    reduction: int = 8
    groups: int = 1
    fast_sigmoid: bool = False
    mim: bool = True
    eff: bool = True

    name = "mcan"
    scales = tuple(_SHUFFLES)
    channels = (1, 3)
    reach = 16  # the receptive radius is about 60, but farther pixels weigh under 1 level of 255
    citation = (
        "Ma et al., A Matrix-in-matrix Neural Network for Image Super Resolution, 2019",
        "https://github.com/macn3388/MCAN",
    )

    def build_output(self, image: Input, scale: int) -> Node:
        """Equation 4. A gray image enters as three equal colors, and leaves as their mean."""
        is_gray = image.channels == 1
        colors = make_constant(np.ones((3, 1)) if is_gray else np.eye(3))[..., None, None]
        x = self._build_features(Convolution(image, colors, -make_constant(MEAN)))
        for stage, factor in enumerate(_SHUFFLES[scale], 1):
            phases = convolve(f"x{scale}_stage{stage}", x, self.upsampler // 4 * factor**2)
            x = PixelShuffle(Activation(phases), factor)
        x = convolve("exit", x, 3, bias=False)
        if is_gray:
            x = Convolution(x, make_constant(np.full((1, 3, 1, 1), 1 / 3)))
        return x + Resize(image, scale, "bilinear")

    def _build_features(self, centered: Node) -> Node:
        """Return F_EFF + F_0 of equation 4."""
        first = convolve("entry_shrink", convolve("entry", centered, self.entry), self.trunk)
        edges = self._build_matrix(first)
        last = edges[-1]
        if self.eff:  # equation 16
            last = convolve("fusion", concatenate(*edges), DEPTH * self.trunk, bias=False)
        return convolve("shrink", last, self.trunk, bias=False) + first

    def _build_matrix(self, x: Node) -> list[Node]:
        """Return the edge of the matrix in matrix (equation 6)."""
        heads: list[Node] = []
        edges = []
        for d in range(1, DEPTH + 1):
            if heads and self.mim:
                x = self._fuse(f"mcac{d}_fuse0", x, heads[0])
            heads = self._build_mcac(f"mcac{d}", x, heads)
            edges.append(x := heads[-1])
        return edges

    def _build_mcac(self, name: str, x: Node, previous_heads: list[Node]) -> list[Node]:
        """Equation 14."""
        heads = []
        previous: list[Node] = []
        for k in range(1, DEPTH + 1):
            if previous:
                x = self._fuse(f"{name}_mcab{k}_fuse0", x, previous[0], *previous_heads[k - 1 : k])
            outputs = self._build_mcab(f"{name}_mcab{k}", x, previous)
            heads.append(x := outputs[-1])
            previous = outputs if self.mim else []
        return heads

    def _build_mcab(self, name: str, x: Node, previous: list[Node]) -> list[Node]:
        """Equation 13. `previous` holds the outputs of the previous MCAB's fusions."""
        inputs, outputs = [x], []
        for m in range(1, DEPTH + 1):
            inputs.append(self._build_rcab(f"{name}_rcab{m}", x))
            outputs.append(x := self._fuse(f"{name}_fuse{m}", *inputs, *previous[m : m + 1]))
        return outputs

    def _build_rcab(self, name: str, x: Node) -> Node:
        """Equations 7 to 11 and 17, and a ReLU."""
        hidden = Activation(convolve(f"{name}_conv1", x, self.trunk, groups=self.groups))
        y = convolve(f"{name}_conv2", hidden, self.trunk, groups=self.groups)
        squeezed = convolve(f"{name}_squeeze", PlaneMean(y), self.trunk // self.reduction, 1)
        logits = convolve(f"{name}_excite", Activation(squeezed), self.trunk, 1)
        gate = Activation(logits, "softsign" if self.fast_sigmoid else "sigmoid", name=name)
        return Activation(x + gate * y)

    def _fuse(self, name: str, *sources: Node) -> Node:
        return Activation(convolve(name, concatenate(*sources), self.trunk, 1))


VARIANTS = {
    "mcan": Mcan(64, 32, 256),
    "mcan-fast": Mcan(64, 32, 256, fast_sigmoid=True),
    "mcan-m": Mcan(64, 24, 128),
    "mcan-s": Mcan(32, 16, 64),
    # Table 2 gives T an upsampler of 8; its checkpoint and table 1's count both say 24.
    "mcan-t": Mcan(16, 8, 24, reduction=4, groups=4),
}
