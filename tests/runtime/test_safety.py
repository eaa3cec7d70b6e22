"""From ONNX models: bad values fail the run with the node's name, and the session goes on working."""

import tracemalloc

import numpy as np
import onnx.parser
import pytest

import tenon
from support.graphs import EXACT_OPTIMIZERS

X = np.arange(6, dtype=np.float32).reshape(2, 3)
SMALLEST, LARGEST = -(2**63), 2**63 - 1
OUT_OF_RANGE = [[3], [-4], [2**32], [2**61], [SMALLEST], [LARGEST]]
TOO_LARGE = [[2**20, 2**22], [2**31, 2**31], [2**32, 2**32], [LARGEST, 2], [-2, 3], [-2, -3]]


def model(inputs, body, initializers=""):
    graph = f"g ({inputs}) => (float[] y) <{initializers}> {{ {body} }}"
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> {graph}')


def case(name, body, good, expected, bad, initializers=""):
    """`body` reads `x` and the int64 vector `v`, and its node "culprit" must refuse each `v` in `bad`."""
    proto = model(f"float[2, 3] x, int64[{len(good)}] v", body, initializers)
    return pytest.param(proto, good, np.asarray(expected), bad, id=name)


CASES = [
    case("gather", "[culprit] t = Gather<axis=1>(x, v)  y = Neg(t)", [-1], -X[:, 2:], OUT_OF_RANGE),
    case(
        "gather_elements",
        "i = Reshape(v, s)  [culprit] y = GatherElements<axis=1>(x, i)",
        [2],
        X[:1, 2:],
        OUT_OF_RANGE,
        "int64[2] s = {1, 1}",
    ),
    case("gather_nd", "[culprit] y = GatherND(x, v)", [1, 2], X[1, 2], [[0, 3], [2, -3], [1, -4], [2**62, 0]]),
    case(
        "scatter_nd",
        "[culprit] t = ScatterND(x, v, u)  y = ReduceMax<keepdims=0>(t)",
        [0, 1],
        np.float32(9),
        [[0, 3], [2, 0], [SMALLEST, 0]],
        "float u = {9}",
    ),
    case(
        "gather_in_a_loop",
        """y = Loop<body = b (int64 i, bool c) => (bool d, float[2, 1] r) {
            d = Identity(c)  k = Add(v, i)  [culprit] r = Gather<axis=1>(x, k) }>(n, "")""",
        [0],
        X.T[:2, :, None],
        [[2], [-4]],
        "int64 n = {2}",
    ),
    case("div", "[culprit] t = Div(k, v)  y = Neg(t)", [2], [-3], [[0]], "int64 k = {7}"),
    case("mod", "[culprit] y = Mod(k, v)", [2], [1], [[0]], "int64 k = {7}"),
    case("fmod", "[culprit] y = Mod<fmod=1>(k, v)", [2], [1], [[0]], "int64 k = {7}"),
    case("div_of_dims", "s = Shape(x)  [culprit] t = Div(s, v)  y = ConstantOfShape(t)", [2], X[:1, :1], [[0]]),
    case("constant_of_shape", "[culprit] y = ConstantOfShape(v)", [2, 3], X * 0, TOO_LARGE),
    case("expand", "[culprit] y = Expand(k, v)", [2, 3], X * 0 + 4, TOO_LARGE, "float k = {4}"),
    case("tile", "[culprit] y = Tile(x, v)", [2, 1], np.tile(X, (2, 1)), TOO_LARGE),
    case("reshape", "[culprit] y = Reshape(x, v)", [3, -1], X.reshape(3, 2), [*TOO_LARGE, [2**63 - 3, 2**63 - 2]]),
    case("pad", "[culprit] y = Pad(x, v)", [0] * 4, X, [[2**20, 2**22, 0, 0], [LARGEST, 0, LARGEST, 0], [-9, 0, 0, 0]]),
    case(
        "range",
        "a = Gather(v, i)  b = Gather(v, j)  [culprit] y = Range(i, a, b)",
        [3, 1],
        [0, 1, 2],
        [[3, 0], [2**42, 1], [LARGEST, 1], [SMALLEST, -1]],
        "int64 i = {0}, int64 j = {1}",
    ),
]


@pytest.mark.parametrize("optimized", [True, pytest.param(False, marks=pytest.mark.full)], ids=["optimized", "plain"])
@pytest.mark.parametrize(("proto", "good", "expected", "bad"), CASES)
def test_bad_values_name_the_node_and_spare_the_session(proto, good, expected, bad, optimized):
    with tenon.Session(tenon.compile(proto, optimizers=dict.fromkeys(EXACT_OPTIMIZERS, optimized))) as session:
        for values in bad:
            with pytest.raises(tenon.InputError, match="culprit"):
                session.run({"x": X, "v": np.array(values)})
            np.testing.assert_array_equal(session.run({"x": X, "v": np.array(good)})["y"], expected, strict=True)


def test_the_quotient_that_overflows_wraps():
    module = tenon.compile(model("int64[1] a, int64[1] b", "q = Div(a, b)  r = Mod(a, b)  y = Concat<axis=0>(q, r)"))
    assert module.run({"a": [SMALLEST], "b": [-1]})["y"].tolist() == [SMALLEST, 0]


def test_terabytes_that_follow_from_the_inputs_dims():
    body = "[culprit] t = MatMul(a, b)  s = Softmax(t)  y = ReduceMax(s)"
    with tenon.Session(tenon.compile(model("float[n, 1] a, float[1, m] b", body))) as session:
        column = np.zeros((2**21, 1), np.float32)
        with pytest.raises(tenon.InputError, match=r"(?s)(?=.*memory)(?=.*culprit)"):
            session.run({"a": column, "b": column.T})
        assert session.run({"a": column[:4], "b": column[:4].T})["y"].item() == pytest.approx(0.25)


def test_a_constant_of_40_gb_is_not_folded():
    body = "t = ConstantOfShape<value = float[1] {2}>(s)  y = Mul(t, x)"
    tracemalloc.start()
    try:
        module = tenon.compile(model("float x", body, "int64[2] s = {100000, 100000}"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert module.outputs[0].shape == (100_000, 100_000)
    assert module.stats["weight_bytes"] < 10**6
    assert peak < 10**9
