"""What a model adds to the cubic interpolation of a (z, y, x) volume along Z."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from sr_plugins.core import resample, tiling
from sr_plugins.core.local_pipeline import convert_to_float32
from sr_plugins.core.pipeline import Pipeline
from sr_plugins.core.tiling import Region
from sr_plugins.runtime import threads
from sr_plugins.runtime.progress import Progress, split_progress

_TASKS_PER_THREAD = 4  # between two progress reports


@dataclass(frozen=True)
class DetailPredictor(ABC):
    """`pipeline` has the model's smallest scale that is at least the factor, or its largest."""

    pipeline: Pipeline

    shrink_factor: ClassVar[int]  # of Y and X in the volume, relative to the image's own pixels
    depth_halo: ClassVar[int]
    plane_halo: ClassVar[int]  # in pixels of the volume

    @abstractmethod
    def predict_detail(
        self, volume: NDArray[Any], planes: slice, region: Region, progress: Progress
    ) -> NDArray[Any]:
        """Return `region` of a whole multiple of the planes. Only those of `planes` are valid."""


class NetworkPredictor(DetailPredictor):
    """Split each plane with the model's `predict_depth_detail`."""

    shrink_factor, depth_halo, plane_halo = 1, 2, 32

    def predict_detail(
        self, volume: NDArray[Any], planes: slice, region: Region, progress: Progress
    ) -> NDArray[Any]:
        model, (depth, height, width) = self.pipeline.model, volume.shape
        values, _, unit = convert_to_float32(volume, volume.dtype)
        offsets = np.array([0, *model.context_offsets])
        # Binning the phases saves memory at small factors.
        scale = self.pipeline.scale
        scale = model.depth_scale if model.depth_scale % scale else scale
        detail = np.zeros((depth, scale, *tiling.get_region_shape(region)), volume.dtype)
        batch_size = tiling.get_batch_size((height, width))
        batches = list(batched(range(depth)[planes], batch_size, strict=False))

        def predict_batch(number: int) -> None:
            tiles = [values[resample.mirror_indices(n + offsets, depth)] for n in batches[number]]
            results = model.predict_depth_detail(tiles)
            for index, result in zip(batches[number], results, strict=True):
                phases = result.reshape(scale, -1, height, width)[..., *region]
                phases.sum(1, out=detail[index])
                detail[index] *= detail.dtype.type(unit / phases.shape[1])

        run_tasks(predict_batch, len(batches), progress)
        return detail.reshape(-1, *detail.shape[2:])


class SectionPredictor(DetailPredictor):
    """Enlarge the XZ and YZ sections with a 2D model, and average the two."""

    # With coarser Y and X, edges are less oblique and noise is lower; 1 and 4 both scored lower.
    shrink_factor, depth_halo, plane_halo = 2, 16, 16

    def predict_detail(
        self, volume: NDArray[Any], planes: slice, region: Region, progress: Progress
    ) -> NDArray[Any]:
        scale, depth = self.pipeline.scale, len(volume)
        cubic_taps = resample.compute_taps(depth, depth * scale, volume.dtype)
        detail = -resample.apply_depth_taps(volume[:, *region], cubic_taps)

        def add_sections(axis: int, batches: list[tuple[int, ...]], number: int) -> None:
            indices = batches[number]
            inputs = [volume.take(region[axis].start + index, axis + 1)[None] for index in indices]
            shape = len(indices), 1, depth * scale, volume.shape[2 - axis] * scale
            enlarged = np.empty(shape, volume.dtype)
            self.pipeline.upscale_planes(list(zip(inputs, enlarged, strict=True)))
            for index, (section,) in zip(indices, enlarged, strict=True):
                phases = (section[:, phase::scale][:, region[1 - axis]] for phase in range(scale))
                np.moveaxis(detail, axis + 1, 0)[index] += sum(phases) / (2 * scale)

        for axis, count in enumerate(tiling.get_region_shape(region)):
            batch_size = tiling.get_batch_size((depth, volume.shape[2 - axis]))
            batches = list(batched(range(count), batch_size, strict=False))
            task = partial(add_sections, axis, batches)
            run_tasks(task, len(batches), split_progress(progress, axis, 2))
        return detail


def create_predictor(pipeline: Pipeline) -> DetailPredictor:
    return (NetworkPredictor if pipeline.model.depth_scale else SectionPredictor)(pipeline)


def run_tasks(task: Callable[[int], None], count: int, progress: Progress) -> None:
    """Run `task` on each of `range(count)` in parallel, and report from this thread."""
    batch_size = _TASKS_PER_THREAD * threads.get_thread_count()
    for start in range(0, count, batch_size):
        progress(start, count)
        threads.map_parallel(lambda n: task(start + n), min(batch_size, count - start))  # noqa: B023
    progress(count, count)
