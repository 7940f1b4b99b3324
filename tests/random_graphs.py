"""Seeded graphs, and their comparison with the PyTorch back end in float64."""

import numpy as np
import torch

from sr_plugins.engine.analysis import Graph
from sr_plugins.engine.backward.function import KernelInterpreter, get_crop_multiple
from sr_plugins.engine.cpu.engine import CpuEngine
from sr_plugins.engine.graph import (
    Activation,
    Input,
    Parameter,
    PixelShuffle,
    PixelUnshuffle,
    PlaneMean,
    Pool,
    Resize,
    concatenate,
    convolve,
)
from sr_plugins.engine.pytorch import Interpreter


def apply_prelu(name, x):
    return Activation(x, "prelu", Parameter(f"{name}.slope", (x.channels,)))


def convolve_same(name, x, size=3, **options):
    return convolve(name, x, x.channels, size, **options)


def apply_gate(name, x, kind):
    squeezed = Activation(convolve(f"{name}_squeeze", PlaneMean(x), 3, 1))
    return Activation(convolve(f"{name}_excite", squeezed, x.channels, 1), kind) * x


# Each takes a name and a node with 6 channels, and returns such a node of the same resolution.
BLOCKS = {
    "3x3": convolve_same,
    "1x1": lambda n, x: convolve_same(n, x, 1),
    "2x2": lambda n, x: PixelShuffle(convolve(n, x, 24, 2), 2),
    "5x5": lambda n, x: x + convolve_same(n, x, 5),
    "9x9 odd channels": lambda n, x: apply_prelu(n, convolve(n, convolve(f"{n}a", x, 3, 1), 6, 9)),
    "7x7 shuffle": lambda n, x: PixelShuffle(convolve(n, Pool(x, 2), 24, 7), 2),
    "channel scaling": lambda n, x: x + convolve_same(n, x, 1, groups=6),
    "scaled product": lambda n, x: Activation(convolve_same(n, x * x, 1, groups=6), "tanh"),
    "tanh silu": lambda n, x: Activation(Activation(x, "tanh") + x, "silu"),
    "dense block": lambda n, x: convolve(
        n, concatenate(x, *(convolve(f"{n}_{k}", x, k, 1) for k in range(1, 5))), 6
    ),
    "odd channels": lambda n, x: convolve(n, Activation(convolve(f"{n}a", x, 5)), 6),
    "one channel": lambda n, x: convolve(n, convolve(f"{n}a", x, 1), 6, 1),
    "depthwise": lambda n, x: convolve_same(n, x, groups=6),
    "unequal groups": lambda n, x: convolve(n, convolve(f"{n}a", x, 15, groups=3), 6, groups=3),
    "1x1 groups": lambda n, x: convolve_same(n, x, 1, groups=2),
    "replicate": lambda n, x: convolve_same(n, x, padding="replicate"),
    "reflect": lambda n, x: convolve_same(n, x, padding="reflect"),
    "relu": lambda n, x: Activation(x),
    "prelu": lambda n, x: apply_prelu(n, convolve_same(n, x)),
    "1x1 prelu": lambda n, x: apply_prelu(n, convolve_same(n, x, 1)),
    "sigmoid": lambda n, x: Activation(convolve_same(n, x), "sigmoid"),
    "softsign": lambda n, x: Activation(x, "softsign"),
    "residual": lambda n, x: x + convolve_same(n, x),
    "residual relu": lambda n, x: Activation(convolve_same(n, x) + x),
    "residual prelu": lambda n, x: apply_prelu(n, convolve_same(n, x) + x),
    "two branches": lambda n, x: convolve_same(n, x) + convolve_same(f"{n}a", x, 1),
    "double": lambda n, x: x + x,
    "product": lambda n, x: x * Activation(convolve_same(n, x), "sigmoid"),
    "concatenate": lambda n, x: convolve(n, concatenate(x, convolve_same(f"{n}a", x)), 6),
    "concatenate 2x2": lambda n, x: PixelShuffle(
        convolve(n, concatenate(x, Activation(x)), 24, 2), 2
    ),
    "concatenate unequal": lambda n, x: convolve(
        n, concatenate(x, *(convolve(f"{n}_{k}", x, k, 1) for k in range(1, 10))), 6, 1
    ),
    "shuffle": lambda n, x: Pool(PixelShuffle(convolve(n, x, 54), 3), 3),
    "shuffle relu": lambda n, x: Pool(PixelShuffle(Activation(convolve(n, x, 24, 1)), 2), 2),
    "shuffle prelu": lambda n, x: Pool(apply_prelu(n, PixelShuffle(convolve(n, x, 24), 2)), 2),
    "prelu shuffle": lambda n, x: Pool(PixelShuffle(apply_prelu(n, convolve(n, x, 24)), 2), 2),
    "shuffle residual": lambda n, x: Activation(x + PixelShuffle(convolve(n, Pool(x, 2), 24), 2)),
    "unshuffle": lambda n, x: Resize(convolve(n, PixelUnshuffle(x, 2), 6, 1), 2, "nearest"),
    "shuffle alone": lambda n, x: PixelShuffle(apply_prelu(n, PixelUnshuffle(x, 2)), 2),
    "max pool": lambda n, x: Resize(Pool(x, 2, "max"), 2, "bilinear"),
    "bicubic": lambda n, x: Resize(Pool(x, 2), 2, "bicubic"),
    "gate": lambda n, x: apply_gate(n, x, "sigmoid"),
    "gated convolution": lambda n, x: x + apply_gate(n, convolve_same(n, x), "softsign"),
    "gated depthwise": lambda n, x: x + apply_gate(n, convolve_same(n, x, groups=6), "sigmoid"),
    "gate from elsewhere": lambda n, x: convolve_same(n, x, 1) * apply_prelu(n, PlaneMean(x)),
    "add mean": lambda n, x: x + PlaneMean(Activation(Pool(x, 2))),
}


