"""Rendered gratings, grids and text, since photographs show too few for a network to generalize."""

from collections.abc import Sequence

import torch

from sr_plugins.samples.corpus import Photograph
from sr_plugins.samples.simulation.pictures import cut_photograph, draw_facades, render_graphics

_GRAPHIC_COUNT = 32
_BATCH_SIZES = {"cpu": 2, "cuda": 32}  # a CPU is fastest when a batch fits in its cache


def render_facades(
    photographs: Sequence[Photograph], count: int, seed: int, device: torch.device
) -> list[Photograph]:
    """Return `count` color tiles, whose materials come from `photographs`."""
    torch.manual_seed(seed)
    if not count:
        return []
    tiles = torch.cat([*map(cut_photograph, photographs)]).to(device)
    batch_size, facades = _BATCH_SIZES.get(device.type, _BATCH_SIZES["cuda"]), list[Photograph]()
    with device:
        graphics = render_graphics(_GRAPHIC_COUNT, seed, fonts=[])
        while len(facades) < count:
            batch = draw_facades(tiles, graphics, batch_size)
            facades.extend(batch.mul(255).round().byte().numpy(force=True))
    return facades[:count]
