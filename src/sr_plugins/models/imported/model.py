"""The model that runs an imported network, on the back end of its profile."""

import threading
from dataclasses import replace
from math import isqrt, lcm
from typing import Any

import numpy as np

from sr_plugins.core.model import GlobalStatistics, Model, Plane
from sr_plugins.core.model_file import ModelFile
from sr_plugins.engine.serialization import deserialize_graph
from sr_plugins.errors import InputError, import_optional
from sr_plugins.models.imported.adaptors import Runner, accept_any_size
from sr_plugins.models.imported.probes import is_within, map_range
from sr_plugins.models.imported.processing import get_processing
from sr_plugins.models.imported.profile import Backend
from sr_plugins.models.imported.profile_cache import get_profile

_MAX_MAP_VALUES = 1 << 26  # in the largest feature map of a tile
_MIN_TILE_SIZE, _OPAQUE_TILE_SIZE, _MAX_TILE_SIZE = 256, 384, 1024
_WINDOW_ALIGNMENT = 16  # tiles then share a transformer's attention windows


class ImportedModel(Model):
    """Raises ValueError for a file whose network is malformed, or is not an image's upscaler."""

    file: ModelFile

    def __init__(self, file: ModelFile, device: str = "cpu") -> None:
        self.profile, arrays = get_profile(file)
        profile, geometry = self.profile, self.profile.geometry
        self.scales, self.channels, self.reach = (
            (geometry.scale,),
            (profile.channels,),
            profile.reach,
        )
        source = file.header.settings["format"]
        self._source = f"{profile.architecture} {source}".strip()
        summary = file.header.summary or f"Imported: {self._source}."
        self.file = replace(file, header=replace(file.header, scales=self.scales, summary=summary))
        self.device, self._processing = device, get_processing(file)
        self.normalization = "units" if self._processing else "nominal"
        self.backend: Backend = profile.backend if device == "cpu" else "PyTorch"
        self.thread_safe = self.backend == "sr-plugins"
        self.graph = deserialize_graph(profile.graph, arrays) if profile.graph else None
        if self.graph:
            largest = max(node.channels * node.resolution**2 for node in self.graph.nodes)
            size = isqrt(_MAX_MAP_VALUES // int(largest))
            self.tile_size = min(max(size, _MIN_TILE_SIZE), _MAX_TILE_SIZE)
            self.alignment = geometry.multiple
        else:
            self.tile_size = max(_OPAQUE_TILE_SIZE, *(2 * n for n in geometry.fixed_shape or [0]))
            self.alignment = lcm(geometry.multiple, _WINDOW_ALIGNMENT)
        self._runners: dict[Backend, Runner] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.file, self.device)

    def describe(self) -> dict[str, str]:
        """Return how the network runs, and why."""
        profile, is_on_cpu = self.profile, self.device == "cpu"
        ranges = "{}..{} in, {}..{} out".format(*profile.input_range, *profile.output_range)
        return {
            "source": self._source,
            "back end": self.backend,
            "reason": profile.reason if is_on_cpu else f"it runs on the device {self.device!r}",
            "values": "as the package states" if self._processing else ranges,
            "halo": "none: planes are not tiled" if self.reach is None else f"{self.reach} pixels",
        }

    def upscale(self, plane: Plane, scale: int) -> Plane:
        return self.render(plane, scale, {})

    def render(self, tile: Plane, scale: int, global_statistics: GlobalStatistics) -> Plane:
        if self._processing:
            result = self._run_network(
                self._processing.preprocess(tile, global_statistics), global_statistics
            )
            return self._processing.postprocess(result, tile, global_statistics)
        result = self._run_network(
            map_range(tile, (0, 1), self.profile.input_range), global_statistics
        )
        return map_range(result, self.profile.output_range, (0, 1))

    def on(self, device: str) -> Model:
        import_optional("torch", "torch", f"The device {device!r}")
        from sr_plugins.engine.pytorch import validate_device

        if not self.graph and self.backend != "PyTorch":
            raise InputError(
                f"This model runs on the CPU only, since {self.profile.reason}. Use device 'cpu', "
                f"not {device!r}."
            )
        return type(self)(self.file, validate_device(device))

    def _run_network(self, plane: Plane, global_statistics: GlobalStatistics) -> Plane:
        """A tile that could overflow float16, or whose result diverges, runs in float32."""
        profile, is_narrow = self.profile, self.backend == "sr-plugins"
        # The input is tested too, since a ReLU can hide an overflow.
        is_safe = not is_narrow or is_within(plane, profile.verified_range)
        result = self._run_backend(self.backend, plane, global_statistics) if is_safe else None
        if result is None or (is_narrow and not is_within(result, profile.plausible_range)):
            result = self._run_backend("ONNX Runtime", plane, global_statistics)
        return np.clip(result, *profile.limits, out=result) if profile.limits else result

    def _run_backend(
        self, backend: Backend, plane: Plane, global_statistics: GlobalStatistics
    ) -> Plane:
        with self._lock:
            if backend not in self._runners:
                run, geometry = self._create_runner(backend), self.profile.geometry
                self._runners[backend] = accept_any_size(run, geometry, self.reach or 0)
        # Each back end has its own form of the plane's means, and only the first call stores any.
        result, means = self._runners[backend](
            plane, global_statistics.get("means", {}).get(backend)
        )
        global_statistics.setdefault("means", {backend: means})
        return result

    def _create_runner(self, backend: Backend) -> Runner:
        """Each back end is imported on first use, so that loading stays fast."""
        if self.graph and backend == "sr-plugins":
            from sr_plugins.engine.cpu.engine import CpuEngine

            return CpuEngine(self.graph, {}).run
        if self.graph and backend == "PyTorch":
            from sr_plugins.engine.torch_engine import TorchEngine

            return TorchEngine(self.graph, {}, self.device).run
        if backend == "PyTorch":
            from sr_plugins.models.imported.spandrel_network import SpandrelRunner

            return SpandrelRunner(self.file.arrays, self.device)
        from sr_plugins.models.imported import onnx_file, onnx_runtime

        if self.graph:
            return onnx_runtime.create_float32_runner(self.graph)
        return onnx_runtime.OnnxRunner(
            onnx_file.load_onnx_model(self.file), self.profile.mean_names
        )
