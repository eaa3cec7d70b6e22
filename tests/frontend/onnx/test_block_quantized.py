"""Weights in blocks of 2, 4 or 8 bits agree with ONNX Runtime, and stay packed."""

import ml_dtypes
import numpy as np
import onnx
import pytest

import tenon
from support.gpu import emulate
from support.graphs import random
from support.onnx_text import assert_agrees, model, peer
from tenon.ir.interpreter import interpret
from tenon.ir.text.parser import parse_graph
from tenon.ir.text.printer import print_graph


def microsoft(text, **weights):
    proto = model(text, 21, **weights)
    proto.opset_import.add(domain="com.microsoft", version=1)
    return proto


def some_bytes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def assert_interpreted_agrees(proto, feeds, tolerance=1e-4):
    """Through the IR's text, which tuning and saved graphs use."""
    (got,) = interpret(parse_graph(print_graph(tenon.import_model(proto))), feeds).values()
    (want,) = peer(proto).run(None, feeds)
    np.testing.assert_allclose(got, want, atol=tolerance * np.abs(want).max(), strict=True)


def nbits(bits=4, depth=70, columns=19, block=32, zeros=None, groups=None, dtype="float32", rows="n", level=0):
    blocks, kind = -(-depth // block), {"float32": "float", "float16": "float16"}[dtype]
    weights = {"w": some_bytes(columns, blocks, block * bits // 8), "s": random((columns * blocks,), dtype) / 16}
    weights |= {"packed": {"z": some_bytes(columns, -(-blocks * bits // 8))}, None: {}}.get(
        zeros, {"z": random((columns, blocks), dtype, 2) + 8}
    )
    weights |= {"b": random((columns,), dtype)} | ({} if groups is None else {"g": groups.astype(np.int32)})
    operands = ", ".join(name if name in weights else '""' for name in "wszgb")
    attributes = f"K={depth}, N={columns}, bits={bits}, block_size={block}, accuracy_level={level}"
    node = f"com.microsoft.MatMulNBits<{attributes}>(x, {operands})"
    return microsoft(f"({kind}[{rows},{depth}] x) => ({kind}[{rows},{columns}] y) {{ y = {node} }}", **weights)


SHUFFLED = np.random.default_rng(0).permutation(64)


@pytest.mark.parametrize(
    "options",
    [
        *({"bits": bits, "zeros": zeros} for bits in (2, 4, 8) for zeros in (None, "packed")),
        {"zeros": "floats"},
        {"block": 128},
        {"depth": 64, "groups": SHUFFLED // 32, "zeros": "floats"},
        {"depth": 64, "groups": (SHUFFLED > 20) * 1},
    ],
    ids=lambda options: " ".join(f"{key}={np.ravel(value)[0]}" for key, value in options.items()),
)
def test_matmul_nbits(options):
    assert_interpreted_agrees(nbits(**options), {"x": random((3, options.get("depth", 70)))})


@pytest.mark.parametrize("options", [{}, {"zeros": "packed", "block": 16}, {"block": 128}], ids=str)
def test_accuracy_level_4_rounds_the_input_as_onnx_runtime_does(options):
    """The rounding moves a result by far more than the tolerance."""
    assert_interpreted_agrees(nbits(level=4, **options), {"x": random((3, 70))}, 1e-5)


@pytest.mark.parametrize("level", [0, 1, 2, 3])
def test_other_accuracy_levels_keep_fp32(level):
    assert "block = 32" not in str(tenon.import_model(nbits(level=level)))
    assert "block = 32" in str(tenon.import_model(nbits(level=4)))


def test_groups_keep_their_packed_zero_points():
    """ONNX Runtime 1.32 drops them beside `g_idx`, so it gets the same blocks without that input."""
    feeds = {"x": random((3, 64))}
    (want,) = peer(nbits(depth=64, zeros="packed")).run(None, feeds)
    grouped = tenon.import_model(nbits(depth=64, zeros="packed", groups=np.arange(64) // 32))
    np.testing.assert_allclose(interpret(grouped, feeds)["y"], want, atol=1e-4)


def test_matmul_nbits_in_fp16():
    assert_interpreted_agrees(nbits(dtype="float16"), {"x": random((3, 70), "float16")}, 2e-3)


def bnb4(kind, depth, columns=10, transposed=1):
    attributes = f"K={depth}, N={columns}, block_size=32, quant_type={kind}, transB={transposed}"
    inner, outer = (depth, columns) if transposed else (columns, depth)
    weights = {"w": some_bytes(-(-depth * columns // 2)), "s": random((-(-depth * columns // 32),))}
    text = f"(float[n,{inner}] x) => (float[n,{outer}] y) {{ y = com.microsoft.MatMulBnb4<{attributes}>(x, w, s) }}"
    return microsoft(text, **weights), inner


@pytest.mark.parametrize("options", [(0, 64), (1, 64), (1, 40), (0, 7, 5)], ids=str)
def test_matmul_bnb4(options):
    proto, inner = bnb4(*options)
    assert_interpreted_agrees(proto, {"x": random((3, inner))})


def test_matmul_bnb4_without_the_transpose():
    """ONNX Runtime's CPU kernel does not follow `transB`, so its weights are read from the usual product."""
    (weights,), x = peer(bnb4(1, 64)[0]).run(None, {"x": np.eye(64, dtype="f")}), random((3, 10))
    found = interpret(tenon.import_model(bnb4(1, 64, 10, 0)[0]), {"x": x})["y"]
    np.testing.assert_allclose(found, x @ weights.T, atol=1e-5)


def table(dtype, shape, axis, along, bits=4, has_zeros=True):
    counts = [-(-size // 16) if n == along else size for n, size in enumerate(shape)]

    def quantised(shape):
        if dtype == "uint8":
            return some_bytes(*shape[:-1], -(-shape[-1] * bits // 8))
        return (some_bytes(*shape) & 15).view(getattr(ml_dtypes, dtype))

    weights = {"w": quantised(shape), "s": random(counts)} | ({"z": quantised(counts)} if has_zeros else {})
    attributes = f"gather_axis={axis}, quantize_axis={along}, block_size=16, bits={bits}"
    node = f"com.microsoft.GatherBlockQuantized<{attributes}>(w, i, {', '.join(list(weights)[1:])})"
    return microsoft(f"(int64[2,n] i) => (y) {{ y = {node} }}", **weights)


INDICES = {"i": np.array([[0, 4, -1], [2, -5, 3]])}


@pytest.mark.parametrize(
    "options",
    [
        *(("uint8", (5, 48), 0, 1, bits, has_zeros) for bits in (2, 4, 8) for has_zeros in (False, True)),
        ("int4", (5, 40), 0, 1),
        ("uint4", (20, 6), 0, 0, 4, False),
        ("int4", (2, 5, 24), 1, 2),
        ("uint4", (24, 3, 5), 2, 0),
    ],
    ids=str,
)
def test_gather_block_quantized(options):
    assert_interpreted_agrees(table(*options), INDICES)


def test_an_index_out_of_range_gives_zeros():
    rows = tenon.compile(table("int4", (5, 40), 0, 1)).run({"i": np.array([[5, 1], [-6, 2**40]])})["y"]
    assert rows.any(-1).tolist() == [[False, True], [False, False]]


def dequantised(dtype, depth=96, columns=40, reader="MatMul(x, v)", block=32):
    codes = some_bytes(depth, columns) & {"int2": 3, "float8_e4m3fn": 0xB7, "int8": 255}.get(dtype, 15)
    weights = {"w": codes.view(getattr(ml_dtypes, dtype, np.int8)), "s": random((depth // block, columns))}
    body = f"v = DequantizeLinear<axis=0, block_size={block}>(w, s) y = {reader}"
    proto = model(f"(float[n,{depth}] x) => (y) {{ {body} }}", 25, **weights)
    return proto, weights["w"].astype(np.float32) * weights["s"].repeat(block, 0)


@pytest.mark.parametrize(
    "dtype, bits", [("int4", 4), ("int2", 2), ("int8", 8), ("float4_e2m1fn", 4), ("float8_e4m3fn", 8)]
)
def test_dequantised_weights_stay_packed_in_one_kernel(dtype, bits):
    proto, weights = dequantised(dtype, 256, 200)
    module = tenon.compile(proto)
    assert len(module.launches) == 1
    assert module.stats["weight_bytes"] < 1.05 * weights.size * (bits / 8 + 4 / 32)
    for x in (random((1, 256)), random((13, 256))):
        np.testing.assert_allclose(module.run({"x": x})["y"], x @ weights, atol=1e-5 * np.abs(x @ weights).max())


def test_each_reader_widens_shared_weights_for_itself():
    proto, weights = dequantised("uint4", 96, 96, "MatMul(x, v) t = Transpose(v) z = MatMul(y, t)")
    proto.graph.output.add(name="z")
    module, x = tenon.compile(proto), random((5, 96))
    assert [launch.family for launch in module.launches] == ["matmul", "matmul"]
    np.testing.assert_allclose(module.run({"x": x})["z"], x @ weights @ weights.T, rtol=1e-3, atol=0.1)


def test_compiled_products_and_tables():
    assert_agrees(nbits(zeros="packed"), {"x": random((1, 70))}, {"x": random((9, 70))})
    assert_agrees(bnb4(1, 64, 40)[0], {"x": random((9, 64))})
    lookup = assert_agrees(table("uint8", (4000, 48), 0, 1), INDICES)
    assert lookup.stats["weight_bytes"] + lookup.stats["arena_bytes"] < 4000 * 48


@pytest.mark.parametrize("table, scales, level, copies", ["ws01", "wt02", "ws41", "vs42"])
def test_a_table_shares_the_weights_of_a_product_if_they_are_equal(table, scales, level, copies):
    body = f"""shape = Constant<value_ints=[2000, 32]>() rows = Reshape({table}, shape)
        x = com.microsoft.GatherBlockQuantized<bits=4, block_size=32>(rows, i, {scales})
        y = com.microsoft.MatMulNBits<K=64, N=2000, bits=4, block_size=32, accuracy_level={level}>(x, w, s)"""
    weights = {"w": some_bytes(2000, 2, 16), "s": random((2000, 2)) / 8, "t": random((2000, 2), seed=5) / 8}
    weights["v"] = np.concatenate([weights["w"][:-1], ~weights["w"][-1:]])
    module = assert_agrees(microsoft(f"(int64[2,n] i) => (y) {{ {body} }}", **weights), INDICES)
    assert round(module.stats["weight_bytes"] / (2000 * 40)) == int(copies)


@pytest.mark.system
@pytest.mark.parametrize("precision, tolerance", [("fp32", 1e-5), ("fp16", 3e-3)])
def test_they_stay_packed_on_cuda(precision, tolerance):
    proto, feeds = nbits(depth=256, columns=72, zeros="packed"), {"x": random((9, 256))}
    module, (want,) = tenon.compile(proto, "cuda-sm80", precision=precision), peer(proto).run(None, feeds)
    assert len(module.launches) == 1 and module.stats["weight_bytes"] < 256 * 72
    np.testing.assert_allclose(emulate(module, feeds)["y"], want, atol=tolerance * np.abs(want).max())


@pytest.mark.system
def test_cuda_rounds_the_input_too():
    proto, feeds = nbits(depth=80, columns=72, level=4), {"x": random((9, 80))}
    module, (want,) = tenon.compile(proto, "cuda-sm80"), peer(proto).run(None, feeds)
    assert module.stats["weight_bytes"] < 80 * 72
    np.testing.assert_allclose(emulate(module, feeds)["y"], want, atol=1e-5 * np.abs(want).max())


def test_packed_types_in_external_data(tmp_path):
    proto, weights = dequantised("int4", 3, 5, block=3)
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert (
        interpret(tenon.import_model(tmp_path / "m.onnx"), {"x": np.eye(3, dtype="f")})["y"].tolist()
        == weights.tolist()
    )


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("K", 200, "B must be 2128 bytes"),
        ("block_size", 24, "power of two"),
        ("bits", 3, "bits is 3"),
        ("N", 0, "above 0"),
    ],
)
def test_attributes_that_do_not_fit(name, value, words):
    proto = nbits()
    next(each for each in proto.graph.node[0].attribute if each.name == name).i = value
    with pytest.raises(tenon.TenonError, match=words):
        tenon.import_model(proto)
