"""Matrix products and dense convolutions against the interpreter: sizes of 1, primes, and one past a tile."""

from dataclasses import replace

import numpy as np
import pytest

from support.graphs import check, each_level, random, runnable, weights
from tenon.ir import nn
from tenon.ir.types import BF16


@each_level
@pytest.mark.parametrize("m, k, n", [(1, 1, 1), (1, 67, 131), (7, 5, 17), (13, 64, 33), (49, 3, 65), (97, 131, 1)])
def test_packed_matmul_with_epilogue(target, m, k, n):
    module = check(
        lambda x, r: nn.maximum(nn.matmul(x, weights(k, n)) + weights(n) + r, 0), (m, k), (m, n), target=target
    )
    assert module.stats["kernels"] == 1


@each_level
def test_dynamic_rows_at_every_tile_height(target):
    sizes = [{"b": 1, "m": m} for m in range(15)] + [{"b": 3, "m": 37}, {"b": 2, "m": 400}]
    check(lambda x: nn.gelu(nn.matmul(x, weights(37, 50))), ("b", "m", 37), target=target, sizes=sizes)


@each_level
def test_every_dim_dynamic(target):
    sizes = [
        dict(zip("bmkn", size)) for size in [(1, 1, 1, 1), (2, 7, 0, 3), (3, 13, 5, 17), (2, 50, 67, 129), (1, 2, 3, 0)]
    ]
    check(nn.matmul, ("b", "m", "k"), ("b", "k", "n"), target=target, sizes=sizes)


@pytest.mark.parametrize("constant", [True, False])
def test_several_blocks_and_bands(constant):
    tiny_cache = replace(runnable("native"), l2_bytes=16 * 1024)
    if constant:
        check(lambda x: nn.matmul(x, weights(31, 211)), ("m", 31), target=tiny_cache, sizes=[{"m": 1201}, {"m": 5}])
    else:
        check(nn.matmul, (2, 701, 31), (2, 31, 211), target=tiny_cache)


@pytest.mark.parametrize(
    "a, b", [((2, 1, 5, 7), (3, 7, 9)), ((5, 7), (2, 3, 7, 9)), ((7,), (2, 7, 3)), ((2, 5, 7), (7,))]
)
def test_batches_broadcast(a, b):
    check(nn.matmul, a, b)


@each_level
def test_attention_reads_and_writes_through_transposes(target):
    def attention(x):
        def heads(seed, perm):
            projected = nn.matmul(x, weights(8, 32, seed=seed))
            return nn.transpose(nn.reshape(projected, (*x.shape[:2], 2, 16)), perm)

        scores = nn.matmul(heads(1, (0, 2, 1, 3)), heads(2, (0, 2, 3, 1))) / 40.0
        mixed = nn.matmul(nn.softmax(scores), heads(3, (0, 2, 1, 3)))
        return nn.reshape(nn.transpose(mixed, (0, 2, 1, 3)), (*x.shape[:2], 32))

    sizes = [{"b": 1, "n": 1}, {"b": 3, "n": 17}, {"b": 2, "n": 65}]
    assert check(attention, ("b", "n", 8), target=target, sizes=sizes).stats["kernels"] == 2


@pytest.mark.parametrize("dtype", ["float64", "float16", BF16, "int32", "int64", "uint8"])
def test_other_dtypes(dtype):
    x, w = random((7, 11), dtype), random((11, 19), dtype)
    check(lambda a, b: [nn.matmul(a, b), nn.matmul(a, nn.constant(w))], x, w)


def test_nan_stays_in_its_row_and_column():
    x, w = random((7, 5)), random((5, 17))
    x[3, 2], w[1, 16] = np.nan, np.inf
    check(lambda a: nn.maximum(nn.matmul(a, nn.constant(w)), 0), x)


CONVOLUTIONS = {
    "stem": ((1, 3, 23, 19), (17, 3, 7, 7), {"strides": [2, 2], "pads": ([3, 3], [3, 3])}),
    "3x3": ((2, 17, 7, 7), (33, 17, 3, 3), {"pads": ([1, 1], [1, 1])}),
    "strided 1x1": ((1, 16, 9, 7), (8, 16, 1, 1), {"strides": [2, 2]}),
    "one pixel": ((1, 5, 1, 1), (1, 5, 3, 3), {"pads": ([1, 1], [1, 1])}),
    "dilated 1-d": ((2, 5, 31), (7, 5, 3), {"dilations": [3], "pads": ([0], [4])}),
    "grouped": ((1, 12, 5, 6), (15, 4, 2, 3), {"groups": 3, "pads": ([1, 0], [0, 2])}),
    "one output": ((2, 37, 19), (1, 37, 7), {"pads": ([3], [3])}),
    "3-d": ((1, 2, 4, 5, 3), (5, 2, 2, 3, 1), {"strides": [1, 2, 1]}),
    "depthwise": ((1, 37, 7, 9), (37, 1, 3, 3), {"groups": 37, "strides": [2, 1], "pads": ([1, 1], [1, 1])}),
    "depthwise doubling": ((1, 5, 6, 6), (10, 1, 3, 2), {"groups": 5}),
}


@each_level
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution(target, name):
    x, w, options = CONVOLUTIONS[name]
    bias = (w[0], *[1] * (len(w) - 2))
    check(lambda x: nn.maximum(nn.conv(x, weights(*w), **options) + weights(*bias), 0), x, target=target)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolution_channels_first_with_run_time_weights(name):
    x, w, options = CONVOLUTIONS[name]
    check(lambda x, w: nn.conv(x, w, **options), x, w, optimizers={"layout_optimizer": False})


@each_level
def test_residual_block_with_dynamic_space(target):
    def block(x):
        y = nn.conv(x, weights(16, 3, 3, 3), strides=[2, 2], pads=([1, 1], [1, 1]))
        return nn.conv(nn.maximum(y, 0), weights(16, 16, 1, 1)) + y

    sizes = [{"n": 1, "h": 1, "w": 1}, {"n": 2, "h": 13, "w": 29}, {"n": 1, "h": 64, "w": 50}]
    check(block, ("n", 3, "h", "w"), target=target, sizes=sizes)


@pytest.mark.parametrize(
    "target, groups, inputs, outputs, stride",
    [("x86-64-v3", 3, 8, 8, 1), ("x86-64-v3", 4, 4, 4, 2), ("x86-64-v3", 3, 2, 6, 1), ("x86-64-v4", 4, 5, 8, 1)],
)
def test_groups_with_one_vector_of_outputs(target, groups, inputs, outputs, stride):
    def layer(x):
        w, pads = weights(groups * outputs, inputs, 3, 3), ((1, 2), (1, 0))
        return nn.silu(nn.conv(x, w, (stride, stride), None, pads, groups) + weights(groups * outputs, 1, 1))

    check(layer, (2, groups * inputs, 5, "w"), target=target, sizes=[{"w": 1}, {"w": 24}, {"w": 29}])
    if target == "x86-64-v4":
        check(layer, (1, groups * inputs, 3, 13), target=target)


@pytest.mark.parametrize("columns", [34, 88])
def test_a_last_panel_with_spare_vectors(columns):
    check(lambda x: nn.matmul(x, weights(9, columns)) + weights(columns), (23, 9), target="x86-64-v3")
