"""The model that runs any architecture, on the CPU engine or on a PyTorch device."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from sr_plugins.core.model import GlobalStatistics, Model, Plane
from sr_plugins.core.model_file import ModelFile
from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.cpu.engine import CpuEngine
from sr_plugins.errors import import_optional
from sr_plugins.models.architecture import Architecture


class NetworkModel(Model):
    """Its statistics of a whole plane are the graph's vectors, such as MCAN's gates.

    Raises ValueError if `file` does not hold the architecture's parameters.
    """

    file: ModelFile

    def __init__(self, architecture: Architecture, file: ModelFile, device: str = "cpu") -> None:
        _validate_file(architecture, file)
        self.architecture, self.file, self.device = architecture, file, device
        self.scales, self.channels = file.header.scales, architecture.channels
        self.normalization, self.tile_size = architecture.normalization, architecture.tile_size
        self.context_offsets = architecture.context_offsets
        if depth_graph := architecture.get_depth_graph():
            self.depth_scale = depth_graph.output.channels
        graphs = [architecture.get_graph(scale) for scale in self.scales]
        self.reach = architecture.reach or max(graph.receptive_radius for graph in graphs)
        self.alignment = max(graph.alignment for graph in graphs)
        # PyTorch has its own threads, and a GPU takes one batch at a time.
        self.thread_safe = device == "cpu"
        self._engines: dict[Graph, Any] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        # Not the engines, whose packed weights suit one kind of processor.
        return type(self), (self.architecture, self.file, self.device)

    def upscale(self, plane: Plane, scale: int) -> Plane:
        return self.render(plane, scale, {})

    def render(self, tile: Plane, scale: int, global_statistics: GlobalStatistics) -> Plane:
        engine = self._get_engine(self.architecture.get_graph(scale, len(tile)))
        result, global_statistics["vectors"] = engine.run(tile, global_statistics.get("vectors"))
        return np.asarray(result)

    def render_batch(self, tiles: Sequence[Plane], scale: int) -> Iterator[Plane]:
        engine = self._get_engine(self.architecture.get_graph(scale, len(tiles[0])))
        yield from engine.run_batch(tiles)

    def predict_depth_detail(self, tiles: Sequence[Plane]) -> Iterator[Plane]:
        graph = self.architecture.get_depth_graph()
        assert graph is not None
        yield from self._get_engine(graph).run_batch(tiles)

    @property
    def has_uncertainty(self) -> bool:
        return self.architecture.get_uncertainty_graph(self.scales[0]) is not None

    def estimate_uncertainty(self, plane: Plane, scale: int) -> Plane:
        if (graph := self.architecture.get_uncertainty_graph(scale, len(plane))) is None:
            return super().estimate_uncertainty(plane, scale)
        return np.asarray(self._get_engine(graph).run(plane)[0])

    def on(self, device: str) -> Model:
        import_optional("torch", "torch", f"The device {device!r}")
        from sr_plugins.engine.pytorch import validate_device

        return type(self)(self.architecture, self.file, validate_device(device))

    def _get_engine(self, graph: Graph) -> Any:
        with self._lock:
            if graph not in self._engines and self.device == "cpu":
                self._engines[graph] = CpuEngine(graph, self.file.arrays)
            elif graph not in self._engines:
                from sr_plugins.engine.torch_engine import TorchEngine

                use_float16 = self.device.startswith("cuda")
                self._engines[graph] = TorchEngine(
                    graph, self.file.arrays, self.device, use_float16
                )
            return self._engines[graph]


def _validate_file(architecture: Architecture, file: ModelFile) -> None:
    shapes = {name: array.shape for name, array in file.arrays.items()}
    if shapes != architecture.get_parameter_shapes():
        raise ValueError("its arrays are not the parameters that its header describes")
    if not file.header.scales or not set(file.header.scales) <= set(architecture.scales):
        raise ValueError(
            f"the architecture {architecture.name!r} has no scales {file.header.scales}"
        )
    if not all(np.isfinite(array).all() for array in file.arrays.values()):
        raise ValueError("its weights are not finite")
