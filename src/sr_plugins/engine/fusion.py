"""The fusion pass. It groups nodes into the pattern that one kernel computes:

    activation(shuffle(gate × convolution(concatenate(sources))) + residual)

Every part is optional. The gate is a vector, and the shuffle needs the convolution. In place of the
convolution, a gain and a bias for each channel may apply to one map or to the product of two.
"""

from dataclasses import dataclass, field

from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.graph import (
    Activation,
    Add,
    Concatenate,
    Convolution,
    Multiply,
    Node,
    Parameter,
    PixelShuffle,
    PlaneMean,
)

MAX_SOURCES = 8


@dataclass(eq=False)
class Fused:
    """One instance of the pattern. `nodes` are those that it replaces, its output first.

    `projection` is a constant 1×1 convolution that follows `convolution`, to be composed with it.
    A `PlaneMean` may still name a gated convolution: it must be derived from that one's source.
    """

    nodes: list[Node] = field(default_factory=list)
    sources: tuple[Node, ...] = ()
    convolution: Convolution | None = None
    projection: Convolution | None = None
    scaling: Convolution | None = None
    gate: Node | None = None
    shuffle: int = 1
    residual: Node | None = None
    activation: Activation | None = None

    @property
    def output(self) -> Node:
        return self.nodes[0]


def fuse_graph(graph: Graph, *, for_training: bool = False) -> list[Fused | Node]:
    """Return the steps of a graph in order: fused groups, and the nodes that fit in none.

    `for_training` fuses only what the backward kernels can differentiate.
    """
    matcher = _Matcher(graph, for_training)
    steps: list[Fused | Node] = []
    absorbed: set[Node] = set()
    for node in reversed(graph.nodes):
        if node not in absorbed:
            fused = matcher.match(node, True) or matcher.match(node, False)
            absorbed.update(fused.nodes if fused else ())
            steps.append(fused or node)
    return steps[::-1]


class _Matcher:
    """Matches the pattern backward from its output."""

    def __init__(self, graph: Graph, for_training: bool) -> None:
        self.graph, self.for_training = graph, for_training
        self.order = {node: index for index, node in enumerate(graph.nodes)}

    def match(self, output: Node, with_convolution: bool) -> Fused | None:
        if self.for_training and not output.resolution:
            return None
        fused = Fused()
        node = self._match_shuffle(fused, output) if with_convolution else output
        activation = self._absorb(fused, node, Activation, self._is_fusable(node, with_convolution))
        if activation:
            fused.activation, node = activation, activation.source
        if isinstance(node, Add) and fused.shuffle == 1 and all(n.resolution for n in node.inputs):
            # The PReLU kernel has no residual input.
            is_prelu = with_convolution and activation is not None and activation.kind == "prelu"
            if self._absorb(fused, node, Add, not is_prelu):
                fused.residual, node = sorted(node.inputs, key=self._rank_operand)
        if with_convolution and fused.shuffle == 1:
            node = self._match_shuffle(fused, node)
        if isinstance(node, Multiply) and not (with_convolution and self.for_training):
            vector, source = sorted(node.inputs, key=lambda operand: operand.resolution)
            is_gate = not vector.resolution and bool(source.resolution) and fused.shuffle == 1
            if self._absorb(fused, node, Multiply, is_gate):
                fused.gate, node = vector, source
        if with_convolution:
            return self._match_convolution(fused, node)
        if self._is_scaling(node) and (scaling := self._absorb(fused, node, Convolution)):
            fused.scaling, node = scaling, scaling.source
        is_product = not self.for_training and all(n.resolution for n in node.inputs)
        fused.sources = node.inputs if self._absorb(fused, node, Multiply, is_product) else (node,)
        return fused if fused.nodes else None

    def _match_shuffle(self, fused: Fused, node: Node) -> Node:
        if shuffle := self._absorb(fused, node, PixelShuffle):
            fused.shuffle = shuffle.factor
            return shuffle.source
        return node

    def _match_convolution(self, fused: Fused, node: Node) -> Fused | None:
        if not isinstance(node, Convolution) or self._is_scaling(node):
            return None
        if self.for_training and node.radius and (node.size > 3 or node.padding != "zeros"):
            return None
        if fused.gate and self._is_pooled_for_gate(node):
            fused.nodes.append(node)
        elif not self._absorb(fused, node, Convolution):
            return None
        is_projection = node.size == 1 and not isinstance(node.weight, Parameter)
        is_projection &= node.groups == 1 and not self.for_training
        if previous := self._absorb(fused, node.source, Convolution, is_projection):
            fused.projection, node = node, previous
        fused.convolution, fused.sources = node, (node.source,)
        parts = node.source.inputs
        is_fusable = len(parts) <= MAX_SOURCES and bool(node.resolution) and node.size <= 3
        if self.for_training:  # the backward kernels read pairs of channels, with one stride
            counts = {part.channels for part in parts}
            is_fusable &= len(counts) == 1 and min(counts) % 2 == 0
        if self._absorb(fused, node.source, Concatenate, is_fusable):
            fused.sources = parts
        return fused

    def _absorb[T: Node](
        self, fused: Fused, node: Node, node_type: type[T], condition: bool = True
    ) -> T | None:
        """Add `node` to the group if it has this type and nothing outside needs its value."""
        is_private = not fused.nodes or len(self.graph.consumers[node]) == 1
        if not (condition and is_private and isinstance(node, node_type)):
            return None
        if node in self.graph.float32_nodes:
            return None
        fused.nodes.append(node)
        return node

    def _is_fusable(self, node: Node, with_convolution: bool) -> bool:
        if not isinstance(node, Activation) or node.kind == "relu":
            return True
        is_in_kernel = node.kind == "prelu" or not with_convolution or not node.resolution
        return is_in_kernel and not self.for_training

    def _is_scaling(self, node: Node) -> bool:
        is_on_map = bool(node.resolution) and not self.for_training
        return is_on_map and isinstance(node, Convolution) and node.is_channel_scaling

    def _is_pooled_for_gate(self, node: Convolution) -> bool:
        """Whether a gated convolution's other consumers are means that its source can give."""
        others = [n for n in self.graph.consumers[node] if not isinstance(n, PlaneMean)]
        is_plain = node.size == 3 and node.padding == "zeros"
        return is_plain and len(others) == 1 and not isinstance(node.source, Concatenate)

    def _rank_operand(self, node: Node) -> tuple[bool, int]:
        """Sort last the operand of a sum that is more likely to fuse."""
        is_linear = isinstance(node, Convolution | PixelShuffle | Multiply)
        return is_linear and len(self.graph.consumers[node]) == 1, self.order[node]
