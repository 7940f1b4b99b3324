"""Lowers a fused graph to steps for the kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sr_plugins.engine import graph as nodes
from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.cpu import gather, instructions, taps
from sr_plugins.engine.cpu.direct import MAX_GROUP_SIZE
from sr_plugins.engine.cpu.layout_conversion import NO_SKIP
from sr_plugins.engine.cpu.packing import (
    arrange_outputs,
    build_epilogue,
    pack_convolution,
    pad_channels,
    round_up_to_even,
)
from sr_plugins.engine.cpu.program import Buffer, Program, Step, assemble_program
from sr_plugins.engine.cpu.reduction import compute_mean_matrix
from sr_plugins.engine.fusion import MAX_SOURCES, Fused, fuse_graph
from sr_plugins.engine.graph import Node, UnsupportedGraphError
from sr_plugins.engine.weights import Arrays, Floats, get_array, get_dense_weights

_ACTIVATIONS = {
    "relu": instructions.CLAMP,
    "prelu": instructions.PRELU,
    "sigmoid": instructions.SIGMOID,
    "softsign": instructions.SOFTSIGN,
    "tanh": instructions.TANH,
    "silu": instructions.SILU,
}
_PADDING_MODES = {"replicate": gather.PAD_REPLICATE, "reflect": gather.PAD_REFLECT}


class _LinearMap(NamedTuple):
    """A vector that is not computed yet, so that the next dense layer can be composed with it."""

    source: Buffer | int  # a map, whose sums it reads, or a vector's offset
    matrix: Floats
    bias: Floats


def compile_graph(graph: Graph, arrays: Arrays) -> Program:
    """Raises UnsupportedGraphError, which names the node, for what the kernels cannot run."""
    return _Lowering(graph, arrays).compile()


class _Lowering:
    def __init__(self, graph: Graph, arrays: Arrays) -> None:
        self.graph, self.arrays = graph, arrays
        self.steps: list[Step] = []
        self.buffers: dict[Node, Buffer] = {}
        self.vectors: dict[Node, _LinearMap | int] = {}
        self.vector_size = 0

    def compile(self) -> Program:
        graph, skip = self.graph, self.graph.skip
        for step in fuse_graph(graph):
            if isinstance(step, Fused):
                self._lower_fused(step)
            elif step not in graph.float32_nodes:
                self._lower_node(step)
        fields = {
            "shuffle": graph.scale,
            "output_channels": graph.output.channels,
            "weights": taps.build_skip_taps(skip, graph.scale),
            "mode": skip.radius if skip else NO_SKIP,
        }
        source = self._get_buffer(graph.residual)
        self.steps.append(
            Step(instructions.UNPACK_OUTPUT, graph.alignment, [source], fields=fields)
        )
        return assemble_program(self.steps, self.vector_size)

    def _lower_fused(self, fused: Fused) -> None:
        if not fused.output.resolution:
            self._lower_dense(fused)
        elif fused.convolution:
            self._lower_convolution(fused, fused.convolution)
        else:
            self._lower_elementwise(fused)

    def _lower_node(self, node: Node) -> None:
        if isinstance(node, nodes.PlaneMean):
            self._lower_mean(node)
        elif not node.resolution:
            raise UnsupportedGraphError(
                node, "on the CPU, vectors pass through convolutions and activations only"
            )
        elif isinstance(node, nodes.Add):  # of a vector, which gates an empty product
            vector, source = sorted(node.inputs, key=lambda operand: operand.resolution)
            self._lower_elementwise(Fused([node], gate=vector, residual=source))
        elif isinstance(node, nodes.Concatenate):
            parts = [(self._get_buffer(source), source.channels) for source in node.inputs]
            while len(parts) > 1:
                parts[:MAX_SOURCES] = [self._concatenate(parts[:MAX_SOURCES])]
            self.buffers[node] = parts[0][0]
        else:
            buffer = self._get_buffer(node.inputs[0])
            table = taps.build_resampling_taps(node, buffer.channels)
            is_maximum = isinstance(node, nodes.Pool) and node.kind == "max"
            mode = gather.MAXIMUM if is_maximum else gather.WEIGHTED_SUM
            self.buffers[node] = self._gather([buffer], table, self._get_zoom(node), mode)

    def _lower_convolution(self, fused: Fused, node: nodes.Convolution) -> None:
        sources = [self._get_buffer(source) for source in fused.sources]
        if node.size > 3 and node.padding != "zeros":
            raise UnsupportedGraphError(node, "on the CPU, a kernel above 3×3 pads with zeros only")
        if node.size == 3 and node.padding != "zeros":
            sources = [self._pad_border(source, node.padding) for source in sources]
        elif node.size == 3:
            for source in sources:
                source.needs_border = True
        weight, bias = self._get_dense_weights(node, fused.projection)
        channels = fused.output.channels
        if (
            fused.output is not self.graph.residual or fused.residual
        ):  # else only unpacking reads it
            channels = round_up_to_even(channels)
        bias, parameter = (
            arrange_outputs(array, fused.shuffle, channels)
            for array in (bias, self._get_activation_parameter(fused, len(bias)))
        )
        is_narrow = node.groups > 1 and node.weight.shape[1] <= MAX_GROUP_SIZE
        is_narrow = is_narrow and not fused.projection
        if (is_narrow or len(bias) == 1) and node.size == 3 and fused.shuffle == len(sources) == 1:
            weight = get_array(node.weight, self.arrays) if is_narrow else weight
            kind, epilogue = instructions.DIRECT, build_epilogue(1, bias, parameter)
            fields = {"weights": pad_channels(weight, channels), "tap_count": weight.shape[1]}
            fields["block_size"] = node.channels // node.groups
        else:
            if node.size <= 3:
                parts = np.split(weight, np.cumsum([n.channels for n in fused.sources])[:-1], 1)
                pairs = zip(parts, sources, strict=True)
                weight = np.hstack([pad_channels(x, source.channels, 1) for x, source in pairs])
            weight = arrange_outputs(weight, fused.shuffle, channels)
            is_signed = any(source.is_signed for source in sources)
            kind, words, epilogue = pack_convolution(weight, bias, parameter, is_signed)
            fields = {"weights": words, "block_size": words.shape[-1]}
            fields |= {"mode": node.size, "tap_count": weight.shape[1]}
        fields |= {"epilogue": epilogue, "stride": node.stride, "shuffle": fused.shuffle}
        self._emit_fused(kind, fused, self._get_zoom(node), sources, channels, fields)

    def _lower_elementwise(self, fused: Fused) -> None:
        channels = round_up_to_even(fused.output.channels)
        parameter = self._get_activation_parameter(fused, fused.output.channels)
        gain, bias = np.ones(channels, np.float32), np.zeros(channels, np.float32)
        if fused.scaling:
            weight, bias = self._get_dense_weights(fused.scaling)
            gain = weight[..., 0, 0].diagonal()
        epilogue = build_epilogue(*(pad_channels(x, channels) for x in (gain, bias, parameter)))
        sources, zoom = [*map(self._get_buffer, fused.sources)], self._get_zoom(fused.output)
        fields = {"epilogue": epilogue}
        self._emit_fused(instructions.ELEMENTWISE, fused, zoom, sources, channels, fields)

    def _emit_fused(
        self,
        kind: int,
        fused: Fused,
        zoom: int,
        sources: Sequence[Buffer],
        channels: int,
        fields: dict[str, Any],
    ) -> None:
        activation = fused.activation.kind if fused.activation else None
        fields["activation"] = _ACTIVATIONS[activation or "relu"]
        if fused.gate:
            fields["gate"] = self._get_vector(fused.gate)
        residual = self._get_buffer(fused.residual) if fused.residual else None
        target = Buffer(channels, zoom * fused.shuffle, is_signed=activation != "relu")
        self.steps.append(Step(kind, zoom, sources, target, residual, fields))
        self.buffers[fused.output] = target

    def _lower_mean(self, node: nodes.PlaneMean) -> None:
        pooled = node.source
        if pooled in self.buffers or pooled in self.graph.float32_nodes:
            source, weight = self._get_buffer(pooled), np.zeros((node.channels,) * 2 + (3, 3))
            weight[..., 1, 1], bias = np.eye(node.channels), np.zeros(node.channels, np.float32)
        else:  # a convolution that is fused with its gate, and runs later
            assert isinstance(pooled, nodes.Convolution)
            source, (weight, bias) = (
                self._get_buffer(pooled.source),
                self._get_dense_weights(pooled),
            )
        matrix = compute_mean_matrix(pad_channels(weight, source.channels, axis=1))
        self.vectors[node] = _LinearMap(source, matrix, bias)

    def _lower_dense(self, fused: Fused) -> None:
        linear = self.vectors[fused.sources[0]]
        if isinstance(linear, int):
            identity = np.eye(fused.sources[0].channels, dtype=np.float32)
            linear = _LinearMap(linear, identity, np.zeros(len(identity), np.float32))
        if fused.convolution:
            weight, bias = self._get_dense_weights(fused.convolution, fused.projection)
            matrix = np.einsum("om,mi->oi", weight[..., 0, 0], linear.matrix)
            linear = _LinearMap(linear.source, matrix, weight[..., 0, 0] @ linear.bias + bias)
        self.vectors[fused.output] = self._emit_dense(linear, fused)

    def _emit_dense(self, linear: _LinearMap, fused: Fused) -> int:
        """Return the offset of the vector."""
        if fused.activation and fused.activation.kind in ("tanh", "silu"):
            raise UnsupportedGraphError(fused.activation, "on the CPU, it takes a map only")
        offset, channels = self.vector_size, round_up_to_even(len(linear.bias))
        parameter = self._get_activation_parameter(fused, len(linear.bias))
        bias, parameter = pad_channels(linear.bias, channels), pad_channels(parameter, channels)
        fields = {
            "weights": pad_channels(linear.matrix, channels).astype(np.float32),
            "epilogue": build_epilogue(1, bias, parameter),
            "activation": _ACTIVATIONS[fused.activation.kind if fused.activation else "relu"],
            "tap_count": linear.matrix.shape[1],
            "output_channels": channels,
            "mode": offset,
        }
        if isinstance(source := linear.source, Buffer):
            source.needs_border = True
            self.steps.append(Step(instructions.SUM, source.zoom, [source]))
            self.steps.append(Step(instructions.DENSE, source.zoom, fields=fields))
        else:
            self.steps.append(Step(instructions.DENSE, 1, fields=fields | {"gate": source}))
        self.vector_size += channels
        return offset

    def _get_vector(self, node: Node) -> int:
        if not isinstance(vector := self.vectors[node], int):
            vector = self.vectors[node] = self._emit_dense(vector, Fused())
        return vector

    def _get_buffer(self, node: Node) -> Buffer:
        """Return a map's buffer. The input and its constant filters are packed on first use."""
        if node not in self.buffers:
            if isinstance(node, nodes.Convolution):
                weight, bias = self._get_dense_weights(node)
            else:
                weight = np.eye(node.channels, dtype=np.float32)[..., None, None]
                bias = np.zeros(node.channels, np.float32)
            target = self.buffers[node] = Buffer(round_up_to_even(len(bias)), self._get_zoom(node))
            table = taps.build_filter_taps(pad_channels(weight, target.channels))
            fields = {"weights": table, "tap_count": table.shape[1], "mode": node.radius}
            fields["epilogue"] = build_epilogue(1, pad_channels(bias, target.channels), 0)
            self.steps.append(Step(instructions.PACK_INPUT, target.zoom, (), target, None, fields))
        return self.buffers[node]

    def _concatenate(self, parts: Sequence[tuple[Buffer, int]]) -> tuple[Buffer, int]:
        sources, counts = zip(*parts, strict=True)
        table = taps.build_concatenation_taps(counts, [source.channels for source in sources])
        return self._gather(sources, table, sources[0].zoom, gather.WEIGHTED_SUM), sum(counts)

    def _pad_border(self, source: Buffer, padding: str) -> Buffer:
        table = taps.build_concatenation_taps([source.channels], [source.channels])
        return self._gather([source], table, source.zoom, _PADDING_MODES[padding])

    def _gather(self, sources: Sequence[Buffer], table: Floats, zoom: int, mode: int) -> Buffer:
        target, band_zoom = (
            Buffer(round_up_to_even(table.shape[1]), zoom),
            min(zoom, sources[0].zoom),
        )
        # A channel that pads the count repeats the last, so that it holds finite values.
        fields = {"weights": table.take(range(target.channels), 1, mode="clip"), "mode": mode}
        fields |= {"stride": sources[0].zoom // band_zoom, "shuffle": zoom // band_zoom}
        fields["tap_count"] = table.shape[2]
        self.steps.append(Step(instructions.GATHER, band_zoom, sources, target, None, fields))
        return target

    def _get_dense_weights(
        self, node: nodes.Convolution, projection: nodes.Convolution | None = None
    ) -> tuple[Floats, Floats]:
        weight, bias = get_dense_weights(node, self.arrays)
        if projection is None:
            return weight, bias
        matrix, offset = self._get_dense_weights(projection)
        matrix = matrix[..., 0, 0]
        return np.einsum("om,miyx->oiyx", matrix, weight), matrix @ bias + offset

    def _get_activation_parameter(self, fused: Fused, output_count: int) -> Floats:
        """Return it for each output of a convolution, which may precede a pixel shuffle."""
        if fused.activation and fused.activation.slope is not None:
            slope = get_array(fused.activation.slope, self.arrays)
            return slope.repeat(output_count // len(slope))
        return np.full(output_count, 0 if fused.activation else -np.inf, np.float32)

    def _get_zoom(self, node: Node) -> int:
        return int(node.resolution * self.graph.alignment)
