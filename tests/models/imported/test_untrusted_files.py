"""Malformed and oversized ONNX files, and those that point outside their directory."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import ModelBuilder, build_network, save_model

import sr_plugins
from sr_plugins.core.model_file import Header, ModelFile


def create_external_tensor(**entries):
    tensor = TensorProto(name="stolen", data_type=TensorProto.FLOAT, dims=[1])
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


@pytest.fixture
def directory(tmp_path):
    """Return a model's directory, beside a file that it must not read."""
    (tmp_path / "secret").write_bytes(b"1234")
    (tmp_path / "models").mkdir()
    (tmp_path / "models/link").symlink_to(tmp_path / "secret")
    (tmp_path / "models/parent").symlink_to(tmp_path)
    return tmp_path / "models"


def assert_refused(model, directory, message):
    (directory / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(sr_plugins.SRError, match=f"cannot be imported: .*{message}"):
        sr_plugins.get(directory / "model.onnx")


@pytest.mark.parametrize("location", ["../secret", "{}/secret", "link", "parent/secret"])
@pytest.mark.parametrize("holder", ["initializer", "sparse", "subgraph", "function"])
def test_external_data_stays_in_the_directory(location, holder, directory):
    model, tensor = (
        build_network(),
        create_external_tensor(location=location.format(directory.parent)),
    )
    constant = helper.make_node("Constant", [], ["c"], value=tensor)
    if holder == "initializer":
        model.graph.initializer.append(tensor)
    elif holder == "sparse":
        model.graph.sparse_initializer.add().values.CopyFrom(tensor)
    elif holder == "subgraph":
        branch = helper.make_graph([constant], "branch", [], [])
        model.graph.node.append(helper.make_node("If", ["x"], ["z"], then_branch=branch))
    else:
        model.functions.add().node.append(constant)
    assert_refused(model, directory, "outside its own directory")


@pytest.mark.parametrize("entries", [{"offset": -1}, {"length": 10**15}, {"offset": 9}])
def test_external_data_stays_in_its_file(entries, directory):
    (directory / "data").write_bytes(b"1234")
    model = build_network()
    model.graph.initializer.append(create_external_tensor(location="data", **entries))
    assert_refused(model, directory, "has no .* bytes at offset")


def test_a_model_file_cannot_carry_external_data(directory, monkeypatch):
    monkeypatch.chdir(directory.parent)
    model = build_network()
    model.graph.initializer.append(create_external_tensor(location="secret"))
    arrays = {"onnx": np.frombuffer(model.SerializeToString(), np.uint8)}
    ModelFile(Header("imported", (2,), {"format": "ONNX"}), arrays).write(
        directory / "a.safetensors"
    )
    with pytest.raises(sr_plugins.SRError, match="refers to another file"):
        sr_plugins.get(directory / "a.safetensors")


@pytest.mark.parametrize(
    ("node", "count", "message"),
    [
        (helper.make_node("Loop", [], ["z"]), 1, "Loop, whose run time has no bound"),
        (helper.make_node("EPContext", [], ["z"], domain="com.microsoft"), 1, "compiled code"),
        (helper.make_node("PyOp\x1b", [], ["z"], domain="own"), 1, r"operator 'own.PyOp\\x1b'"),
        (helper.make_node("Relu", ["z"], ["z"]), 1, "acyclic"),
        (helper.make_node("Relu", ["missing"], ["z"]), 1, "missing"),
        (onnx.NodeProto(), 100_001, "100,0.. nodes"),
    ],
    ids=range(6),
)
def test_a_bad_node_is_named(node, count, message, tmp_path):
    model = build_network()
    model.graph.node.extend([node] * count)
    assert_refused(model, tmp_path, message)


@pytest.mark.parametrize(
    ("shape", "build", "message"),
    [
        ([1, 4, 8, 8], lambda b: b.enlarge("x", 2), "4 channels"),
        ([1, 3, 8, 8, 8], lambda b: b.enlarge("x", 2), "5 axes"),
        ([1, 3, 10**6, 10**6], lambda b: b.enlarge("x", 2), "a side of 1,000,000"),
        ([1, 3, 8, 8], lambda b: b.enlarge("x", 17), "scale is 17"),
        ([1, 3, "h", "w"], lambda b: b.enlarge("x", 1000), "shape .1, 3, 65000, 129000."),
        ([1, 3, 8, 8], lambda b: b.convolve("x", 3, 5), "3 channels to 5"),
        ([1, 3, 8, 8], lambda b: b.add_node("GlobalMaxPool", "x"), "no whole scale"),
        ([1, 3, 8, 8], lambda b: b.add_node("Mul", "x", b.add_constant(np.nan)), "NaN"),
    ],
)
def test_a_network_that_is_no_upscaler(shape, build, message, tmp_path):
    build(builder := ModelBuilder())
    assert_refused(builder.finish(shape), tmp_path, message)


@pytest.mark.parametrize("seed", range(30))
def test_a_corrupted_file_is_refused_or_runs(seed, tmp_path):
    rng, path = np.random.default_rng(seed), save_model(build_network(size=(8, 8)), tmp_path)
    content = np.fromfile(path, np.uint8)
    content[rng.integers(700, size=2)] = rng.integers(128, size=2)  # the nodes come first
    content[: None if seed % 4 else rng.integers(len(content))].tofile(path)
    try:
        upscaler, message = sr_plugins.get(path), ""
    except sr_plugins.SRError as error:
        upscaler, message = None, str(error)
    assert message.isprintable()
    assert not upscaler or upscaler(rng.random((5, 6))).shape == (10, 12)
