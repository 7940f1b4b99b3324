"""Small ONNX models with seeded weights, spelled as exporters spell them."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper

from sr_plugins.engine.onnx import OnnxBuilder

WIDTH = 6  # channels, into and out of each block


class ModelBuilder(OnnxBuilder):
    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)

    def draw(self, *shape, deviation=0.3, mean=0):
        return self.add_constant(self.rng.normal(mean, deviation, shape))

    def convolve(self, x, inputs=WIDTH, outputs=WIDTH, kernel=(3, 3), gain=1, **attributes):
        inputs //= attributes.get("group", 1)
        if not attributes.keys() & {"pads", "auto_pad"}:
            attributes["pads"] = [size // 2 for size in kernel] * 2
        deviation = gain * (inputs * np.prod(kernel)) ** -0.5
        weight = self.draw(outputs, inputs, *kernel, deviation=deviation)
        return self.add_node(
            "Conv", x, weight, self.draw(outputs, deviation=gain / 9), **attributes
        )

    def enlarge(self, x, factor, mode="nearest", **attributes):
        scales = self.add_constant([1, 1, factor, factor])
        return self.add_node("Resize", x, "", scales, mode=mode, **attributes)

    def reshape(self, x, *parts):
        """A part is a number or a tensor with one element."""
        parts = [part if isinstance(part, str) else self.add_integers([part]) for part in parts]
        return self.add_node("Reshape", x, self.add_node("Concat", *parts, axis=0))

    def get_side(self, x, axis, operator="Mul", factor=1):
        side = self.add_node("Shape", x, start=axis, end=axis + 1)
        return self.add_node(operator, side, self.add_integers([factor]))

    def finish(self, shape, element_type=TensorProto.FLOAT):
        source = helper.make_tensor_value_info("x", element_type, shape)
        return self.build_model(
            "test", source, helper.make_tensor_value_info("y", element_type, None)
        )


def shuffle_by_reshaping(b, x):
    height, width = b.get_side(x, 2), b.get_side(x, 3)
    y = b.reshape(b.convolve(x, outputs=4 * WIDTH), -1, WIDTH, 2, 2, height, width)
    y = b.add_node("Transpose", y, perm=[0, 1, 4, 2, 5, 3])
    y = b.reshape(y, 0, WIDTH, b.get_side(x, 2, "Mul", 2), b.get_side(x, 3, "Mul", 2))
    return b.convolve(y, strides=[2, 2])


def unshuffle_by_reshaping(b, x):
    height, width = b.get_side(x, 2, "Div", 2), b.get_side(x, 3, "Div", 2)
    y = b.add_node(
        "Transpose", b.reshape(x, 1, WIDTH, height, 2, width, 2), perm=[0, 1, 3, 5, 2, 4]
    )
    return b.enlarge(b.convolve(b.reshape(y, 1, -1, height, width), 4 * WIDTH), 2, "linear")


def apply_transposed(b, x, size, stride, start, end):
    options = {"strides": [stride] * 2, "pads": [start] * 2 + [end] * 2}
    options["output_padding"] = [stride + start + end - size] * 2
    y = b.add_node(
        "ConvTranspose", x, b.draw(WIDTH, 1, size, size, deviation=0.1), b.draw(1), **options
    )
    return b.convolve(y, 1, kernel=(stride, stride), strides=[stride] * 2, pads=[0] * 4)


def apply_span_attention(b, x):
    y = b.convolve(x)
    gate = b.add_node("Sub", b.add_node("Sigmoid", y), b.add_constant(0.5))
    return b.add_node("Mul", b.add_node("Add", x, y), gate)


def apply_dense_block(b, x):
    parts = [x]
    for count in range(WIDTH, WIDTH + 12, 3):
        joined = b.add_node("Concat", *parts, axis=1)
        parts.append(b.add_node("LeakyRelu", b.convolve(joined, count, 3), alpha=0.2))
    y = b.convolve(b.add_node("Concat", *parts, axis=1), WIDTH + 12)
    return b.add_node("Add", b.add_node("Mul", y, b.add_constant(0.2)), x)


def apply_channel_attention(b, x):
    mean = b.add_node("ReduceMean", x, b.add_integers([-1, -2]))
    logits = b.convolve(mean, kernel=(1, 1), gain=8)
    return b.add_node("Mul", x, b.add_node("Sigmoid", logits))


def apply_with_channels_last(b, x):
    y = b.add_node("Add", b.add_node("Transpose", x, perm=[0, 2, 3, 1]), b.draw(WIDTH))
    return b.add_node("Transpose", b.add_node("Relu", y), perm=[0, 3, 1, 2])


def swap_channels(b, x):
    ends = (b.add_integers([n]) for n in (2, 99, 1))
    head = b.add_node("Gather", x, b.add_integers([1, 0]), axis=1)
    return b.add_node("Concat", b.add_node("Slice", x, *ends), head, axis=1)


def convolve_padded(b, x, mode):
    padded = b.add_node("Pad", x, b.add_integers([0, 0, 1, 1] * 2), mode=mode)
    return b.convolve(padded, pads=[0] * 4)


BLOCKS = {
    "9x9": lambda b, x: b.convolve(x, kernel=(9, 9)),
    "5x5 to one channel": lambda b, x: b.convolve(
        b.convolve(b.convolve(x, outputs=32), 32, 1, (5, 5)), 1
    ),
    "1x3": lambda b, x: b.convolve(x, kernel=(1, 3)),
    "even kernel": lambda b, x: b.convolve(x, kernel=(4, 4), auto_pad="SAME_LOWER"),
    "dilated": lambda b, x: b.convolve(x, dilations=[2, 2], pads=[2] * 4),
    "grouped": lambda b, x: b.add_node("Mul", b.convolve(x, group=3), b.draw(WIDTH, 1, 1)),
    "linear chain": lambda b, x: b.convolve(
        b.convolve(b.convolve(x, kernel=(1, 1))), kernel=(1, 1)
    ),
    "reflect": lambda b, x: convolve_padded(b, b.add_node("Sub", b.draw(1), x), "reflect"),
    "edge": lambda b, x: convolve_padded(b, b.add_node("Div", x, b.add_constant(-2)), "edge"),
    "transposed 9x9": lambda b, x: apply_transposed(b, x, 9, 3, 4, 4),
    "transposed 4x4": lambda b, x: apply_transposed(b, x, 4, 2, 1, 1),
    "transposed 3x3": lambda b, x: apply_transposed(b, x, 3, 2, 0, 1),
    "nearest": lambda b, x: b.convolve(b.convolve(b.enlarge(x, 3)), strides=[3, 3]),
    "reshaped shuffle": shuffle_by_reshaping,
    "reshaped unshuffle": unshuffle_by_reshaping,
    "phases first": lambda b, x: b.add_node(
        "DepthToSpace", b.convolve(b.add_node("SpaceToDepth", x, blocksize=2), 24, 24), blocksize=2
    ),
    "pool": lambda b, x: b.enlarge(
        b.add_node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2]), 2
    ),
    "prelu": lambda b, x: b.add_node("PRelu", b.convolve(x), b.draw(1, WIDTH, 1, 1)),
    "silu": lambda b, x: b.add_node("Mul", b.add_node("Sigmoid", x), x),
    "tanh": lambda b, x: b.add_node("Sub", x, b.add_node("Tanh", b.add_node("Neg", x))),
    "clip": lambda b, x: b.add_node("Clip", x, b.add_constant(-0.2), b.add_constant(0.3)),
    "batch norm": lambda b, x: b.add_node(
        "BatchNormalization", b.convolve(x), *(b.draw(WIDTH, mean=m) for m in (1, 0, 0, 3))
    ),
    "spatial attention": lambda b, x: b.add_node("Mul", x, b.convolve(x, outputs=1)),
    "span attention": apply_span_attention,
    "dense block": apply_dense_block,
    "channel attention": apply_channel_attention,
    "channels last": apply_with_channels_last,
    "slices": swap_channels,
}


def apply_erf(b, x):
    """An operator that the engine lacks."""
    return b.add_node("Erf", x)


def add_network(b, blocks, x="x", channels=3, scale=2, gain=0.1):
    """Add a residual over nearest-neighbor interpolation."""
    y = b.convolve(x, channels)
    for block in blocks:
        y = BLOCKS.get(block, block)(b, y)
    y = b.convolve(y, outputs=channels * scale**2, gain=gain)
    y = b.add_node("DepthToSpace", y, blocksize=scale, mode="CRD")
    return b.add_node("Add", y, b.enlarge(x, scale))


def build_network(blocks=("prelu",), seed=0, channels=3, size=("h", "w"), **options):
    builder = ModelBuilder(seed)
    add_network(builder, blocks, channels=channels, **options)
    return builder.finish([1, channels, *size])


def save_model(model, directory, name="model.onnx", **options):
    onnx.save(model, directory / name, **options)
    return directory / name


def run_onnx(model, array):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return session.run(None, {"x": array})[0]


def run_on_image(model, image):
    """Map (height, width, channels) to the same layout, in the network's own units."""
    return run_onnx(model, image.transpose(2, 0, 1)[None].astype("f4"))[0].transpose(1, 2, 0)


def measure_psnr(actual, expected, peak=255):
    assert actual.shape == expected.shape
    return -10 * np.log10(np.mean(np.square((actual - expected) / peak)) + 1e-20)
