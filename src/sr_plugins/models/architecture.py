"""The base class of network architectures. docs/architecture.md shows how to add one."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, ClassVar, Literal

import numpy as np

from sr_plugins.core.model_file import Header, ModelFile
from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.graph import Input, Node

ARCHITECTURES: dict[str, type[Architecture]] = {}  # those that have been imported, by name


@dataclass(frozen=True)
class Architecture(ABC):
    """A function from an image to a graph. Its fields are the `settings` of its model files.

    Attributes
    ----------
    name : str
        The `architecture` of its model files, and the name of its module in `sr_plugins.models`.
    scales, channels, normalization, tile_size, context_offsets
        As for `Model`.
    reach : int or None
        The halo of a tile, if it may be smaller than the graph's receptive radius.
    citation : (text, URL) or None
        Its publication, which an exported package cites.
    """

    name: ClassVar[str]
    scales: ClassVar[tuple[int, ...]]
    channels: ClassVar[tuple[int, ...]] = (1,)
    normalization: ClassVar[Literal["range", "none"]] = "range"
    tile_size: ClassVar[int] = 512
    context_offsets: ClassVar[tuple[int, ...]] = ()
    reach: ClassVar[int | None] = None
    citation: ClassVar[tuple[str, str] | None] = None

    def __init_subclass__(cls) -> None:
        ARCHITECTURES[cls.name] = cls

    @abstractmethod
    def build_output(self, image: Input, scale: int) -> Node:
        """Return the node of the enlarged image."""

    def build_uncertainty(self, image: Input, scale: int) -> Node | None:
        """Return the node of the output's expected rms error, at the image's resolution."""
        return None

    def build_depth(self, image: Input) -> Node | None:
        """Return the node of `Model.predict_depth_detail`, with a channel for each new plane."""
        return None

    def get_graph(self, scale: int, channel_count: int | None = None) -> Graph:
        """Return the graph of `build_output`, by default for the largest of `channels`."""
        return _build_graph(self, scale, channel_count or max(self.channels))

    def get_uncertainty_graph(self, scale: int, channel_count: int | None = None) -> Graph | None:
        return _build_uncertainty_graph(self, scale, channel_count or max(self.channels))

    def get_depth_graph(self) -> Graph | None:
        return _build_depth_graph(self)

    def get_parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return those of all scales, in order of first use."""
        graphs = [*map(self.get_graph, self.scales), *map(self.get_uncertainty_graph, self.scales)]
        graphs.append(self.get_depth_graph())
        return {k: v for graph in graphs if graph for k, v in graph.parameter_shapes.items()}

    def create_file(
        self,
        arrays: dict[str, Any],
        training: tuple[dict[str, Any], ...] = (),
        dtype: type[np.floating[Any]] = np.float16,
    ) -> ModelFile:
        header = Header(self.name, self.scales, asdict(self), training)
        return ModelFile(header, {name: array.astype(dtype) for name, array in arrays.items()})


@cache
def _build_graph(architecture: Architecture, scale: int, channel_count: int) -> Graph:
    return Graph(architecture.build_output(Input(channel_count), scale))


@cache
def _build_uncertainty_graph(
    architecture: Architecture, scale: int, channel_count: int
) -> Graph | None:
    output = architecture.build_uncertainty(Input(channel_count), scale)
    return Graph(output) if output else None


@cache
def _build_depth_graph(architecture: Architecture) -> Graph | None:
    output = architecture.build_depth(Input(1 + len(architecture.context_offsets)))
    return Graph(output) if output else None
