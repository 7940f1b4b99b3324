"""The task of the shipped `restore`: simulated samples at each scale in turn, and their loss."""

from collections.abc import Iterator, Sequence
from itertools import count

import torch
from torch import Tensor
from torch.nn import functional

from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.graph import Input, concatenate
from sr_plugins.models.restore import CONTEXT_OFFSETS, Restore
from sr_plugins.samples.simulation.atlas import Atlas, AtlasBuilder
from sr_plugins.samples.simulation.camera import Camera, Samples
from sr_plugins.samples.simulation.sampling import compute_mean, enlarge_bicubic
from sr_plugins.training.network.recipe import Recipe

CPU_RECIPE = Recipe(batch=16, crop=64, learning_rate=5e-4, weight_decay=0.02)
GPU_RECIPE = Recipe(batch=136, crop=80, learning_rate=1.2e-3, weight_decay=0.02)

_SCHEDULE = (1, 2, 4, 1, 2, 3, 1, 2, 4, 1, 2, 1)  # the scale of each step
_CONTEXT_FRACTIONS = {1: 0.23, 2: 0.11, 3: 0.09, 4: 0.05}  # of the samples, by scale
_PLANE_COUNT = 1 + len(CONTEXT_OFFSETS)
_STEPS_PER_ATLAS = 1500

_UNCERTAINTY_WEIGHT = 0.05
_LOCAL_MEAN_WEIGHT = 1.0  # of the error's mean over 8×8 input pixels
_DRIFT_WEIGHT = 300  # of the change in a crop's mean, against bias in dim regions
_FLUX_WEIGHT = 20  # of the relative error in the summed flux of a crop's spots
_BLOCK_WEIGHT = 0.12  # of each 16×16 block's own log error, against halos around bright objects
# Of a crop's rms difference, for the crop and for a block. They bound any one sample's gradient.
_MIN_RELATIVE_ERROR, _MIN_BLOCK_ERROR = 0.015, 0.001


class RestoreTask:
    """A graph's output holds the residual over bicubic for each phase, and then the error."""

    def __init__(self, architecture: Restore, builder: AtlasBuilder, recipe: Recipe) -> None:
        self.builder, self.recipe = builder, recipe
        image = Input(_PLANE_COUNT)
        heads = {scale: architecture.build_heads(image, scale) for scale in architecture.scales}
        graphs = {scale: Graph(concatenate(*nodes)) for scale, nodes in heads.items()}
        self.graphs = [graphs[scale] for scale in _SCHEDULE]

    def generate_batches(
        self, first_step: int, seed: int, device: torch.device
    ) -> Iterator[Sequence[Tensor]]:
        torch.manual_seed(hash((seed, first_step)))
        queues: dict[int, list[Sequence[Tensor]]] = {scale: [] for scale in _SCHEDULE}
        # A GPU simulates many batches in one call, since kernel launches dominate a small one.
        batch_count = 2 if device.type == "cpu" else 12
        for step in count(first_step):
            scale = _SCHEDULE[step % len(_SCHEDULE)]
            with device:
                if (step - first_step) % _STEPS_PER_ATLAS == 0:
                    atlas = self.builder.build_atlas()
                queues[scale] = queues[scale] or self._draw_batches(atlas, scale, batch_count)
            yield queues[scale].pop()

    def compute_loss(self, output: Tensor, targets: Sequence[Tensor], progress: Tensor) -> Tensor:
        """Take the logarithm of each sample's squared error, so that the mean is that of PSNR."""
        target, error_floor, drift_weight, flux_weights, unmodeled_error = targets
        residual, expected_error = output[:, :-1], output[:, -1:]
        error = residual - target
        squared_error = _average(error.square()) + error_floor + _MIN_RELATIVE_ERROR**2
        block_errors = functional.avg_pool2d(error.square().mean(1, keepdim=True), 16)
        block_loss = _average((block_errors + error_floor + _MIN_BLOCK_ERROR**2).log())
        pixel_error = error.mean(1, keepdim=True)
        local_error = _average(functional.avg_pool2d(pixel_error, 8).square())
        flux_error = (flux_weights * pixel_error).sum((1, 2, 3), keepdim=True)
        bias = drift_weight * _average(residual).square() + _FLUX_WEIGHT * flux_error.square()
        absolute_error = (error.detach() + unmodeled_error).abs().mean(1, keepdim=True)
        miscalibration = (
            _average((expected_error - absolute_error).square()) / squared_error.detach()
        )
        loss = (squared_error + _LOCAL_MEAN_WEIGHT * local_error).log() + bias.log1p()
        return (loss + _BLOCK_WEIGHT * block_loss + _UNCERTAINTY_WEIGHT * miscalibration).mean()

    def _draw_batches(self, atlas: Atlas, scale: int, batch_count: int) -> list[Sequence[Tensor]]:
        """Each sample is used twice, once transposed, which halves the cost of the simulation."""
        batch, crop, total = self.recipe.batch, self.recipe.crop, self.recipe.batch * batch_count
        context_count = max(round(total * _CONTEXT_FRACTIONS[scale]), 1)
        groups = [
            Camera(atlas, crop, scale, sample_count, has_context).draw_samples()
            for sample_count, has_context in ((total - context_count, False), (context_count, True))
        ]
        batches: list[Sequence[Tensor]] = []
        for _ in range(2):
            prepared = zip(*(_prepare_samples(samples, scale) for samples in groups), strict=True)
            order = torch.randperm(total)
            batches += zip(*(torch.cat(x)[order].split(batch) for x in prepared), strict=True)
            groups = [Samples(*(tensor.mT for tensor in samples)) for samples in groups]
        return batches


def _prepare_samples(samples: Samples, scale: int) -> list[Tensor]:
    """Return the input and the targets, divided by each sample's rms difference for float16."""
    observed, target, error_floor, flux_weights, unmodeled_error = samples
    plane, has_context = observed[:, :1], observed.shape[1] > 1
    squares = (_average(plane.diff(dim=axis).square()) for axis in (2, 3))
    variance = 2 * sum(squares) + (observed - plane).square().mean((2, 3), True).sum(1, True)
    unit = (variance / (3 + observed.shape[1])).sqrt() + error_floor.sqrt()
    residual = functional.pixel_unshuffle(target - enlarge_bicubic(plane, scale), scale)
    tensors = [
        ((observed - compute_mean(plane)) / unit).expand(-1, _PLANE_COUNT, -1, -1),
        residual / unit,
        error_floor / unit**2,
        torch.full_like(unit, 0 if has_context else _DRIFT_WEIGHT),  # context may correct the mean
        flux_weights * unit,
        unmodeled_error / unit,
    ]
    return [tensor.nan_to_num(0, 0, 0) for tensor in tensors]


def _average(tensor: Tensor) -> Tensor:
    return tensor.mean((1, 2, 3), keepdim=True)
