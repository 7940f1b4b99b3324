import json
import pickle
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from upscaling import JSON_VALUES, MUTATIONS

import sr_plugins
from sr_plugins.core.record import Record

tiny = sr_plugins.get("mcan-t")
FORMAT_1 = Path(__file__).parent / "released/format-1/mcan-t.safetensors"


@pytest.fixture
def path(tmp_path):
    tiny.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def rewrite_header(path, source=None, **changes):
    """Change fields but not the checksum, which in format 1 covers only the arrays."""
    with safetensors.safe_open(source or path, "numpy") as file:
        header = json.loads(file.metadata()["sr_plugins"]) | changes
    arrays = safetensors.numpy.load((source or path).read_bytes())
    path.write_bytes(safetensors.numpy.save(arrays, {"sr_plugins": json.dumps(header)}))


def test_a_saved_model_reads_back(path, photograph):
    for argument in path, str(path):
        loaded = sr_plugins.get(argument)
        assert (loaded.name, loaded.digest) == ("model", tiny.digest)
        np.testing.assert_array_equal(loaded(photograph), tiny(photograph))
    assert [file.name for file in path.parent.iterdir()] == [path.name]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:100],
        lambda data: data[:-1],
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: safetensors.numpy.save({"weight": np.ones(3)}),
    ],
)
def test_a_damaged_file(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(sr_plugins.SRError, match=r"model\.safetensors is damaged.*Copy it again"):
        sr_plugins.get(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format": 3, "scales": "another layout"}, "format 3.*Upgrade"),
        ({"architecture": "transformer"}, "'transformer'.*Upgrade"),
        ({"settings": {}}, "damaged"),
        ({"settings": {"entry": 16, "trunk": 16, "upsampler": 24}}, "its arrays are not"),
        ({"scales": None}, "damaged"),
        ({"scales": [5]}, "no scales"),
    ],
)
def test_a_newer_or_inconsistent_header(path, changes, message):
    rewrite_header(path, FORMAT_1, **changes)
    with pytest.raises(sr_plugins.SRError, match=message):
        sr_plugins.get(path)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "model.pth").write_bytes(pickle.dumps(Payload(), protocol=2))
    with pytest.raises(sr_plugins.SRError, match=r"refers to .*open"):
        sr_plugins.get(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["forest-agr", "forest-cascade", "mcan-t"])
def test_a_released_format_1_file_gives_its_stored_result(name):
    """Never regenerate these files: every later release must open them."""
    directory = Path(__file__).parent / "released" / "format-1"
    with np.load(directory / "results.npz") as results:
        actual = sr_plugins.get(directory / f"{name}.safetensors")(results["input"], 2)
        np.testing.assert_allclose(actual.astype(int), results[name], atol=1, rtol=0)
        assert np.mean(actual != results[name]) < 0.1


def test_bicubic_has_nothing_to_save(tmp_path):
    with pytest.raises(sr_plugins.SRError, match="no weights"):
        sr_plugins.get("bicubic").save(tmp_path / "model.safetensors")


@pytest.mark.parametrize("field", ["settings", "scales", "summary", "format"])
def test_the_checksum_covers_the_header(path, field):
    settings = tiny.model.file.header.settings | {"fast_sigmoid": True}
    changes = {"settings": settings, "scales": [2], "summary": "Another.", "format": 1}
    rewrite_header(path, **{field: changes[field]})
    with pytest.raises(sr_plugins.SRError, match="checksum"):
        sr_plugins.get(path)


def test_changed_settings_of_format_1_change_the_digest(path):
    original = sr_plugins.get(FORMAT_1)
    settings = original.model.file.header.settings
    rewrite_header(
        path, FORMAT_1, settings=settings | {"fast_sigmoid": not settings["fast_sigmoid"]}
    )
    assert sr_plugins.get(path).digest != original.digest


def test_a_mutated_file_is_the_same_model_or_an_error(path):
    encoded = path.read_bytes()

    @given(MUTATIONS, st.booleans())
    def load_mutated(mutate, is_in_header):
        split = encoded.index(b'"}', encoded.index(b"sr_plugins")) if is_in_header else len(encoded)
        path.write_bytes(mutate(encoded[:split]) + encoded[split:])
        with suppress(sr_plugins.SRError):
            loaded = sr_plugins.get(path)
            assert (loaded.digest, loaded.scales) == (tiny.digest, tiny.scales)

    load_mutated()


RECORD = Record.of(tiny, {"scale": 3, "strength": 0.5})


@given(MUTATIONS, st.sampled_from([*RECORD.as_dict(), "plugin", "parameters"]), JSON_VALUES)
def test_a_mutated_record_is_usable_or_absent(mutate, key, value):
    for record in (
        Record.from_json(mutate(RECORD.to_json().encode())),
        Record.from_dict(RECORD.as_dict() | {key: value}),
        Record.from_dict(RECORD.as_dict() | {"settings": {"scale": value}}),
    ):
        if record:
            assert Record.from_json(record.to_json()).call == record.call
            assert record.model in record.format_methods()
