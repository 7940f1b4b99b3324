"""Tasks that read any region of a dask array, or of another array that supports slicing."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, product
from math import prod
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef
from numpy.typing import NDArray

from sr_plugins.core.axes import Index
from sr_plugins.core.block_plan import Edges

_MAX_RETAINED_BYTES = 1 << 27  # of a slab that stays in memory between its two passes


class GraphBuilder:
    """The tasks of one dask layer, under unique keys."""

    def __init__(self) -> None:
        self.tasks: dict[Any, Any] = {}
        self._token = uuid4().hex

    def get_name(self, prefix: str) -> str:
        return f"{prefix}-{self._token}"

    def add_node(self, prefix: str, node: Any) -> TaskRef:
        node.key = self.get_name(prefix), len(self.tasks)
        self.tasks[node.key] = node
        return TaskRef(node.key)


class SliceReader:
    """Slice the array inside each task, so that no chunk is retained between tasks."""

    def __init__(self, graph: GraphBuilder, image: Any) -> None:
        self.image = graph.add_node("image", DataNode(None, image))

    def read_region(self, index: Index) -> Task:
        return Task(None, _copy_slice, self.image, index)

    def defer_until(self, dependency: TaskRef, slab: Index) -> SliceReader:
        return self


@dataclass(frozen=True)
class DaskReader:
    """Assemble regions from the chunks of a dask array."""

    graph: GraphBuilder
    array: Any
    edges: Sequence[Edges]
    dependency: TaskRef | None = None  # every read waits for it
    clone_keys: Mapping[Any, Any] = field(default_factory=dict)  # replace the array's own keys

    def read_region(self, index: Index) -> Task:
        # Each piece is its own task, so that a halo does not retain a whole chunk.
        destinations, pieces = [], []
        for key, source, destination in self._iterate_chunks(index):
            piece = Task(None, _copy_slice, TaskRef(self.clone_keys.get(key, key)), source)
            destinations.append(destination)
            pieces.append(self.graph.add_node("piece", Task(None, _bind, self.dependency, piece)))
        return Task(None, _assemble_pieces, destinations, List(*pieces))

    def defer_until(self, dependency: TaskRef, slab: Index) -> DaskReader:
        """Return a reader for the second pass, which recomputes a slab too large to retain.

        `dask.graph_manipulation.bind` is meant for this, but loses the keys of fused and persisted
        arrays.
        """
        size = prod(span.stop - span.start for span in slab) * self.array.itemsize
        if size <= _MAX_RETAINED_BYTES:
            return self
        # With fusion active, `optimize` also converts tuple tasks to nodes that have `substitute`.
        with dask.config.set({"optimization.fuse.active": True}):
            nodes = da.optimize(self.array.dask, [key for key, *_ in self._iterate_chunks(slab)])
        clone_keys = {
            key: _get_clone_key(key, dependency)
            for key, node in nodes.items()
            if not (isinstance(node, DataNode) and key in self.array.dask)
        }
        for key, clone_key in clone_keys.items():
            inputs = {k: clone_keys[k] for k in nodes[key].dependencies if k in clone_keys}
            clone = nodes[key].substitute(inputs)
            self.graph.tasks[clone_key] = Task(
                clone_key, _bind, None if inputs else dependency, clone
            )
        return replace(self, dependency=dependency, clone_keys=clone_keys)

    def _iterate_chunks(self, index: Index) -> Iterator[tuple[Any, Index, Index]]:
        for overlaps in product(*map(_iterate_overlaps, self.edges, index, strict=True)):
            position, source, destination = zip(*overlaps, strict=True)
            yield (self.array.name, *position), source, destination


type Reader = SliceReader | DaskReader


def create_reader(graph: GraphBuilder, image: Any) -> Reader:
    if not isinstance(image, da.Array):
        return SliceReader(graph, image)
    return DaskReader(graph, image, [list(accumulate(sizes, initial=0)) for sizes in image.chunks])


def _get_clone_key(key: Any, dependency: TaskRef) -> tuple[Any, ...]:
    """Derive a key with the same prefix as `key`, since schedulers group tasks by prefix."""
    name, *position = key if isinstance(key, tuple) else (key,)
    return f"{name}-{dependency.key[0]}", *dependency.key[1:], *position


def _iterate_overlaps(edges: Edges, span: slice) -> Iterator[tuple[int, slice, slice]]:
    """Yield each chunk that `span` crosses, and their overlap relative to the chunk and span."""
    for chunk in range(bisect_right(edges, span.start) - 1, bisect_left(edges, span.stop)):
        origin = edges[chunk]
        start, stop = max(span.start, origin), min(span.stop, edges[chunk + 1])
        yield (
            chunk,
            slice(start - origin, stop - origin),
            slice(start - span.start, stop - span.start),
        )


def _bind(dependency: object, value: Any) -> Any:
    return value


def _copy_slice(array: Any, index: Index) -> NDArray[Any]:
    return np.array(array[index])


def _assemble_pieces(destinations: list[Index], pieces: list[NDArray[Any]]) -> NDArray[Any]:
    block = np.empty([span.stop for span in destinations[-1]], pieces[0].dtype)
    for destination, piece in zip(destinations, pieces, strict=True):
        block[destination] = piece
    return block
