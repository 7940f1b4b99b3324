"""The task of learning from pairs of low-resolution and high-resolution crops."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from sr_plugins.core.adaptors import LUMA
from sr_plugins.engine.analysis import Graph
from sr_plugins.runtime.threads import limit_threads
from sr_plugins.training.network.recipe import Recipe

type Planes = NDArray[np.float32]


@dataclass(frozen=True)
class PairRecipe(Recipe):
    rms_from: float = 0.75  # the fraction of the run after which squared error replaces absolute
    chroma: float = 0.4  # the weight of an error of color, relative to one of brightness


class PairTask(ABC):
    """`worker_count` processes draw crops in advance, so that a GPU does not wait for them."""

    recipe: PairRecipe
    graphs: Sequence[Graph]
    worker_count = 0

    @abstractmethod
    def draw_pair(self, scale: int, rng: np.random.Generator) -> tuple[Planes, Planes]:
        """Return crops with 1 channel or all of the graph's. NaN in the larger one is ignored."""

    def draw_batch(self, graph: Graph, rng: np.random.Generator) -> list[Planes]:
        pairs = [self.draw_pair(graph.scale, rng) for _ in range(self.recipe.batch)]
        shape = graph.input.channels, 1, 1
        return [
            np.stack([np.broadcast_to(x, np.maximum(shape, x.shape)) for x in crops], dtype="f4")
            for crops in zip(*pairs, strict=True)
        ]

    def generate_batches(
        self, first_step: int, seed: int, device: torch.device
    ) -> Iterator[Sequence[Tensor]]:
        loader = DataLoader(
            _Batches(self, seed),
            batch_size=None,
            sampler=count(first_step),
            num_workers=self.worker_count,
            multiprocessing_context="fork" if self.worker_count else None,  # shares the images
            generator=torch.Generator(),  # or it would draw from the caller's
        )
        return iter(loader)

    def compute_loss(self, output: Tensor, targets: Sequence[Tensor], progress: Tensor) -> Tensor:
        error = (output - targets[0]).masked_fill(targets[0].isnan(), 0)
        if error.shape[1] == len(LUMA):
            luma = sum(float(weight) * error[:, n, None] for n, weight in enumerate(LUMA))
            error = luma + self.recipe.chroma * (error - luma)
        rms = (error.square().mean((1, 2, 3)) + 1e-6).sqrt().mean()
        return torch.where(progress < self.recipe.rms_from, error.abs().mean(), rms)


@dataclass
class _Batches(Dataset[Any]):
    """Each step's crops, which do not depend on the process that draws them."""

    task: PairTask
    seed: int

    def __getitem__(self, step: int) -> list[Planes]:
        graph = self.task.graphs[step % len(self.task.graphs)]
        with limit_threads(1):
            return self.task.draw_batch(graph, np.random.default_rng([self.seed, step]))


def apply_dihedral_transform(planes: NDArray[Any], index: int) -> NDArray[Any]:
    """Apply one of the eight flips and rotations."""
    return np.rot90(planes[..., :: 1 - 2 * (index // 4)], index, (1, 2))
