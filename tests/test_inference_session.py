import dataclasses
import os
import queue
import subprocess
import sys
import types

import numpy as np
import onnx
import onnxruntime
import pytest

import tenon
from support.graphs import random
from support.onnx_text import model, peer
from tenon import compiler

X = random((2, 3))
TEXT = "(float[n,3] x, float[3] w) => (float[n,3] y, float[?,3] z) { y = Mul(x, w)  z = Neg(y) }"


@pytest.fixture
def proto():
    proto = model(TEXT, w=np.arange(3, dtype=np.float32))
    onnx.helper.set_model_props(proto, {"character": "a\nß"})
    return proto


@pytest.fixture
def compilations(monkeypatch):
    calls, compile = [], compiler.compile
    monkeypatch.setattr(compiler, "compile", lambda *args: calls.append(args) or compile(*args))
    return calls


def test_it_answers_as_onnx_runtime_does(proto):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    ours, theirs = tenon.InferenceSession(proto.SerializeToString(), options, providers), peer(proto)
    for method in ("get_inputs", "get_overridable_initializers"):
        described = [[(x.name, x.type, x.shape) for x in getattr(each, method)()] for each in (ours, theirs)]
        assert described[0] == described[1]
    assert [(x.name, x.type, x.shape) for x in ours.get_outputs()] == [
        ("y", "tensor(float)", ["n", 3]),
        ("z", "tensor(float)", [None, 3]),
    ]
    for name, value in dataclasses.asdict(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)
    assert ours.get_providers() == ["CPUExecutionProvider"] and ours.get_session_options() is options
    wrapped = onnxruntime.OrtValue.ortvalue_from_numpy(X)
    for names, feeds in [(None, {"x": X}), (["z", "y"], {"x": X.tolist()}), ([], {"x": wrapped, "w": X[0]})]:
        np.testing.assert_array_equal(ours.run(names, feeds), theirs.run(names, feeds), strict=True)


def test_other_ways_to_run(proto):
    session, answers = tenon.InferenceSession(proto.SerializeToString()), queue.SimpleQueue()
    (want,) = session.run(["z"], {"x": X})
    binding, buffer = session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy(np.zeros_like(X))
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("z", buffer)
    session.run_with_iobinding(binding)
    session.run_async(["z"], {"x": X}, lambda results, data, error: answers.put(results[0]), None)
    (value,) = session.run_with_ort_values(["z"], {"x": onnxruntime.OrtValue.ortvalue_from_numpy(X)})
    for got in (binding.copy_outputs_to_cpu()[0], buffer.numpy(), answers.get(), value.numpy()):
        np.testing.assert_array_equal(got, want)


def test_options(proto):
    options = tenon.SessionOptions()
    options.add_free_dimension_override_by_name("n", 2)
    options.optimized_model_filepath = "unwritten.onnx"
    with pytest.warns(UserWarning) as caught:
        session = tenon.InferenceSession(proto.SerializeToString(), options, ["CoreMLExecutionProvider"])
    assert ["optimized_model_filepath" in str(each.message) for each in caught] == [True, False]
    assert session.get_inputs()[0].shape == [2, 3] and session.get_providers() == ["CPUExecutionProvider"]
    with pytest.raises(tenon.InputError, match="x"):
        session.run(None, {"x": X[:1]})


def test_the_cache_goes_by_content(proto, tmp_path, compilations):
    path = tmp_path / "m.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="data", size_threshold=0)
    for _ in range(2):
        np.testing.assert_array_equal(tenon.InferenceSession(path).run(["y"], {"x": X})[0], X * np.arange(3))
    assert len(compilations) == 1
    status = (tmp_path / "data").stat()
    (tmp_path / "new").write_bytes(np.full(3, 2, np.float32).tobytes())
    os.utime((tmp_path / "new").replace(tmp_path / "data"), ns=(status.st_atime_ns, status.st_mtime_ns))
    np.testing.assert_array_equal(tenon.InferenceSession(path).run(["y"], {"x": X})[0], X * 2)
    (tmp_path / "data").unlink()
    with pytest.raises(tenon.ModelError, match="is missing"):
        tenon.InferenceSession(path)


def test_a_damaged_entry_is_replaced(proto, cached_modules, compilations):
    tenon.InferenceSession(proto.SerializeToString())
    (entry,) = cached_modules.iterdir()
    entry.write_bytes(entry.read_bytes()[:-999])
    assert len(tenon.InferenceSession(proto.SerializeToString()).run(None, {"x": X})) == 2
    assert len(compilations) == 2


