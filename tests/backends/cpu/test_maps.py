"""Elementwise ops, data movement, pooling and reductions against the interpreter."""

import numpy as np
import pytest

import tenon
from support.graphs import check, each_level, random, trace, weights
from tenon.ir import nn

LENGTHS = [{"n": n} for n in (0, 1, 2, 7, 8, 9, 17, 31, 65, 131)]


@each_level
def test_elementwise_chain_at_every_length(target):
    module = check(lambda a, b: nn.maximum(a * b + 2, b) - a, (3, "n"), ("n",), target=target, sizes=LENGTHS)
    assert module.stats["kernels"] == 1


@each_level
@pytest.mark.parametrize("shape", [(), (1,), (3,), (5, 7), (2, 3, 33), (40_001,), (67, 1, 1031)])
def test_static_shapes(target, shape):
    check(lambda a, b: nn.elementwise("tanh", a) * b, shape, shape[-1:], target=target)


def test_a_dynamic_dim_may_broadcast_either_way():
    sizes = [{"n": n, "m": m} for n, m in [(1, 19), (19, 1), (19, 19), (1, 1), (0, 1)]]
    check(lambda a, b: a - b, (2, "n"), (2, "m"), sizes=sizes)


MOVES = {
    "transpose": lambda x: nn.transpose(x, (2, 0, 1)),
    "reverse": lambda x: nn.slice_axis(x, 2, x.shape[2] - 1, x.shape[2], -1),
    "every other": lambda x: nn.slice_axis(x, 2, 0, (x.shape[2] + 1) // 2, 2),
    "pad and crop": lambda x: nn.pad(x, [1, -1, 3], [0, 2, 10], -2.5),
    "concat": lambda x: nn.concat([x, weights(3, 5, 8), -x, weights(3, 5, 1)], 2),
    "concat rows": lambda x: nn.concat([x, x * 2], 1),
    "merge after transpose": lambda x: nn.reshape(nn.transpose(x, (1, 0, 2)), (5, 3 * x.shape[2])) + 1,
    "iota": lambda x: x + nn.cast(nn.iota(x.shape[2]), x.dtype) * x.shape[2],
    "broadcast": lambda x: nn.broadcast(nn.reshape(x, (3, 1, 5, x.shape[2])), (3, 4, 5, x.shape[2])),
}


@each_level
@pytest.mark.parametrize("name", MOVES)
def test_movement(target, name):
    check(MOVES[name], (3, 5, "n"), target=target, sizes=LENGTHS)


@pytest.mark.parametrize("name", MOVES)
def test_static_movement(name):
    check(MOVES[name], (3, 5, 19))


@pytest.mark.parametrize("axis", [0, 1])
def test_gathers_take_negative_indices(axis):
    rows = random((3, 11), "int32")
    check(lambda x, i: [nn.gather(x, i, axis) * 2, nn.gather_elements(x, i, axis)], (10, 19), rows)


@pytest.mark.parametrize("bad", [10, -11, 2**62, -(2**63)])
@pytest.mark.parametrize("axis", [0, 1])
def test_an_index_out_of_range_is_an_error(axis, bad):
    module = tenon.compile(trace(lambda x, i: nn.gather(x, i, axis), (10, 10), ("int64", ["n"])))
    x = random((10, 10))
    with pytest.raises(tenon.InputError, match="index is out of range"):
        module.run({"x0": x, "x1": np.array([0] * 10 + [bad])})
    np.testing.assert_array_equal(module.run({"x0": x, "x1": np.array([9, -10])})["y0"], x.take([9, 0], axis))


@each_level
@pytest.mark.parametrize("kind", ["max", "sum"])
@pytest.mark.parametrize("shape", [(1, 1, 3, 3), (2, 37, 7, 11), (1, 65, 5, 4)])
def test_pooling(target, kind, shape):
    check(lambda x: nn.pool(kind, x, [3, 2], [2, 1], [1, 2], ([1, 1], [1, 0])), shape, target=target)


def test_pooling_channels_first():
    sizes = [{"n": n} for n in (1, 9, 40)]
    options = {"sizes": sizes, "optimizers": {"layout_optimizer": False}}
    check(lambda x: nn.pool("max", x, [3, 3], pads=([1, 1], [1, 1])), (1, 2, 5, "n"), **options)


@each_level
@pytest.mark.parametrize("axes", [[2], [1], [0, 2], [0, 1, 2]])
def test_reductions(target, axes):
    check(lambda x: [nn.reduce(k, x * 2, axes) + 1 for k in ("mean", "max")], (3, 5, "n"), target=target, sizes=LENGTHS)


@pytest.mark.parametrize("length", [1, 3, 7, 8, 13, 64, 77])
def test_static_reductions(length):
    check(lambda x: [nn.reduce(kind, x, [1]) for kind in ("sum", "prod", "min")], (2, length))


def test_reductions_and_pooling_keep_nan():
    x = random((1, 3, 4, 37))
    x[0, 1, 2, 36] = x[0, 2, 0, 0] = np.nan
    check(lambda x: [nn.reduce("max", x, [3]), nn.reduce("min", x, [2]), nn.pool("max", x, [2, 2])], x)


@each_level
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_and_layer_norm(target, axis):
    def both(x, mask):
        return [nn.softmax(x / 3 + mask, axis), nn.layer_norm(x + mask, axis) * weights(5, 1)]

    assert check(both, (3, 5, "n"), ("n",), target=target, sizes=LENGTHS).stats["kernels"] <= 3


def test_row_reductions_written_out_share_one_kernel():
    def rms_norm(x):
        return x / nn.elementwise("sqrt", nn.reduce("mean", x * x, [1]) + 1e-3)

    assert check(rms_norm, (67, 1031)).stats["kernels"] == 1


def test_softmax_ignores_masked_places():
    x = random((2, 19))
    x[0, 3:], x[1, ::2] = -np.inf, np.finfo(np.float32).min
    check(nn.softmax, x)


@each_level
@pytest.mark.parametrize("perm", [(0, 2, 3, 1), (0, 3, 1, 2), (3, 2, 1, 0)])
def test_transposes_in_blocks(target, perm):
    sizes = [{"c": c, "w": w} for c, w in [(1, 1), (7, 40), (17, 3), (33, 19), (16, 16)]]
    check(lambda x, b: nn.transpose(x + b, perm) * 2, (17, "c", 3, "w"), (17, 1, 1, 1), target=target, sizes=sizes)


@each_level
@pytest.mark.parametrize("taps, stride, dilation", [(3, 1, 1), (5, 2, 1), (3, 1, 4), (19, 1, 1)])
def test_depthwise_strips_at_every_border(target, taps, stride, dilation):
    reach = taps // 2 * dilation
    options = {"strides": [stride] * 2, "dilations": [1, dilation], "pads": ([1, reach], [1, reach]), "groups": 19}
    sizes = [{"h": h, "w": w} for h, w in [(1, 1), (2, 8), (5, 9), (3, 47)]]
    check(lambda x: nn.conv(x, weights(19, 1, 3, taps), **options) * 2, (2, 19, "h", "w"), target=target, sizes=sizes)


@pytest.mark.parametrize("shape, axes", [((300, 300, 9), [0, 1]), ((90_001, 9), [0]), ((2, 3_000_001), [1])])
def test_long_sums_of_equal_values_do_not_drift(shape, axes):
    module = tenon.compile(trace(lambda x: nn.reduce("mean", x, axes), shape))
    np.testing.assert_allclose(module.run({"x0": np.full(shape, 0.1, np.float32)})["y0"], 0.1, rtol=1e-5)


def test_depthwise_with_a_costly_activation_and_ragged_channels():
    def layer(x):
        return nn.silu(nn.conv(x, weights(45, 1, 3, 3), None, None, ((1, 1), (1, 1)), 45))

    check(layer, (1, 45, 4, "w"), sizes=[{"w": 1}, {"w": 11}])
