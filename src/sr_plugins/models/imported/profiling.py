"""Measures an untrusted network by running it. `profile_network` is meant for a child process."""

from contextlib import suppress
from dataclasses import replace
from math import ceil, inf, lcm
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from sr_plugins.core.adaptors import MAX_SCALE
from sr_plugins.core.model import Plane
from sr_plugins.core.model_file import ModelFile
from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.serialization import serialize_graph
from sr_plugins.models.imported import onnx_file, onnx_runtime, probes, sources
from sr_plugins.models.imported.adaptors import Runner, accept_any_size
from sr_plugins.models.imported.processing import get_processing
from sr_plugins.models.imported.profile import (
    Geometry,
    Interval,
    Profile,
    UnsupportedOperationError,
)
from sr_plugins.models.imported.spandrel_network import SpandrelRunner
from sr_plugins.models.imported.translation import translate_model

type Arrays = dict[str, NDArray[Any]]

_MULTIPLES = 1, 2, 4, 8, 16, 32, 64, 3, 6, 12, 24, 7
_MAX_VERIFIED_PIXELS = 512**2  # a larger fixed size takes minutes, and has no size to generalize
_MIN_TRANSLATION_PSNR = 70
_EXACT_REACH = 24  # up to this receptive radius, a shorter halo would save little
_NEGLIGIBLE_CHANGE = 5e-4  # rms, of the range: 66 dB
_MAX_OPAQUE_REACH = 48
_RANGES = (0, 1), (0, 255), (-1, 1)
_WRONG_RANGE_ERROR, _RIGHT_RANGE_ERROR = 0.1, 0.04


def profile_network(
    file: ModelFile, photograph: Plane, min_side: int = 1
) -> tuple[Profile, Arrays, list[probes.Probe]]:
    """Return the profile, its graph's arrays, and for a graph the probes to check the engine by.

    An ONNX network never gets an image with a side under `min_side`.
    """
    if file.header.settings["format"] == sources.CHECKPOINT:
        profiler: _Profiler = _CheckpointProfiler(file, photograph)
    else:
        profiler = _OnnxProfiler(file, photograph, min_side)
    return profiler.measure()


