"""The public call beside PyTorch, ONNX Runtime and OpenVINO, all interleaved in one run.

python benchmarks/speed.py                 # the MCANs: about twelve minutes
python benchmarks/speed.py --models restore --sizes 640x360 --scales 1 2 --kinds camera
"""

import argparse
from functools import partial
from itertools import product
from statistics import geometric_mean

import numpy as np
from timing import create_photograph, time_in_turns

import sr_plugins
from sr_plugins.runtime import threads

_SIZES = "64x64", "203x157", "640x360", "1023x1001", "2048x2048"
_MAX_OUTPUT = 4096**2  # pixels; beyond this, the peers' maps outgrow a laptop's memory
_LARGE = 500_000  # pixels, from which there is one round, with only the peers that can win
_ELIMINATION_RATIO = 1.3  # to the fastest peer of the same precision, at the previous size


def create_image(size: str, kind: str) -> np.ndarray:
    """`camera` is a 16-bit plane with shot noise."""
    if kind != "camera":
        return create_photograph(size, kind)
    counts = np.random.default_rng(0).poisson(create_photograph(size, "grey") / 2)
    return (100 + 8 * counts).astype(np.uint16)


def time_contenders(
    upscaler: sr_plugins.Upscaler, size: str, scale: int, names: list[str], kinds: list[str]
) -> dict[str, float]:
    """Return the seconds of each peer, and ours on each kind of image.

    A color network costs the peers as much on gray. A gray network is timed on one channel.
    """
    from peers import build_peers

    planes = create_photograph(size, "colour").transpose(2, 0, 1) / np.float32(255)
    planes = np.ascontiguousarray(planes[: max(upscaler.model.channels)])
    peers = build_peers(names, upscaler, planes, scale, threads.get_thread_count())
    expected = upscaler(planes, scale, channel_axis=0, rgb=len(planes) == 3, in_range=(0, 1))
    for name, run in peers.items():  # also warms them up
        actual = run()[0, :, : expected.shape[1], : expected.shape[2]]
        if (error := 255 * np.abs(actual - expected).mean()) > 1:
            raise SystemExit(f"{name} computes something else: {error:.1f} levels off")
    ours = {kind: partial(upscaler, create_image(size, kind), scale) for kind in kinds}
    for kind in kinds:
        upscaler(create_image("64x64", kind), scale)
    return time_in_turns(ours | peers, 3 if _count_pixels(size) < _LARGE else 1)


def _count_pixels(size: str) -> int:
    width, height = map(int, size.split("x"))
    return width * height


def _get_best_time(seconds: dict[str, float], precision: str) -> float:
    return min(time for name, time in seconds.items() if " " in name and precision in name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", default=["mcan", "mcan-m", "mcan-s", "mcan-t"])
    add("--sizes", nargs="+", default=_SIZES)
    add("--scales", nargs="+", type=int, default=[2, 4])
    add("--kinds", nargs="+", choices=["grey", "colour", "camera"], default=["grey", "colour"])
    add("--peers", default="", help="only those whose name contains this")
    options = parser.parse_args()
    from peers import PEERS  # deferred, so that --help needs no OpenVINO

    print(f"{threads.get_thread_count()} threads. Each peer's time is given as a multiple of ours.")
    ratios: dict[str, list[float]] = {"f32": [], "": []}
    for model, scale in product(options.models, options.scales):
        names, seconds = [peer for peer in PEERS if options.peers in peer], {}
        for size in options.sizes:
            if _count_pixels(size) * scale**2 > _MAX_OUTPUT:
                continue
            if seconds and _count_pixels(size) >= _LARGE:
                best = {name: _get_best_time(seconds, name.split()[-1]) for name in names}
                names = [name for name in names if seconds[name] < _ELIMINATION_RATIO * best[name]]
            seconds = time_contenders(sr_plugins.get(model), size, scale, names, options.kinds)
            for kind in options.kinds:
                for precision, values in ratios.items():
                    values.append(_get_best_time(seconds, precision) / seconds[kind])
                row = ", ".join(f"{name} {seconds[name] / seconds[kind]:.2f}" for name in names)
                print(
                    f"{model} x{scale} {size} {kind}: {1000 * seconds[kind]:.1f} ms;  {row}",
                    flush=True,
                )
    for precision, values in ratios.items():
        summary = f"geometric mean {geometric_mean(values):.2f}, minimum {min(values):.2f}"
        print(f"Over the fastest peer in {precision or 'any precision'}: {summary}")


if __name__ == "__main__":
    main()
