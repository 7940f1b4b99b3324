"""Forests as a model: bicubic first, and then each stage adds detail."""

from typing import Any

from sr_plugins.core import resample
from sr_plugins.core.model import Model, Plane
from sr_plugins.core.model_file import ModelFile
from sr_plugins.models.forest import storage


class ForestModel(Model):
    thread_safe = True
    file: ModelFile

    def __init__(self, file: ModelFile) -> None:
        self.file, self.stages = file, storage.unpack(file)
        self.scales = tuple(self.stages)
        radii = (sum(stage.receptive_radius for stage in series) for series in self.stages.values())
        self.reach = resample.BICUBIC_RADIUS + max(radii)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.file,)  # a quarter of the size of the unpacked leaves

    def upscale(self, plane: Plane, scale: int) -> Plane:
        estimate: Plane = resample.upsample_bicubic(plane[0], scale)
        for stage in self.stages[scale]:
            estimate = stage.add_detail(estimate)
        return estimate[None]
