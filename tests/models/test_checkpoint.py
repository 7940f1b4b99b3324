"""Reading .pth files, which are untrusted input."""

import os
import pickle

import numpy as np
import pytest
import torch

import sr_plugins
from sr_plugins.models.checkpoint import read_checkpoint

both_formats = pytest.mark.parametrize("is_zip", [True, False])


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def save_checkpoint(state, path, is_zip):
    torch.save(state, path, _use_new_zipfile_serialization=is_zip)
    return path


@both_formats
def test_views_dtypes_and_parameters_are_read_as_pytorch_has_them(is_zip, tmp_path):
    base = torch.arange(60.0).view(3, 4, 5)
    state = torch.nn.BatchNorm2d(3).state_dict()
    state |= {"view": base[1:, ::2].mT, "half": base.half(), "own": torch.nn.Parameter(base)}
    arrays = read_checkpoint(save_checkpoint(state, tmp_path / "a.pth", is_zip))
    np.testing.assert_equal(arrays, {name: x.detach().numpy() for name, x in state.items()})


@both_formats
def test_no_code_runs(is_zip, tmp_path):
    path = save_checkpoint({"weight": Payload(tmp_path / "ran")}, tmp_path / "a.pth", is_zip)
    (tmp_path / "b.pth").write_bytes(pickle.dumps(Payload(tmp_path / "ran")))
    for file in path, tmp_path / "b.pth":
        with pytest.raises(sr_plugins.SRError, match=r"mkdir', which is not a plain tensor"):
            sr_plugins.get(file)
    assert not (tmp_path / "ran").exists()


@both_formats
def test_a_tensor_larger_than_its_storage_is_refused(is_zip, tmp_path):
    state = {"weight": torch.zeros(1).expand(10**6, 10**6)}
    with pytest.raises(sr_plugins.SRError, match="larger than its storage"):
        sr_plugins.get(save_checkpoint(state, tmp_path / "a.pth", is_zip))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"Nr\xff\xff\xff\x0f.", "memo index 268435455"),
        (b"}N" + b"\x85" * 10**6 + b"Ns.", "oversized or misplaced TUPLE1"),
        (b"}N" + b"q\0h\0\x86" * 80 + b"Ns.", "oversized or misplaced TUPLE2"),
    ],
    ids=["huge memo", "deep key", "exponential key"],
)
def test_a_pickle_cannot_exhaust_the_unpickler(content, message, tmp_path):
    (tmp_path / "a.pth").write_bytes(content)
    with pytest.raises(sr_plugins.SRError, match=message):
        sr_plugins.get(tmp_path / "a.pth")


@both_formats
def test_a_truncated_file_is_refused(is_zip, tmp_path):
    path = save_checkpoint({"weight": torch.ones(5, 5)}, tmp_path / "a.pth", is_zip)
    content = path.read_bytes()
    for length in range(0, len(content), 23):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match=r"."):
            read_checkpoint(path)
