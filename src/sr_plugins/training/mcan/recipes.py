"""The recipes of the shipped MCANs."""

from dataclasses import dataclass

from sr_plugins.training.network import tuning
from sr_plugins.training.network.pairs import PairRecipe


@dataclass(frozen=True)
class McanRecipe(PairRecipe):
    near_identity: bool = True  # how a new network is initialized; False is the paper's way
    facades: float = 0.1  # the fraction of the photographs' crops that rendered facades replace
    robust: bool = False  # unknown blur, binning, noise and JPEG, in place of clean bicubic


RECIPES = {
    "quick": McanRecipe(),
    # Squared error makes the network predict the mean, and not the median.
    "robust": McanRecipe(learning_rate=1.5e-3, rms_from=0, robust=True),
    "tuning": McanRecipe(**vars(tuning.RECIPE)),
    # Section 4.2.
    "paper": McanRecipe(
        optimizer="adam",
        batch=64,
        crop=64,
        learning_rate=2e-4,
        schedule="halving",
        steps=1_200_000,
        rms_from=1,
        chroma=1,
        facades=0,
        near_identity=False,
    ),
}