class _Profiler:
    """A subclass sets `profile` and `run`, which takes any size, for the original network."""

    profile: Profile
    run: Runner

    def __init__(self, file: ModelFile, photograph: Plane) -> None:
        self.file, self.photograph, self.processing = file, photograph, get_processing(file)

    def get_onnx_model(self) -> onnx.ModelProto:
        raise NotImplementedError

    def prepare_original(self) -> None:
        """Complete the profile of a network that is not translated."""

    def depends_on_size(self) -> bool:
        """Return whether the network samples an image at positions that depend on its size."""
        return False

    def measure(self) -> tuple[Profile, Arrays, list[probes.Probe]]:
        profile, graph = self.profile, None
        try:
            graph = self._translate()
        except UnsupportedOperationError as error:
            profile.reason = str(error)
            self.prepare_original()
        image = self.draw_input(profile.channels, self._get_probe_shape())
        if self.file.header.settings["format"] == sources.ONNX:
            self._detect_ranges(image)
            image = probes.map_range(image, (0, 1), profile.input_range)
        result, means = self.run(image, None)
        if not np.isfinite(result).all():
            raise ValueError("its result for a photograph has NaN or infinity")
        limits = probes.get_limits(result) if self.processing else profile.output_range
        probe = probes.Probe(image, result, limits)
        profile.reach = self._measure_reach(graph, probe, means)
        if graph is None:
            profile.reach = None if self.depends_on_size() else profile.reach
            return profile, {}, []
        profile.graph, arrays = serialize_graph(graph)
        low, high = probes.get_limits(image) if self.processing else profile.input_range
        profile.verified_range = low - (high - low) / 2, high + (high - low) / 2
        stress = probes.map_range(probes.draw_stress_image(len(image)), (0, 1), (low, high))
        result = self.run(stress, None)[0]
        limits = min(limits[0], float(result.min())), max(limits[1], float(result.max()))
        return profile, arrays, [probe, probes.Probe(stress, result, limits)]

    def draw_input(self, channels: int, shape: tuple[int, int]) -> Plane:
        image = probes.fit_photograph(self.photograph, channels, shape)
        if self.processing is None:
            return image
        image = probes.map_range(image, (0, 1), self.file.header.settings["typical_range"])
        return self.processing.preprocess(image, {})

    def _get_probe_shape(self) -> tuple[int, int]:
        geometry = self.profile.geometry
        height, width = geometry.fixed_shape or np.add(probes.SHAPE, 2 * geometry.margin)
        return height - 2 * geometry.margin, width - 2 * geometry.margin

    def _translate(self) -> Graph:
        """Switch to the engine's graph, if in float32 it gives the original's result."""
        profile, original = self.profile, self.profile.geometry
        graph, limits = translate_model(self.get_onnx_model())
        clip = None if limits == (-inf, inf) else limits
        run = _clip_results(onnx_runtime.create_float32_runner(graph), clip)
        shape = original.fixed_shape or probes.SMALL_SHAPE
        image, is_verified = (
            self.draw_input(profile.channels, shape),
            np.prod(shape) <= _MAX_VERIFIED_PIXELS,
        )
        expected = self.run(image, None)[0] if is_verified else None
        for factor in 1, 2, 4, 8, 16, 32:  # the original may pad itself to a larger multiple
            multiple = lcm(factor * graph.alignment, original.multiple)
            geometry = Geometry(graph.scale, multiple, original.minimum)
            candidate = accept_any_size(run, geometry)
            if expected is None or _agree(candidate(image, None)[0], expected):
                self.run, profile.geometry, profile.limits = candidate, geometry, clip
                return graph
        raise UnsupportedOperationError("the engine's graph gives another result than the original")

    def _detect_ranges(self, image: Plane) -> None:
        """ONNX states no value range. Leave 0..1 only if it fails and another clearly works."""
        profile, errors = self.profile, {}
        for input_range in _RANGES:
            result = self.run(probes.map_range(image, (0, 1), input_range), None)[0]
            for output_range in _RANGES:
                restored = probes.map_range(result, output_range, (0, 1))
                errors[input_range, output_range] = probes.measure_coarse_error(restored, image)
            if errors[_RANGES[0], _RANGES[0]] < _WRONG_RANGE_ERROR:
                return
        if errors[best := min(errors, key=errors.__getitem__)] < _RIGHT_RANGE_ERROR:
            profile.input_range, profile.output_range = best

    def _measure_reach(self, graph: Graph | None, probe: probes.Probe, means: Any) -> int:
        """Return the distance beyond which a change of the image is negligible.

        The receptive radius of a deep network, such as ESRGAN's 350 pixels, is many times that.
        """
        if graph and graph.receptive_radius <= _EXACT_REACH:
            return graph.receptive_radius
        changed, edge = probe.image.copy(), probe.image.shape[2] // 4
        changed[..., :edge] = changed.min() + changed.max() - changed[..., :edge]
        change = self.run(changed, means)[0] - probe.result
        scale, rms = self.profile.geometry.scale, np.sqrt(np.square(change).mean((0, 1)))
        distance = (
            np.flatnonzero(rms > _NEGLIGIBLE_CHANGE * np.ptp(probe.limits)).max(initial=0) // scale
        )
        reach = ceil(1.25 * max(distance + 1 - edge, 0)) + 2
        return min(reach, graph.receptive_radius if graph else _MAX_OPAQUE_REACH)


class _CheckpointProfiler(_Profiler):
    def __init__(self, file: ModelFile, photograph: Plane) -> None:
        super().__init__(file, photograph)
        self.network = SpandrelRunner(file.arrays)
        descriptor = self.network.descriptor
        sizes = descriptor.size_requirements
        geometry = Geometry(_validate_scale(descriptor.scale), sizes.multiple_of, sizes.minimum)
        self.profile = Profile(descriptor.input_channels, geometry, "PyTorch")
        self.profile.architecture = descriptor.architecture.name
        self.run = accept_any_size(self.network, geometry)

    def get_onnx_model(self) -> onnx.ModelProto:
        return self.network.trace()


