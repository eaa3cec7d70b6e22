"""Matrix products, convolutions and attention in CUDA, at sizes of 1, primes, and one past a tile."""

import numpy as np
import pytest

from support.gpu import check, emulate, sass, sources, spills
from support.graphs import random, weights
from tenon.ir import nn
from tenon.ir.types import BF16

pytestmark = pytest.mark.system

HALF = {"precision": "fp16", "tolerance": 4e-3}
each_precision = pytest.mark.parametrize("options", [{}, HALF], ids=["fp32", "fp16"])
SAME = {"pads": ([1, 1], [1, 1])}
CONVOLUTIONS = {
    "stem": ((1, 3, 23, 19), (17, 3, 7, 7), {"strides": [2, 2], "pads": ([3, 3], [3, 3])}),
    "3x3": ((2, 16, 7, 7), (40, 16, 3, 3), SAME),
    "odd channels": ((2, 17, 7, 7), (33, 17, 3, 3), SAME),
    "strided 1x1": ((1, 16, 9, 7), (8, 16, 1, 1), {"strides": [2, 2]}),
    "one pixel": ((1, 5, 1, 1), (1, 5, 3, 3), SAME),
    "dilated 1-d": ((2, 5, 31), (7, 5, 3), {"dilations": [3], "pads": ([0], [4])}),
    "grouped": ((1, 12, 5, 6), (15, 4, 2, 3), {"groups": 3, "pads": ([1, 0], [0, 2])}),
    "3-d": ((1, 2, 4, 5, 3), (5, 2, 2, 3, 1), {"strides": [1, 2, 1]}),
    "depthwise": ((1, 37, 7, 9), (37, 1, 3, 3), {"groups": 37, "strides": [2, 1], **SAME}),
}


def extreme(dtype, *shape):
    ends = np.iinfo(dtype)
    return np.random.default_rng(shape).choice([ends.min, ends.max, 3, 77], shape).astype(dtype)


@each_precision
@pytest.mark.parametrize("m, k, n", [(1, 1, 1), (1, 67, 131), (49, 3, 65), (129, 520, 136), (97, 131, 1)])
def test_matmul_with_epilogue(m, k, n, options):
    check(lambda x, r: nn.maximum(nn.matmul(x, weights(k, n)) + weights(n) + r, 0), (m, k), (m, n), **options)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_every_dim_dynamic(dtype):
    sizes = [(1, 1, 1, 1), (2, 7, 0, 3), (3, 13, 5, 17), (2, 50, 67, 129), (1, 2, 3, 0)]
    check(nn.matmul, (dtype, ["b", "m", "k"]), (dtype, ["b", "k", "n"]), sizes=[dict(zip("bmkn", s)) for s in sizes])


@pytest.mark.parametrize("dtype", ["float64", BF16, "int32", "int64", "uint8"])
def test_other_dtypes(dtype):
    x, w = random((7, 11), dtype), random((11, 19), dtype)
    check(lambda a, b: [nn.matmul(a, b), nn.matmul(a, nn.constant(w))], x, w)


def test_nan_stays_in_its_row_and_column():
    x, w = random((7, 5), "float16"), random((5, 17), "float16")
    x[3, 2], w[1, 16] = np.nan, np.inf
    check(lambda a: nn.maximum(nn.matmul(a, nn.constant(w)), 0), x)


@each_precision
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(name, options):
    x, w, window = CONVOLUTIONS[name]
    bias = (w[0], *[1] * (len(w) - 2))
    check(lambda x: nn.maximum(nn.conv(x, weights(*w), **window) + weights(*bias), 0), x, **options)


@pytest.mark.parametrize("name", ["stem", "grouped", "depthwise"])
def test_convolution_channels_first_with_run_time_weights(name):
    x, w, window = CONVOLUTIONS[name]
    check(lambda x, w: nn.conv(x, w, **window), x, w, optimizers={"layout_optimizer": False})


@pytest.mark.parametrize(
    "target", ["cuda-sm75", "cuda-sm80", "cuda-sm86", "cuda-sm89", "cuda-sm90", "cuda-sm100", "cuda-sm120"]
)
def test_fp16_uses_tensor_cores_without_spills(target, tmp_path):
    def block(x):
        y = nn.conv(x, weights(16, 3, 3, 3), strides=[2, 2], **SAME)
        return nn.conv(nn.maximum(y, 0), weights(16, 16, 3, 3), **SAME) + y

    sizes = [{"n": 1, "h": 1, "w": 1}, {"n": 2, "h": 13, "w": 29}]
    listings = sass(check(block, ("n", 3, "h", "w"), sizes=sizes, target=target, **HALF), tmp_path)
    assert ["HMMA" in text for name, text in listings.items() if "conv" in name] == [True, True]
    assert not any(map(spills, listings.values()))


def test_bf16_uses_tensor_cores(tmp_path):
    module = check(lambda x: nn.matmul(x, weights(72, 40)), (33, 72), precision="bf16", tolerance=2e-2)
    assert any("HMMA.16816.F32.BF16" in text for text in sass(module, tmp_path).values())


@pytest.mark.parametrize("target", ["cuda-sm75", "cuda-sm80"])
def test_integer_sums_are_exact_on_tensor_cores(target, tmp_path):
    def products(x, image):
        def constant(*shape):
            return nn.constant(extreme("int8", *shape).astype(np.int32))

        x, image = nn.cast(x, "int32") - 201, nn.cast(image, "int32") - 7
        return [nn.matmul(x, constant(67, 41)), nn.conv(image, constant(20, 16, 3, 3), strides=(2, 1), **SAME)]

    module = check(products, extreme("uint8", 13, 67), extreme("int8", 2, 16, 7, 9), target=target)
    assert sum("IMMA" in text for text in sass(module, tmp_path).values()) == 2


def test_integer_sums_are_exact_for_unsigned_weights_with_a_zero_point():
    def products(x, image):
        left, right = (
            nn.constant(extreme("uint8", *shape).astype(np.int32) - 100) for shape in ((67, 41), (9, 16, 3, 3))
        )
        return [nn.matmul(nn.cast(x, "int32") - 201, left), nn.conv(nn.cast(image, "int32") - 7, right, **SAME)]

    check(products, extreme("uint8", 13, 67), extreme("int8", 2, 16, 7, 9))


@pytest.mark.parametrize("options", [{}, HALF], ids=["fp32", "fp16"])
def test_a_stem_is_copied_in_the_background_and_spreads_no_infinity(options):
    x, w, window = CONVOLUTIONS["stem"]
    module = check(lambda x: nn.conv(x, weights(*w), **window), x, **options)
    assert [text.count("copy_soon") for name, text in sources(module).items() if "conv" in name] == [2]
    image = random(x)
    image[0, 2, 0, 0] = np.inf
    assert np.isfinite(emulate(module, {"x0": image})["y0"]).all((0, 1)).sum() == 12 * 10 - 2 * 2


@pytest.mark.parametrize("is_quantised_here", [False, True])
def test_a_quantised_stem_is_exact_on_tensor_cores(is_quantised_here, tmp_path):
    def stem(x):
        x = nn.cast(x, "uint8")
        w = nn.constant(extreme("int8", 20, 3, 3, 3).astype(np.int32))
        return nn.conv(nn.cast(x, "int32") - 114, w, strides=(2, 2), **SAME)

    module = check(stem, extreme("uint8", 1, 3, 9, 11).astype(np.float32 if is_quantised_here else np.uint8))
    assert sum("IMMA" in text for text in sass(module, tmp_path).values()) == 1
    assert [text.count("copy_soon") for name, text in sources(module).items() if "conv" in name] == [2]
