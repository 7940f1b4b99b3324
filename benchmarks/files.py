"""Real files through `sr-plugins upscale`: whether they come out right, and what they cost.

    python benchmarks/files.py DATA [formats] [speed] [overhead] [start]

DATA holds `formats`, `instruments`, `benchmarks/b100` and `microscopy/test`. `formats` reads inputs
and results with other libraries than ours: pip install pypng ngff-zarr. Times are processor time,
so the overlap of reading and writing with upscaling hides nothing.
"""

import argparse
import struct
import subprocess
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import timeit
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageOps

import sr_plugins
from sr_plugins import io
from sr_plugins.cli import main
from sr_plugins.runtime import threads

type Contents = tuple[list[Any], Any]  # images as (planes..., y, x, samples), and the pixel size

BICUBIC = sr_plugins.get("bicubic")


def upscale(source: Path, target: Path, model: str, *flags: str) -> None:
    if main(["upscale", str(source), "-o", str(target), "-m", model, "-q", "--overwrite", *flags]):
        sys.exit(f"{source} failed")


def read_with_pypng(path: Path) -> Contents:
    import png

    reader = png.Reader(bytes=path.read_bytes())
    reader.preamble()
    reader.sbit = None  # only a hint, by which pypng would shift the values
    width, height, rows, info = reader.asDirect()
    depth = info["bitdepth"]
    image = np.array(list(rows), "u2" if depth > 8 else "u1").reshape(height, width, -1)
    size = 1 / np.array(info["physical"][:2]) if "physical" in info else None
    return [image * (255 // (2**depth - 1)) if depth < 8 else image], size


def read_with_libjpeg(path: Path) -> Contents:
    pixels = imagecodecs.jpeg8_decode(path.read_bytes())
    with Image.open(path) as header:
        image = Image.frombytes(header.mode, header.size, pixels.tobytes())
        image.info = header.info
        size = 1 / np.array(header.info["dpi"]) if header.info.get("jfif_unit") else None
    return [np.atleast_3d(ImageOps.exif_transpose(image))], size


def read_with_libtiff(path: Path) -> Contents:
    """libtiff decodes the pages. tifffile reads the tags, since imagecodecs does not give them."""
    images, data = [], path.read_bytes()
    with tifffile.TiffFile(path) as file:
        for number, page in enumerate(file.pages):
            looked_up = page.photometric == 3 or page.bitspersample == 1
            if page.bitspersample == 12:
                image = page.asarray()  # no other library here unpacks these
            else:
                image = imagecodecs.tiff_decode(data, number, asrgb=looked_up)
            if looked_up:
                image = image[..., : 3 if page.photometric == 3 else 1]
            image = np.atleast_3d(np.moveaxis(image, 0, -1) if page.axes == "SYX" else image)
            composite = file.is_imagej and image.shape[2] > 1
            images += np.split(image, image.shape[2], 2) if composite else [image]
        first = file.pages.first
        size = None if first.resolution in ((1, 1), (0, 0)) else 1 / np.array(first.resolution)
        if file.is_ome:
            pixels = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
            size = (
                np.array([pixels[f"PhysicalSize{a}"] for a in "XY"])
                if "PhysicalSizeX" in pixels
                else None
            )
    return images, size


def read_with_ngff_zarr(path: Path) -> Contents:
    import ngff_zarr

    finest = ngff_zarr.from_ngff_zarr(path).images[0]
    assert tuple(finest.dims[-2:]) == ("y", "x")
    return [np.asarray(finest.data)[..., None]], np.array([finest.scale[axis] for axis in "xy"])


READERS = {
    "PNG": read_with_pypng,
    "JPEG": read_with_libjpeg,
    "TIFF": read_with_libtiff,
    "OME-Zarr": read_with_ngff_zarr,
}


def find_errors(source: Path, result: Path) -> list[str]:
    kind = io.formats.detect_format(source).name
    (before, size), (after, new_size) = map(READERS[kind], (source, result))
    found = [] if len(before) == len(after) else [f"{len(after)} images, not {len(before)}"]
    for image, enlarged in zip(before, after, strict=False):
        samples = image.shape[-1]
        colour = samples in (2, 3) or (samples == 4 and kind == "PNG")
        spread = image[..., [0, 0, 0, 1]] if samples == 2 else image
        expected = BICUBIC(spread, channel_axis=-1, rgb=colour)
        expected = expected[..., [0, 3]] if samples == 2 else expected
        is_12_bit = "12bps" in source.name or image.max() == 4095
        expected = expected.clip(0, 4095) if is_12_bit else expected
        if (enlarged.shape, enlarged.dtype) != (expected.shape, expected.dtype):
            found.append(
                f"{enlarged.shape} {enlarged.dtype}, not {expected.shape} {expected.dtype}"
            )
        elif (error := abs(enlarged - expected.astype(float)).mean()) > (kind == "JPEG") * 1.5:
            found.append(f"off by {error:.3g} on average")
    if size is not None and (new_size is None or not np.allclose(new_size, size / 2, 1e-3, 0)):
        found.append(f"pixel size {new_size}, from {size}")
    return found


def verify_formats(data: Path, scratch: Path) -> None:
    upscale(data / "formats", scratch / "formats", "bicubic", "--no-detect-labels")
    counts, right = Counter[str](), Counter[str]()
    for source in io.find([data / "formats"]):
        kind, relative_path = io.formats.detect_format(source).name, source.relative_to(data)
        found = find_errors(source, scratch / relative_path)
        counts[kind] += 1
        right[kind] += not found
        for error in found:
            print(f"  {relative_path}: {error}")
    for kind, count in counts.items():
        print(f"{kind}: {right[kind]} of {count} right")


class TimedModel(sr_plugins.Model):
    """A model that adds up its own time, so that both figures come from one run."""

    def __init__(self, name: str) -> None:
        self.model, self.seconds = sr_plugins.get(name).model, 0.0
        for name in ("scales", "channels", "reach", "thread_safe", "file", "normalization"):
            setattr(self, name, getattr(self.model, name))

    def upscale(self, plane: Any, scale: int) -> Any:
        return self.render(plane, scale, {})

    def render(self, tile: Any, scale: int, global_statistics: Any) -> Any:
        start = time.thread_time()
        result = self.model.render(tile, scale, global_statistics)
        self.seconds += time.thread_time() - start
        return result


def measure_overhead(data: Path, scratch: Path) -> None:
    photographs = [io.read(path)[0].data for path in io.find([data / "benchmarks/b100"])]
    photographs = [np.dstack([p] * 3) if p.ndim == 2 else p for p in photographs]
    photographs += [p[:, ::-1] for p in photographs]
    for suffix in ("jpg", "png"):
        (scratch / suffix).mkdir()
        for number, photograph in enumerate(photographs):
            Image.fromarray(photograph).save(scratch / suffix / f"{number}.{suffix}", quality=90)
    nuclei = [io.read(path)[0].data for path in sorted(data.glob("microscopy/test/nuclei*"))]
    corners = np.random.default_rng(0).integers(0, min(nuclei[0].shape) - 64, (2000, 2))
    stack = np.stack(
        [nuclei[n % len(nuclei)][y : y + 64, x : x + 64] for n, (y, x) in enumerate(corners)]
    )
    tifffile.imwrite(scratch / "stack.tif", stack, imagej=True, metadata={"axes": "ZYX"})
    tifffile.imwrite(scratch / "warm.tif", stack[:2], imagej=True)

    model = TimedModel("mcan-m")
    sr_plugins.register(sr_plugins.UpscalerInfo("timed", "", model.scales, lambda: model))
    for warm_up_name in ("png/0.png", "warm.tif"):
        upscale(scratch / warm_up_name, scratch / "warm", "timed")
    for name in ("jpg", "png", "stack.tif"):
        model.seconds, before = 0.0, time.process_time()
        with threads.limit_threads(1):
            upscale(scratch / name, scratch / f"large-{name}", "timed")
        model_time, total_time = model.seconds, time.process_time() - before
        print(
            f"{name}: model {model_time:.1f} s, command {total_time:.1f} s, "
            f"{total_time / model_time - 1:+.1%}",
            flush=True,
        )


def measure_speed(data: Path, scratch: Path) -> None:
    """Print our processor time and that of the underlying library, as the best of five runs."""
    import czifile
    import liffile
    import mrcfile
    import nd2
    import nibabel
    import pydicom

    def compare(name: str, ours: Callable[[], object], theirs: Callable[[], object]) -> None:
        runs = [
            [timeit(one, number=1, timer=time.process_time) for one in (ours, theirs)]
            for _ in range(5)
        ]
        our_time, their_time = np.min(runs, axis=0) * 1000
        print(f"{name}: {our_time:.1f} ms, library {their_time:.1f} ms")

    def read_lif(path: Path) -> object:
        with liffile.LifFile(path) as file:
            return [image.asarray() for image in file.images]

    def read_czi(path: Path) -> object:
        with czifile.CziFile(path) as file:
            return [scene.asarray() for scene in file.scenes.values()]

    readers: dict[str, Callable[[Path], object]] = {
        ".tif": tifffile.imread,
        ".png": lambda path: imagecodecs.png_decode(path.read_bytes()),
        ".jpg": lambda path: np.asarray(Image.open(path)),
        ".nd2": nd2.imread,
        ".czi": read_czi,
        ".lif": read_lif,
        ".map": mrcfile.read,
        ".nii": lambda path: np.array(nibabel.load(path).dataobj.get_unscaled()),
        ".dcm": lambda path: pydicom.dcmread(path).pixel_array,
    }
    photograph = io.read(io.find([data / "benchmarks/b100"])[0])[0].data
    for size, image in (
        ("small", photograph[:128, :128]),
        ("large", np.tile(photograph, (8, 8, 1))),
    ):
        options = {"compression": "zlib", "compressionargs": {"level": 1}, "predictor": True}
        writers: dict[str, Callable[[Path, Any], object]] = {
            ".ome.tif": partial(tifffile.imwrite, **options),
            ".png": lambda path, image: path.write_bytes(
                imagecodecs.png_encode(image, level=1, filter=imagecodecs.PNG.FILTER.UP)
            ),
            ".jpg": lambda path, image: Image.fromarray(image).save(
                path, quality=95, subsampling=0
            ),
        }
        for suffix, write in writers.items():
            path = scratch / f"{size}{suffix}"
            ours = partial(io.write, path, [io.Picture(image)], overwrite=True)
            compare(f"write {path.name}", ours, partial(write, path, image))
    for path in io.find([scratch, data / "instruments"]):
        if path.suffix in readers and (
            path.parent == scratch or path.suffix not in (".tif", ".png")
        ):
            compare(
                f"read {path.name}", partial(io.read, path), partial(readers[path.suffix], path)
            )


def measure_start(data: Path, scratch: Path) -> None:
    """In new processes: a small PNG, and one that declares 2^31 pixels a side."""
    import resource

    valid = imagecodecs.png_encode(np.random.default_rng(0).integers(0, 255, (128, 128, 3), "u1"))
    header = b"IHDR" + struct.pack(">II", 2**31 - 1, 2**31 - 1) + valid[24:29]
    absurd = valid[:12] + header + struct.pack(">I", zlib.crc32(header)) + valid[33:]
    for name, content, status in (("small", valid, 0), ("absurd", absurd, 1)):
        (source := scratch / f"{name}.png").write_bytes(content)
        command = [sys.executable, "-m", "sr_plugins", "upscale", source, "-o", scratch / "b.png"]
        times = []
        for _ in range(5):
            before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
            assert (
                subprocess.run([*command, "--overwrite"], capture_output=True).returncode == status
            )
            used = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])
            times.append((used, time.perf_counter() - start))
        used, wall = map(median, zip(*times, strict=True))
        print(f"{name} PNG: {used:.2f} s of processor time, {wall:.2f} s of wall time")


if __name__ == "__main__":
    parts = {
        "formats": verify_formats,
        "speed": measure_speed,
        "overhead": measure_overhead,
        "start": measure_start,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    options = parser.parse_args()
    for name in options.parts:
        with TemporaryDirectory() as directory:
            parts[name](options.data, Path(directory))