class _OnnxProfiler(_Profiler):
    def __init__(self, file: ModelFile, photograph: Plane, min_side: int) -> None:
        super().__init__(file, photograph)
        self.model, self.min_side = onnx_file.load_onnx_model(file), min_side
        self.network = onnx_runtime.OnnxRunner(self.model)
        self.channels = onnx_file.get_channel_count(self.model)
        geometry = self._measure_geometry()
        self.profile = Profile(self.channels, geometry, "ONNX Runtime")
        self.run = accept_any_size(self.network, geometry)

    def get_onnx_model(self) -> onnx.ModelProto:
        return self.model

    def depends_on_size(self) -> bool:
        attributes = (one for node in self.model.graph.node for one in node.attribute)
        aligns_corners = any(attribute.s == b"align_corners" for attribute in attributes)
        return aligns_corners and not self.profile.geometry.fixed_shape

    def prepare_original(self) -> None:
        """Keep as means the reductions whose shape does not depend on the image's size."""
        if not (names := onnx_runtime.find_mean_names(self.model)):
            return
        geometry, run = self.profile.geometry, onnx_runtime.OnnxRunner(self.model, names)
        shapes = (
            [geometry.fixed_shape] if geometry.fixed_shape else [probes.SHAPE, probes.SHAPE[::-1]]
        )
        images = [self.draw_input(self.channels, shape) for shape in shapes]
        means = [accept_any_size(run, geometry)(image, None)[1] for image in images]
        self.profile.mean_names = [
            name
            for name, first, last in zip(names, means[0], means[-1], strict=True)
            if first.shape == last.shape and sum(length > 1 for length in first.shape) <= 1
        ]
        run = onnx_runtime.OnnxRunner(self.model, self.profile.mean_names)
        self.run = accept_any_size(run, geometry)

    def _measure_geometry(self) -> Geometry:
        shape = onnx_file.get_fixed_shape(self.model)
        if shape and np.prod(shape) > _MAX_VERIFIED_PIXELS:
            with suppress(UnsupportedOperationError):
                scale = _validate_scale(translate_model(self.model)[0].scale)
                return Geometry(scale, fixed_shape=shape)
        onnx_file.validate_tensor_sizes(self.model, shape or probes.SHAPE)
        if shape:
            return replace(self._derive_geometry(shape), fixed_shape=shape)
        errors = []
        for multiple in _MULTIPLES:
            height, width = (length + -length % multiple for length in probes.SHAPE)
            try:
                geometry = self._derive_geometry((height, width))
                if geometry.margin:  # or else it drops what is beyond a larger multiple
                    larger = self._derive_geometry((height + multiple, width + multiple))
                    if larger != geometry:
                        raise ValueError("its output's size is not a whole multiple of its input's")
            except Exception as error:  # ONNX Runtime's errors have no common base
                errors.append(error)
            else:
                return self._measure_minimum(replace(geometry, multiple=multiple))
        raise errors[_MULTIPLES.index(64)]

    def _derive_geometry(self, shape: tuple[int, int]) -> Geometry:
        result = self.network(self.draw_input(self.channels, shape), None)[0]
        if len(result) != self.channels:
            raise ValueError(f"it maps {self.channels} channels to {len(result)}")
        scale = _validate_scale(ceil(result.shape[1] / shape[0]))
        rows, columns = scale * np.array(shape) - result.shape[1:]
        if rows != columns or rows % (2 * scale) or rows // scale > min(shape) * 3 // 4:
            raise ValueError(
                f"it maps {shape} pixels to {result.shape[1:]}, which is no whole scale"
            )
        return Geometry(scale, margin=int(rows) // (2 * scale))

    def _measure_minimum(self, geometry: Geometry) -> Geometry:
        pixel = self.draw_input(self.channels, (1, 1))
        for minimum in (side for side in (1, 2, 4, 8, 16, 32, 64) if side >= self.min_side):
            with suppress(Exception):
                accept_any_size(self.network, replace(geometry, minimum=minimum))(pixel, None)
                return replace(geometry, minimum=minimum)
        return replace(geometry, minimum=probes.SHAPE[0])


def _clip_results(run: Runner, limits: Interval | None) -> Runner:
    if limits is None:
        return run

    def run_clipped(plane: Plane, means: Any) -> tuple[Plane, Any]:
        result, means = run(plane, means)
        return np.clip(result, *limits, out=result), means

    return run_clipped


def _validate_scale(scale: int) -> int:
    if not 1 <= scale <= MAX_SCALE:
        raise ValueError(f"its scale is {scale}, and not from 1 to {MAX_SCALE}")
    return int(scale)


def _agree(actual: Plane, expected: Plane) -> bool:
    peak = float(abs(expected).max())
    probe = probes.Probe(expected, expected, (-peak, peak))
    return probe.measure_psnr(actual) > _MIN_TRANSLATION_PSNR