@pytest.mark.parametrize(("op", "expected"), [(("com.acme", "Unused"), 1), (("", "Neg"), 3)])
def test_registered_ops_bypass_the_cache(proto, compilations, monkeypatch, op, expected):
    tenon.InferenceSession(proto.SerializeToString())
    monkeypatch.setitem(sys.modules, "tenon.custom_ops", types.SimpleNamespace(REGISTERED={op: None}))
    for _ in range(2):
        tenon.InferenceSession(proto.SerializeToString())
    assert len(compilations) == expected


@pytest.mark.system
def test_inputs_that_decide_a_rank_or_an_axis(tmp_path, compilations):
    onnx.save(
        model("(float[] x, int64[1] axes) => (float[] y) { y = ReduceSum(x, axes) }"), path := tmp_path / "m.onnx"
    )
    sessions = [tenon.InferenceSession(path) for _ in range(2)]
    path.unlink()
    for session in sessions:
        for x, axis in [(X, 0), (X, 1), (X[0], 0)]:
            got = session.run(None, {"x": x, "axes": np.array([axis])})
            np.testing.assert_allclose(got[0], x.sum(axis, keepdims=True), 1e-6)
    assert len(compilations) == 3


@pytest.mark.system
def test_a_start_from_the_cache_imports_no_compiler(proto, tmp_path):
    onnx.save(proto, tmp_path / "m.onnx")
    script = (
        "import sys, tenon; tenon.InferenceSession(sys.argv[1]).run(None, {'x': [[1.0, 2.0, 3.0]]});"
        "print(*{'onnx', 'onnxruntime', 'tvm', 'ml_dtypes', 'tenon.compiler', 'tenon.ir'}.intersection(sys.modules))"
    )
    command, environment = [sys.executable, "-c", script, tmp_path / "m.onnx"], {"TENON_CACHE_DIR": str(tmp_path)}
    first, second = (subprocess.check_output(command, env=os.environ | environment, text=True) for _ in range(2))
    assert "tvm" in first.split() and second.split() == []


def test_mistakes(proto, tmp_path):
    content = proto.SerializeToString()
    (tmp_path / "cut.onnx").write_bytes(content[:-20])
    for arguments, problem in [
        ([tmp_path / "none.onnx"], "cannot read"),
        ([tmp_path], "not a regular file"),
        ([tmp_path / "cut.onnx"], "cut.onnx: .* truncated"),
        ([proto], "a path or bytes"),
        ([content, ["CPUExecutionProvider"]], "must be a SessionOptions"),
        ([content, None, "CPUExecutionProvider"], "must be a list"),
        ([content, None, [3]], "a name with a dict"),
    ]:
        with pytest.raises(tenon.TenonError, match=problem):
            tenon.InferenceSession(*arguments)
    session = tenon.InferenceSession(content)
    for names, feeds, problem in [(["yy"], {"x": X}, "Did you mean 'y'"), (None, {}, "missing input 'x'")]:
        with pytest.raises(tenon.InputError, match=problem):
            session.run(names, feeds)


def options_with(method, *arguments):
    options = onnxruntime.SessionOptions()
    getattr(options, method)(*arguments)
    return options


def test_weights_in_the_options_replace_the_files(tmp_path):
    content = model("(float[n,3] x) => (float[n,3] y) { y = Mul(x, w) }", w=X[0]).SerializeToString()
    for w in (X[1], X[0], -X[1]):  # The cache must tell them apart.
        options = options_with("add_initializer", "w", value := onnxruntime.OrtValue.ortvalue_from_numpy(w))
        options.optimized_model_filepath = kept = str(tmp_path / "optimised.onnx")
        with pytest.warns(UserWarning, match="optimized_model_filepath"):
            np.testing.assert_array_equal(tenon.InferenceSession(content, options).run(None, {"x": X})[0], X * w)
        assert options.optimized_model_filepath == kept and not list(tmp_path.iterdir())

    value = onnxruntime.OrtValue.ortvalue_from_numpy(X)
    with pytest.raises(tenon.InputError, match=r"give 'w' as float\[2, 3\], but the model has float\[3\]"):
        tenon.InferenceSession(content, options_with("add_initializer", "w", value))


def test_external_weights_in_the_options_are_refused(tmp_path):
    proto, path = model("(float[n,3] x) => (float[n,3] y) { y = Mul(x, w) }", w=X[0]), tmp_path / "model.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="w.bin", size_threshold=0)
    plain = tenon.InferenceSession(path, onnxruntime.SessionOptions())
    np.testing.assert_array_equal(plain.run(None, {"x": X})[0], X * X[0])
    value, data = onnxruntime.OrtValue.ortvalue_from_numpy(X[1]), X[1].tobytes()
    for given in (("", ["w"], [value]), ("_from_files_in_memory", ["w.bin"], [data], [len(data)])):
        with pytest.raises(tenon.InputError, match="add_external_initializers"):
            tenon.InferenceSession(path, options_with(f"add_external_initializers{given[0]}", *given[1:]))
