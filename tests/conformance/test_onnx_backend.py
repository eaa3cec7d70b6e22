import unittest

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.backend.test.runner import Runner

import tenon
from tenon import compiler, onnx_backend

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def model(graph):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18, "com.acme" : 1]> g {graph}')


SCALE = model("(float[n, 3] x, float k) => (float[n, 3] y, float[n, 3] x) <float k = {2}> { y = Mul(x, k) }")
UNSQUEEZE = model("(float[2, 3] x, int64[1] axes) => (float[?, ?, ?] y) { y = Unsqueeze(x, axes) }")
FOREIGN = model("(float[2, 3] x) => (float[2, 3] y) { y = com.acme.Relu(x) }")


@pytest.fixture
def compilations(monkeypatch):
    """The `constants` of each compilation that succeeds."""
    made, original = [], compiler.compile

    def compile(model, **options):
        module = original(model, **options)
        made.append(options["constants"])
        return module

    monkeypatch.setattr(compiler, "compile", compile)
    return made


def test_each_form_of_inputs(compilations):
    prepared = onnx_backend.prepare(SCALE)
    assert len(compilations) == 1
    for inputs, k in [
        (X, 2),
        ([X], 2),
        ({"x": X}, 2),
        (onnx.numpy_helper.from_array(X), 2),
        ((X, np.float32(5)), 5),
        ({"k": onnx.numpy_helper.from_array(np.array(7, np.float32)), "x": X}, 7),
    ]:
        outputs = prepared.run(inputs)
        np.testing.assert_array_equal(list(outputs), [X * k, X], strict=True)
        assert outputs["y"] is outputs[0]
    assert len(compilations) == 1


def test_an_input_that_decides_an_axis_is_specialised_on_and_the_cache_is_bounded(compilations, monkeypatch):
    monkeypatch.setattr(onnx_backend, "_MAX_SPECIALISATIONS", 2)
    prepared = onnx_backend.prepare(UNSQUEEZE)
    for step, axis in enumerate([0, 1, 0, 2, 0, 1]):
        (y,) = prepared.run([X + step, np.array([axis])])
        np.testing.assert_array_equal(y, np.expand_dims(X + step, axis), strict=True)
    assert [constants["axes"].item() for constants in compilations] == [0, 1, 2, 1]


def test_a_default_that_decides_an_axis_can_be_overridden():
    text = "(float[2, 3] x, int64[1] axes) => (float[?, ?, ?] y) <int64[1] axes = {0}> { y = Unsqueeze(x, axes) }"
    prepared = onnx_backend.prepare(model(text))
    shapes = [prepared.run(inputs)[0].shape for inputs in ([X], [X, np.array([2])], [X])]
    assert shapes == [(1, 2, 3), (2, 3, 1), (1, 2, 3)]


def test_an_input_of_unknown_rank_is_specialised_on_its_rank(compilations):
    prepared = onnx_backend.prepare(model("(float[] x) => (float[] y) { y = Relu(x) }"))
    for x in (X - 2, X.T - 2, X[0] - 2):
        np.testing.assert_array_equal(prepared.run(x)[0], np.maximum(x, 0), strict=True)
    assert len(compilations) == 2


def test_run_node():
    square = onnx.helper.make_node("Mul", ["a", "a"], ["y"])
    for inputs in ([X], [X, X], {"a": X}):
        np.testing.assert_array_equal(onnx_backend.run_node(square, inputs)["y"], X * X)
    softmax, cube = onnx.helper.make_node("Softmax", ["a"], ["y"]), np.zeros((1, 2, 2), np.float32)
    assert onnx_backend.run_node(softmax, [cube])[0].max() == pytest.approx(0.5)
    assert onnx_backend.run_node(softmax, [cube], opset_version=11)[0].max() == pytest.approx(0.25)


def test_compatibility():
    assert [onnx_backend.is_compatible(proto) for proto in (SCALE, UNSQUEEZE, FOREIGN)] == [True, True, False]
    assert [onnx_backend.supports_device(device) for device in ("CPU", "CUDA", "")] == [True, False, False]
    assert not onnx_backend.is_compatible(SCALE, "CUDA")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: onnx_backend.prepare(FOREIGN), tenon.UnsupportedError, "com.acme::Relu"),
        (lambda: onnx_backend.prepare(SCALE, "CUDA"), tenon.TargetError, "'CUDA'"),
        (lambda: onnx_backend.prepare(SCALE, thread=1), tenon.ModelError, "'thread'"),
        (lambda: onnx_backend.run_model(UNSQUEEZE, [X]), tenon.InputError, "'axes'"),
        (lambda: onnx_backend.run_model(UNSQUEEZE, {"x": X}), tenon.InputError, "missing input 'axes'"),
        (lambda: onnx_backend.run_model(UNSQUEEZE, [X, "one"]), tenon.InputError, "'axes'"),
        (lambda: onnx_backend.run_model(SCALE, {"x": X, "z": X}), tenon.InputError, "unknown input 'z'"),
    ],
)
def test_mistakes(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("backend", [tenon.onnx_backend, onnx_backend.Backend])
def test_onnx_test_runner_drives_it(backend, monkeypatch):
    """Only the cases that ship as files, since building the node cases is slow."""
    import onnx.backend.test.runner as module

    load = module.load_model_tests
    monkeypatch.setattr(module, "load_model_tests", lambda kind: load(kind=kind) if kind == "simple" else [])
    result = unittest.TestResult()
    Runner(backend).include("test_single_relu_model_cpu").test_suite.run(result)
    assert (result.failures, result.errors, result.testsRun - len(result.skipped)) == ([], [], 1)
