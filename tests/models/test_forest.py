import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from skimage import data

import sr_plugins
from sr_plugins.errors import ModelError
from sr_plugins.models.weights import get_weights_path
from sr_plugins.runtime import threads
from sr_plugins.training.forest.__main__ import main
from sr_plugins.training.forest.recipes import RECIPES

PHOTOGRAPH = data.astronaut()[:192, 128:320]
PLANE = (data.camera()[100:164, 200:272] / 255).astype(np.float32)[None]
SINGLE_AND_CASCADE = ["forest-agr", "forest-cascade"]


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_each_forest_beats_the_simpler_one(scale):
    gain = {name[7:]: sr_plugins.evaluate(name, PHOTOGRAPH, scale).mean.gain for name in RECIPES}
    assert 0.5 < gain["rf"] < gain["adrf"] < min(gain["gr"], gain["agr"])
    assert gain["cascade"] > max(gain["gr"], gain["agr"])


@pytest.mark.parametrize("name", RECIPES)
def test_the_files_stay_small(name):
    assert get_weights_path(name).stat().st_size <= (10e6 if name == "forest-cascade" else 5e6)


@pytest.mark.parametrize("name", SINGLE_AND_CASCADE)
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_pixels_outside_receptive_field_have_no_effect(name, scale):
    model, changed = sr_plugins.get(name).model, PLANE.copy()
    changed[:, 32:] = np.random.default_rng(0).random(changed[:, 32:].shape)
    rows = (32 - model.reach) * scale
    first, second = (model.upscale(plane, scale)[:, :rows] for plane in (PLANE, changed))
    np.testing.assert_allclose(first, second, atol=1e-6)


def test_cascade_is_equivariant_to_flips_transposition_and_inversion():
    model = sr_plugins.get("forest-cascade").model
    result = model.upscale(PLANE, 3)
    for transform in (lambda p: p[:, ::-1], lambda p: p.swapaxes(1, 2), lambda p: 1 - p):
        difference = abs(model.upscale(transform(PLANE).copy(), 3) - transform(result))[
            :, 24:-24, 24:-24
        ]
        assert difference.mean() < 1e-4


@pytest.mark.parametrize("name", SINGLE_AND_CASCADE)
def test_threads_and_pickling_change_nothing(name):
    upscaler = sr_plugins.get(name)
    with threads.limit_threads(1):
        single_threaded = pickle.loads(pickle.dumps(upscaler))(PLANE)
    np.testing.assert_array_equal(upscaler(PLANE), single_threaded)


def test_upscaling_does_not_import_scikit_learn():
    code = (
        "import sys, numpy, sr_plugins; sr_plugins.get('forest-agr')(numpy.eye(20));"
        "sys.exit('sklearn' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("array", "corrupt"),
    [
        ("pairs", lambda a: a + 200),
        ("pairs", lambda a: a[:, :32]),
        ("pairs", lambda a: a.astype(np.int8)),
        ("thresholds", lambda a: a[:, :48]),
        ("thresholds", lambda a: a * np.nan),
        ("thresholds", lambda a: a + np.inf),
        ("leaves", lambda a: a[:-1]),
        ("leaves", lambda a: a[:, :-1]),
        ("leaves", lambda a: a[..., :16]),
        ("peaks", lambda a: a + np.inf),
        ("projection", lambda a: a[:81]),
        ("projection", lambda a: a[:16]),
        ("projection", lambda a: a[:, :5]),
        ("basis", lambda a: a[:25]),
        ("centre", lambda a: a[:0]),
    ],
)
def test_a_file_with_a_good_checksum_and_bad_arrays_is_refused(tmp_path, array, corrupt):
    file, key = sr_plugins.get("forest-agr").model.file, f"x2.0.{array}"
    replace(file, arrays=file.arrays | {key: corrupt(file.arrays[key])}).write(tmp_path / "bad")
    with pytest.raises(ModelError, match="damaged"):
        sr_plugins.get(tmp_path / "bad")


@pytest.mark.parametrize(
    "change",
    [
        {"scales": (2, 5)},
        {"scales": ()},
        {"settings": {"x2": []}},
        {"settings": {"x2": [{"softness": 0.5}]}},
        {"settings": {"x2": [{"softness": "soft"}]}},
    ],
)
def test_a_header_that_does_not_fit_the_arrays_is_refused(tmp_path, change):
    file = sr_plugins.get("forest-agr").model.file
    replace(file, header=replace(file.header, **{"scales": (2,)} | change)).write(tmp_path / "bad")
    with pytest.raises(ModelError, match="damaged"):
        sr_plugins.get(tmp_path / "bad")


def test_the_trainer_of_the_built_in_forests(tmp_path):
    Image.fromarray(data.camera()[50:306, 150:406]).save(picture := tmp_path / "camera.png")
    arguments = ["--images", picture, "--pyramid", picture, "--output", tmp_path]
    main(["forest-rf", "--patches", "20000", *map(str, arguments)])
    upscaler = sr_plugins.get(tmp_path / "forest-rf.safetensors")
    assert upscaler.scales == (2, 3, 4)
    assert sr_plugins.evaluate(upscaler, PHOTOGRAPH, 3).mean.gain > 0.2
