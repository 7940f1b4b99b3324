"""MCAN as a PyTorch module."""

from dataclasses import replace

from sr_plugins.models.mcan.graph import VARIANTS, Mcan
from sr_plugins.models.module import NetworkModule


class MCAN(NetworkModule):
    """The matrixed channel attention network, for ×2, ×3 and ×4 with one set of weights.

    It maps (N, 3, H, W) in 0..1, and its initial weights are drawn as in the paper's section 4.2.

    Parameters
    ----------
    variant : str or Mcan
        "mcan", "mcan-fast", "mcan-m", "mcan-s" or "mcan-t".
    mim, eff : bool, optional
        The paper's ablation: False drops the connections between blocks and cells (MIM), or the
        edge feature fusion (EFF).

    Examples
    --------
    >>> import torch
    >>> MCAN("mcan-t")(torch.rand(1, 3, 8, 8), scale=3).shape
    torch.Size([1, 3, 24, 24])
    """

    architecture: Mcan

    def __init__(self, variant: str | Mcan = "mcan", *, mim: bool = True, eff: bool = True) -> None:
        base = VARIANTS[variant] if isinstance(variant, str) else variant
        super().__init__(replace(base, mim=base.mim and mim, eff=base.eff and eff))
