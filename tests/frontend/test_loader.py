"""Model files, good and bad."""

import numpy as np
import onnx
import pytest

from tenon.errors import ModelError
from tenon.frontend import import_onnx

X = np.ones(3, np.float32)


@pytest.fixture
def proto(model):
    made = model("(float[3] x) => (y) { y = Add(x, w) }")
    made.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(3, dtype=np.float32), "w"))
    return made


@pytest.fixture
def with_external_data(proto, tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "m.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="m.data", size_threshold=0)
    return path


def test_every_kind_of_source(proto, tmp_path, run):
    before = proto.SerializeToString()
    onnx.save(proto, tmp_path / "m.onnx")
    (tmp_path / "m.onnxtxt").write_text(onnx.printer.to_text(proto))
    for source in (proto, before, tmp_path / "m.onnx", str(tmp_path / "m.onnxtxt")):
        assert run(source, {"x": X})[0].tolist() == [1, 2, 3]
    assert proto.SerializeToString() == before
    assert import_onnx(tmp_path / "m.onnx").name == "m"


@pytest.mark.parametrize(
    ("name", "data", "problem"),
    [
        ("m.onnx", b"", "is empty"),
        ("m.onnx", b"just some words", "not an ONNX model"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.pt", b"PK\x03\x04...", "torch.onnx.export"),
        ("m.tflite", b"\x1c\0\0\0TFL3", "tf2onnx"),
        ("m.onnx", b"\x08\x09", "holds no ONNX graph"),
        ("m.onnxtxt", b"<ir_version: 9> g (", "not valid ONNX text"),
        ("m.onnxtxt", b"\xff", "not valid ONNX text"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, name, data, problem):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ModelError, match=f"{name} .*{problem}"):
        import_onnx(tmp_path / name)


def test_sources_that_cannot_be_read(proto, tmp_path):
    truncated = proto.SerializeToString()[:30]
    for source, problem in [
        (tmp_path / "no", "cannot read"),
        (tmp_path, "regular file"),
        (3, "int"),
        (truncated, "trunc"),
    ]:
        with pytest.raises(ModelError, match=problem):
            import_onnx(source)


def test_an_initializer_with_too_little_data(proto):
    proto.graph.initializer[0].raw_data = b"1234"
    with pytest.raises(ModelError, match=r"initializer 'w': .*does not fit"):
        import_onnx(proto)


def test_external_data(with_external_data, run):
    assert run(with_external_data, {"x": X})[0].tolist() == [1, 2, 3]
    with pytest.raises(ModelError, match="by its path"):
        import_onnx(with_external_data.read_bytes())


def test_external_data_that_is_truncated_or_missing(with_external_data):
    data = with_external_data.with_name("m.data")
    data.write_bytes(b"1234")
    with pytest.raises(ModelError, match="truncated"):
        import_onnx(with_external_data)
    data.unlink()
    with pytest.raises(ModelError, match="missing"):
        import_onnx(with_external_data)


@pytest.mark.parametrize("location", ["../m.data", "{outside}", "link"])
def test_external_data_outside_the_folder(with_external_data, tmp_path, location):
    outside = with_external_data.with_name("m.data").rename(tmp_path / "m.data")
    with_external_data.with_name("link").symlink_to(outside)
    proto = onnx.load(with_external_data, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location.format(outside=outside)
    with_external_data.write_bytes(proto.SerializeToString())
    with pytest.raises(ModelError, match="outside the model's folder"):
        import_onnx(with_external_data)