def build_graph(block_names, channels=1, scale=2, skip="bilinear"):
    image = Input(channels)
    x = convolve("first", image, 6)
    for index, name in enumerate(block_names):
        x = BLOCKS[name](f"block{index}", x)
    output = PixelShuffle(convolve("last", x, channels * scale**2), scale)
    return Graph(output + Resize(image, scale, skip) if skip else output)


def draw_graph(rng):
    names = rng.choice(list(BLOCKS), rng.integers(2, 6)).tolist()
    skip = [None, "nearest", "bilinear", "bicubic"][rng.integers(4)]
    return build_graph(names, int(rng.integers(1, 4)), int(rng.integers(1, 5)), skip)


def draw_arrays(graph, rng, gain=1):
    """Weights keep the variance; biases and slopes are large enough to matter."""
    return {
        name: gain
        * rng.normal(0, np.prod(shape[1:]) ** -0.5 if shape[1:] else 0.6, shape).astype("f4")
        for name, shape in graph.parameter_shapes.items()
    }


def draw_image(rng, *shape):
    """Noise on a ramp, so that neither a shift nor a wrong border averages out."""
    ramp = np.indices(shape[-2:]).sum(0) / sum(shape[-2:])
    return (rng.random(shape) + ramp - 0.7).astype("f4")


def run_reference(graph, arrays, plane):
    (_, height, width), alignment = plane.shape, graph.alignment
    padded = np.pad(plane, [(0, 0), (0, -height % alignment), (0, -width % alignment)], "symmetric")
    parameters = {name: torch.tensor(array).double() for name, array in arrays.items()}
    result = Interpreter(graph).run(torch.tensor(padded).double()[None], parameters)
    return result[0, :, : height * graph.scale, : width * graph.scale].numpy()


def measure_forward_error(graph, rng, height, width):
    """Return the largest error, relative to the result's largest magnitude."""
    arrays, plane = draw_arrays(graph, rng), draw_image(rng, graph.input.channels, height, width)
    expected, (actual, _) = run_reference(graph, arrays, plane), CpuEngine(graph, arrays).run(plane)
    assert actual.shape == expected.shape
    return abs(actual - expected).max() / abs(expected).max()


def measure_gradient_errors(graph, arrays, rng, crop_count):
    """Return each parameter's relative error, on the second use of the same memory."""
    kernels, side = KernelInterpreter(graph), get_crop_multiple(graph)
    for _ in range(2):
        crops = torch.tensor(draw_image(rng, crop_count, graph.input.channels, 2 * side, 3 * side))
        gradients = []
        for interpreter, dtype in (kernels, torch.float32), (Interpreter(graph), torch.float64):
            tensors = {k: torch.tensor(arrays[k], dtype=dtype) for k in graph.parameter_shapes}
            parameters = {name: tensor.requires_grad_() for name, tensor in tensors.items()}
            interpreter.run(crops.to(dtype), parameters).square().mean().backward()
            gradients.append({name: tensor.grad for name, tensor in parameters.items()})
    actual, expected = gradients
    return {k: float((actual[k] - v).norm() / (v.norm() + 1e-12)) for k, v in expected.items()}
