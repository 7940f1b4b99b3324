"""A whole graph, and the properties that are derived from it."""

from collections import defaultdict
from functools import cached_property
from math import ceil, floor, lcm, prod

from sr_plugins.engine.graph import (
    Activation,
    Add,
    Convolution,
    Input,
    Multiply,
    Node,
    Parameter,
    PlaneMean,
    Resize,
    UnsupportedGraphError,
)


class Graph:
    """The nodes that `output` depends on.

    Attributes
    ----------
    nodes : list of Node
        In topological order.
    consumers : dict
        The nodes that read each node, once for each use.

    Examples
    --------
    >>> from sr_plugins.engine.graph import PixelShuffle, convolve
    >>> hidden = Activation(convolve("hidden", Input(1), 8))
    >>> graph = Graph(PixelShuffle(convolve("last", hidden, 4), 2))
    >>> graph.scale, graph.receptive_radius, graph.multiply_add_count
    (2, 2, 360)
    """

    def __init__(self, output: Node) -> None:
        self.output, self.nodes = output, _sort_topologically(output)
        self.input, *others = [node for node in self.nodes if isinstance(node, Input)]
        if others:
            raise UnsupportedGraphError(others[0], "a graph has one input, and this is a second")
        if output.resolution < 1 or output.resolution.denominator > 1:
            raise UnsupportedGraphError(
                output, f"the output has resolution {output.resolution}, and not a whole scale"
            )
        self.scale = int(output.resolution)
        self.consumers: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for source in node.inputs:
                self.consumers[source].append(node)

    @cached_property
    def parameter_shapes(self) -> dict[str, tuple[int, ...]]:
        weights = (weight for node in self.nodes for weight in node.weights)
        return {weight.name: weight.shape for weight in weights if isinstance(weight, Parameter)}

    @cached_property
    def alignment(self) -> int:
        """The number that must divide the input's height and width, and the origin of a tile."""
        return lcm(*(node.resolution.denominator for node in self.nodes))

    @cached_property
    def multiply_add_count(self) -> int:
        """Of the trainable convolutions, for each input pixel."""
        return round(
            sum(
                prod(node.weight.shape) * node.resolution**2
                for node in self.nodes
                if isinstance(node, Convolution) and isinstance(node.weight, Parameter)
            )
        )

    @cached_property
    def receptive_radius(self) -> int:
        """The largest distance in input pixels at which a pixel matters, `PlaneMean` aside."""
        return max(map(self._find_radius_at, range(self.alignment)))

    @cached_property
    def has_plane_means(self) -> bool:
        return any(isinstance(node, PlaneMean) for node in self.nodes)

    @cached_property
    def is_homogeneous(self) -> bool:
        """Whether f(a x) = a f(x) for any a > 0, so that a back end may rescale the input."""
        return not any(
            isinstance(node, Multiply)
            or (isinstance(node, Convolution) and node.bias is not None)
            or (isinstance(node, Activation) and node.kind not in ("relu", "prelu"))
            for node in self.nodes
        )

    @cached_property
    def skip(self) -> Resize | None:
        """The interpolation of the input to which the output adds a residual, if it has one."""
        operands = self.output.inputs if isinstance(self.output, Add) else ()
        for node in operands:
            is_skip = isinstance(node, Resize) and node.source is self.input
            if is_skip and len(self.consumers[node]) == 1 and all(n.resolution for n in operands):
                assert isinstance(node, Resize)
                return node
        return None

    @cached_property
    def residual(self) -> Node:
        """The output without its `skip`."""
        if self.skip is None:
            return self.output
        return next(node for node in self.output.inputs if node is not self.skip)

    @cached_property
    def float32_nodes(self) -> set[Node]:
        """The nodes that see the image's own values, which every back end keeps in float32.

        They are the input, constant filters of it (such as a mean's subtraction), and the skip.
        """
        filters = {
            node
            for node in self.consumers[self.input]
            if isinstance(node, Convolution)
            and not any(isinstance(weight, Parameter) for weight in node.weights)
            and node.groups == 1
            and (node.size == 1 or (node.size == 3 and node.padding == "replicate"))
        }
        return {self.input, *filters, *((self.skip, self.output) if self.skip else ())}

    def _find_radius_at(self, position: int) -> int:
        """Propagate the output pixels of one input pixel back, as half-open intervals."""
        intervals = {self.output: (position * self.scale, (position + 1) * self.scale)}
        for node in reversed(self.nodes):
            if node not in intervals:
                continue
            for source in filter(lambda source: source.resolution, node.inputs):
                ratio, (start, stop) = source.resolution / node.resolution, intervals[node]
                start, stop = floor(start * ratio) - node.radius, ceil(stop * ratio) + node.radius
                known_start, known_stop = intervals.get(source, (start, stop))
                intervals[source] = min(start, known_start), max(stop, known_stop)
        start, stop = intervals[self.input]
        return max(position - start, stop - 1 - position)


def _sort_topologically(output: Node) -> list[Node]:
    """Return a depth-first postorder, without recursion, since networks are deep."""
    nodes: dict[Node, None] = {}
    stack = [output]
    while stack:
        if missing := [source for source in stack[-1].inputs if source not in nodes]:
            stack.append(missing[0])
        else:
            nodes[stack.pop()] = None
    return list(nodes)
