"""bioimage.io packages, against their steps written out with NumPy."""

import zipfile

import numpy as np
import pytest
import yaml
from onnx_models import build_network, measure_psnr, run_on_image

import sr_plugins

NETWORK = build_network(channels=1, gain=0.3)
AXES = [{"type": "batch"}, {"type": "channel"}, *({"type": "space", "id": a} for a in "yx")]


def write_package(directory, preprocessing=(), postprocessing=(), **fields):
    description = {
        "inputs": [{"id": "raw", "axes": AXES, "preprocessing": list(preprocessing)}],
        "outputs": [{"axes": "bcyx", "postprocessing": list(postprocessing)}],
        "weights": {"onnx": {"source": "weights.onnx"}},
    }
    (directory / "rdf.yaml").write_text(yaml.safe_dump(description | fields))
    (directory / "weights.onnx").write_bytes(NETWORK.SerializeToString())
    with zipfile.ZipFile(directory / "package.zip", "w") as archive:
        for name in "rdf.yaml", "weights.onnx":
            archive.write(directory / name, name)
    return directory / "package.zip"


def run_normalized(image, zero, unit):
    return run_on_image(NETWORK, (image[..., None] - zero) / unit)[..., 0] * unit + zero


def run_in_percentiles(image):
    low, high = np.percentile(image, [2, 99])
    return run_normalized(image, low, high - low)


def match_moments(image):
    result = run_normalized(image, image.mean(), image.std())
    return (result - result.mean()) / result.std() * image.std() + image.mean()


@pytest.mark.parametrize(
    ("preprocessing", "postprocessing", "compute_expected"),
    [
        (
            [{"id": "scale_range", "kwargs": {"min_percentile": 2, "max_percentile": 99}}],
            [{"id": "ensure_dtype", "kwargs": {"dtype": "float32"}}],
            run_in_percentiles,
        ),
        (
            [{"name": "zero_mean_unit_variance", "kwargs": {"mean": 900, "std": [500]}}],
            [{"name": "scale_linear", "kwargs": {"gain": 500, "offset": 1000}}],
            lambda image: run_normalized(image, 900, 500) + 100,
        ),
        (
            [{"id": "zero_mean_unit_variance", "kwargs": {"axes": ["y", "x"], "eps": "1e-6"}}],
            [{"id": "scale_mean_variance", "kwargs": {"reference_tensor": "raw"}}],
            match_moments,
        ),
        (
            [
                {"id": "clip", "kwargs": {"max": 1500}},
                {"id": "scale_linear", "kwargs": {"gain": 1e-3}},
            ],
            [],
            lambda image: run_normalized(np.minimum(image, 1500), 0, 1000),
        ),
    ],
)
def test_the_stated_steps_apply(
    preprocessing, postprocessing, compute_expected, photograph, tmp_path
):
    image = 8 * photograph[..., 0].astype("u2") + 500
    path = write_package(tmp_path, preprocessing, postprocessing)
    for source in path, tmp_path / "rdf.yaml":
        actual = sr_plugins.get(source)(image, dtype="f4")
        assert measure_psnr(actual, compute_expected(image.astype(float)).clip(0), 2040) > 60


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"weights": {"torchscript": {}}}, "no ONNX weights, but only 'torchscript'"),
        ({"weights": {"onnx": {"source": "../weights.onnx"}}}, "not in the package|outside its"),
        ({"weights": {"onnx": {"source": "weights.onnx", "sha256": "0"}}}, "checksum"),
        ({"inputs": [{"axes": "bczyx"}]}, "not those of a 2D image"),
        ({"inputs": [{}]}, "lacks 'axes'"),
        ({"inputs": 3}, "not that of a bioimage.io model"),
        ({"preprocessing": [{"id": "custom"}]}, "step 'custom'"),
    ],
)
def test_a_bad_description_is_refused(fields, message, tmp_path):
    for path in write_package(tmp_path, **fields), tmp_path / "rdf.yaml":
        with pytest.raises(sr_plugins.SRError, match=message):
            sr_plugins.get(path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: !!python/object/apply:os.getcwd []", "not plain YAML"),
        ("a: &a [*a]", "not plain YAML"),
        (
            "- &0 [x]\n" + "".join(f"- &{n + 1} [*{n}, *{n}]\n" for n in range(40)),
            "expands to over",
        ),
        (" " * 300_000, "300,000 bytes"),
    ],
    ids=range(4),
)
def test_hostile_yaml_is_refused(text, message, tmp_path):
    with zipfile.ZipFile(tmp_path / "package.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("rdf.yaml", text)
    with pytest.raises(sr_plugins.SRError, match=message):
        sr_plugins.get(tmp_path / "package.zip")
