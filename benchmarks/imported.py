"""Time imported networks beside OpenVINO and ONNX Runtime, and compare their results.

    python benchmarks/imported.py [MODEL.onnx ...]

Without files, it builds six architectures with seeded weights. Needs `pip install openvino`.
"""

import argparse
import time
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import torch
from peers import PEERS, build_onnx_runtime, build_openvino
from spandrel.architectures import ESRGAN, SPAN, Compact
from timing import create_photograph, time_in_turns
from torch import nn

import sr_plugins
from sr_plugins.models.imported import onnx_file
from sr_plugins.models.imported.tracing import trace_network
from sr_plugins.runtime.threads import limit_threads


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def create_convolution(inputs: int, outputs: int, size: int = 3) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, size, padding=size // 2)


def build_edsr() -> nn.Module:
    """Lim et al.'s baseline at ×2: 16 blocks of 64 channels."""
    conv = create_convolution
    blocks = [Residual(conv(64, 64), nn.ReLU(), conv(64, 64)) for _ in range(16)]
    body, tail = Residual(*blocks, conv(64, 64)), [conv(64, 256), nn.PixelShuffle(2), conv(64, 3)]
    return nn.Sequential(conv(3, 3, 1), conv(3, 64), body, *tail, conv(3, 3, 1))


def build_fsrcnn() -> nn.Module:
    """Dong et al.'s FSRCNN(56, 12, 4) at ×3."""
    shapes = [(1, 56, 5), (56, 12, 1), *[(12, 12, 3)] * 4, (12, 56, 1)]
    layers = [layer for s in shapes for layer in (create_convolution(*s), nn.PReLU(s[1]))]
    return nn.Sequential(*layers, nn.ConvTranspose2d(56, 1, 9, 3, 4, 2))


def build_espcn() -> nn.Module:
    """Shi et al.'s network at ×3."""
    conv = create_convolution
    hidden = [conv(1, 64, 5), nn.Tanh(), conv(64, 32), nn.Tanh()]
    return nn.Sequential(*hidden, conv(32, 9), nn.PixelShuffle(3))


ARCHITECTURES = {
    "Compact": (lambda: Compact.Compact(num_conv=16, upscale=4), 3),
    "SPAN": (lambda: SPAN.SPAN(num_in_ch=3, num_out_ch=3, upscale=4), 3),
    "RRDB": (lambda: ESRGAN.ESRGAN(num_blocks=6, scale=4), 3),
    "EDSR": (build_edsr, 3),
    "FSRCNN": (build_fsrcnn, 1),
    "ESPCN": (build_espcn, 1),
}


def write_seeded_model(name: str, directory: Path) -> Path:
    build, channels = ARCHITECTURES[name]
    torch.manual_seed(0)
    model = trace_network(build().eval(), torch.zeros(1, channels, 8, 8))
    model = onnx.compose.add_prefix(model, "seeded/")
    onnx.save(model, path := directory / f"{name}.onnx")
    return path


def compare_runtimes(path: Path, size: str, rounds: int, thread_count: int) -> float:
    """Print a row of the table, and return the ratio to OpenVINO at its fastest precision."""
    upscaler = sr_plugins.get(path)
    image = create_photograph(size, "colour" if upscaler.model.channels == (3,) else "grey")
    batch = np.ascontiguousarray(np.atleast_3d(image).transpose(2, 0, 1)[None] / np.float32(255))
    model = onnx_file.load_onnx_model(upscaler.model.file)
    for dimension, length in zip(
        model.graph.input[0].type.tensor_type.shape.dim, batch.shape, strict=True
    ):
        dimension.dim_value = length
    model.graph.node[0].input[0] = model.graph.input[0].name = "image"
    content, precisions = model.SerializeToString(), [p[9:] for p in PEERS if "OpenVINO" in p]
    runs = {p: build_openvino(content, batch, thread_count, p) for p in precisions}
    runs |= {"runtime": build_onnx_runtime(content, batch, thread_count)}
    runs |= {"ours": lambda: upscaler(image)}
    results = {name: run() for name, run in runs.items()}  # also the warm-up
    expected = 255 * results["runtime"][0].transpose(1, 2, 0).clip(0, 1)
    error = np.atleast_3d(upscaler(image, dtype="f4")).clip(0, 255) - expected
    # On one thread, processor time ignores other programs.
    seconds = time_in_turns(
        runs, rounds, time.process_time if thread_count == 1 else time.perf_counter
    )
    openvino = min(seconds[precision] for precision in precisions)
    cells = [f"{1000 * x:.1f}" for x in (seconds["ours"], openvino, seconds["runtime"])]
    cells += [
        f"{openvino / seconds['ours']:.2f}",
        f"{10 * np.log10(255**2 / np.mean(error**2)):.0f}",
    ]
    print("|", " | ".join([path.stem, size, upscaler.model.backend, *cells]), "|", flush=True)
    return openvino / seconds["ours"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(ARCHITECTURES))
    parser.add_argument("--sizes", nargs="+", default=["101x75", "320x240"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    print("| Network | Input | Back end | Ours, ms | OpenVINO | ONNX Runtime | Ratio | dB |")
    with TemporaryDirectory() as directory, limit_threads(options.threads):
        paths = [
            write_seeded_model(name, Path(directory)) if name in ARCHITECTURES else Path(name)
            for name in options.models
        ]
        ratios = [
            compare_runtimes(path, size, options.rounds, options.threads)
            for path in paths
            for size in options.sizes
        ]
    print(f"Geometric mean of the ratios: {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
