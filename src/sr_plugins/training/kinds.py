"""The models that `train` can start from. It imports little, so that `--help` can list them."""

from sr_plugins.models.mcan import VARIANTS
from sr_plugins.training.forest.recipes import RECIPES

FORESTS = tuple(RECIPES)
NETWORKS = ("restore", "mcan-robust", *VARIANTS)
TRAINABLE = (*FORESTS, *NETWORKS)
