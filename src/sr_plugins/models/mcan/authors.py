"""Converts the checkpoints of MCAN's authors to model files."""

import re
from pathlib import Path

import numpy as np

from sr_plugins.core.model_file import ModelFile
from sr_plugins.engine.weights import Arrays
from sr_plugins.errors import ModelError
from sr_plugins.models.mcan.graph import VARIANTS

# Applied in order. The checkpoints hold both `c0` and `c0_fix` for an MCAB, and use only one.
_RENAMES = (
    (r"^cell[23]\.cell\d\.c0\.", "unused."),
    (r"^cell1\.cell\d\.c0_fix\.", "unused."),
    (r"^cell(\d)\.", r"mcac\1_"),
    (r"_cell(\d)\.", r"_mcab\1_"),
    (r"_c(\d)(_fix)?\.body\.0", r"_fuse\1"),
    (r"_b(\d)\.body\.0", r"_rcab\1_conv1"),
    (r"_b(\d)\.body\.2", r"_rcab\1_conv2"),
    (r"_b(\d)\.body\.3\.body\.1", r"_rcab\1_squeeze"),
    (r"_b(\d)\.body\.3\.body\.3", r"_rcab\1_excite"),
    (r"^upsample\.up(\d)\.body\.0", r"x\1_stage1"),
    (r"^upsample\.up4\.body\.3", "x4_stage2"),
)


def convert_checkpoint(state: Arrays, path: Path) -> ModelFile | None:
    """Identify the variant by its shapes, or return None if `state` is no MCAN's.

    Only the file's name tells MCAN-FAST from MCAN.
    """
    arrays = {}
    for name, array in state.items():
        for pattern, replacement in _RENAMES:
            name = re.sub(pattern, replacement, name)
        arrays[name] = array
    shapes = {name: array.shape for name, array in arrays.items()}.items()
    matches = [name for name, v in VARIANTS.items() if v.get_parameter_shapes().items() <= shapes]
    if not matches:
        return None
    if len(matches) > 1 and not (matches := [n for n in matches if n == path.stem.lower()]):
        raise ModelError(
            f"The checkpoint {path.stem!r} is MCAN or MCAN-FAST, whose weights have the same "
            "shapes. Name it MCAN.pth or MCAN-FAST.pth."
        )
    variant = VARIANTS[matches[0]]
    used = {name: arrays[name] for name in variant.get_parameter_shapes()}
    return variant.create_file(used, dtype=np.float32)
