"""Winograd convolutions against the interpreter's direct ones."""

import itertools

import numpy as np
import pytest

import tenon
from support.graphs import check, each_level, families, random, trace, weights
from tenon.backends import targets
from tenon.backends.cpu.layouts import Layouts
from tenon.compiler import pass_options
from tenon.ir import nn
from tenon.ir.interpreter import interpret
from tenon.ir.types import BF16, F16, F32
from tenon.ir.weights.winograd import WinogradWeights

ON = {"winograd": True}


@pytest.fixture
def force_tile(monkeypatch):
    def force(outputs):
        def winograd(self, op, shape, result):
            return WinogradWeights(shape, self.panel_width(60, shape[0], shape[1], F32), outputs)

        monkeypatch.setattr(Layouts, "winograd", winograd)

    return force


def scaled(*shape):
    return nn.constant(random(shape) / np.float32(np.prod(shape[1:]) ** 0.5))


@pytest.mark.parametrize(
    "x, w, outputs, options",
    [
        ((1, 16, 8, 8), (16, 16, 3, 3), (4, 4), {"pads": ([1, 1], [1, 1])}),
        ((2, 11, 7, 13), (19, 11, 3, 3), (2, 4), {"pads": ([0, 2], [1, 0])}),
        ((1, 3, 1, 1), (1, 3, 3, 3), (4, 2), {"pads": ([1, 1], [1, 1])}),
        ((1, 9, 17, 12), (8, 9, 5, 3), (2, 4), {"dilations": [2, 3]}),
        ((1, 8, 3, 23), (40, 8, 1, 7), (1, 2), {"pads": ([0, 3], [0, 3])}),
        ((2, 17, 131), (33, 17, 3), (6,), {"dilations": [5], "pads": ([5], [5])}),
        ((1, 8, 37), (8, 8, 5), (4,), {}),
        ((1, 8, 37), (8, 8, 4), (3,), {}),
        ((1, 64, 27, 22), (16, 64, 3, 3), (4, 4), {}),
        ((1, 9, 9, 3), (8, 9, 3, 3), (4, 4), {}),
        ((1, 16, 28, 27), (24, 16, 3, 3), (3, 5), {"strides": [2, 2], "pads": ([1, 1], [1, 1])}),
        ((2, 5, 12, 9), (8, 5, 4, 3), (3, 4), {"strides": [2, 1], "pads": ([0, 2], [1, 0])}),
        ((1, 8, 4, 40), (8, 8, 1, 3), (1, 7), {"strides": [2, 2]}),
    ],
)
def test_awkward_sizes(force_tile, x, w, outputs, options):
    force_tile(outputs)
    bias = (w[0], *[1] * (len(w) - 2))
    module = check(lambda x: nn.maximum(nn.conv(x, scaled(*w), **options) + weights(*bias), 0), x, optimizers=ON)
    assert "winograd" in families(module)


@pytest.mark.parametrize("outputs, stride", [((4, 4), 1), ((5, 3), 2)])
def test_an_outlier_or_a_nan_stays_inside_its_windows(force_tile, outputs, stride):
    force_tile(outputs)
    graph = trace(lambda x: nn.conv(x, scaled(8, 8, 3, 3), strides=[stride] * 2, pads=([1, 1], [1, 1])), (1, 8, 14, 14))
    module, x = tenon.compile(graph, optimizers=ON), random((1, 8, 14, 14))
    assert "winograd" in families(module)
    for size, row, column in itertools.product((np.nan, 1e9), range(14), range(0, 14, 3)):
        # One value, and then all from there on, which leaves only some windows of a tile small.
        for place in ((row, column), (slice(row, None), slice(column, None))):
            spoilt = x.copy()
            spoilt[0, 2][place] = size
            expected, actual = interpret(graph, {"x0": spoilt})["y0"], module.run({"x0": spoilt})["y0"]
            scale = np.maximum(abs(expected).max(1, keepdims=True), 1)
            np.testing.assert_allclose(actual / scale, expected / scale, atol=1e-4)
            assert (np.isnan(actual) == np.isnan(expected)).all()


@each_level
def test_dynamic_sizes_with_a_residual(target):
    def block(x):
        y = nn.maximum(nn.conv(x, scaled(48, 2, 1, 1)), 0)
        return nn.conv(y, scaled(48, 48, 3, 3), pads=([1, 1], [1, 1])) + y

    sizes = [dict(zip("nhw", size)) for size in [(1, 1, 1), (2, 5, 9), (1, 37, 43), (0, 3, 3)]]
    assert "winograd" in families(check(block, ("n", 2, "h", "w"), target=target, sizes=sizes, optimizers=ON))


def test_it_is_chosen_by_cost_and_can_be_switched_off():
    def compiled(size, channels, target="x86-64-v3", **optimizers):
        graph = trace(lambda x: nn.conv(x, scaled(channels, channels, 3, 3)), (1, channels, size, size))
        return families(tenon.compile(graph, target, optimizers=optimizers))

    assert "winograd" in compiled(30, 64)
    assert "winograd" not in compiled(30, 64, winograd=False)
    assert "winograd" not in compiled(4, 64)
    assert "winograd" in compiled(30, 64, "aarch64")


@pytest.mark.parametrize("target", ["x86-64", "aarch64", "armv7", "riscv64", "wasm32", "cortex-m4"])
def test_it_is_the_default_but_on_bare_metal(target):
    machine = targets.resolve(target)
    assert ("winograd" in pass_options(machine, None).enabled) == (target != "cortex-m4")
    assert "winograd" in pass_options(machine, ON).enabled


@pytest.mark.parametrize("dtype", [F32, F16, BF16])
def test_the_file_holds_the_weights_once_and_as_narrow_as_they_came(force_tile, dtype):
    force_tile((4, 4))
    w, x = (random((48, 16, 3, 3)) / 12).astype(dtype), random((1, 16, 12, 12))
    x[0, 0, 5, 5] = np.nan  # Its tiles read the stored weights.
    module = check(lambda x: nn.conv(x, nn.cast(nn.constant(w), F32)), x, optimizers={"constant_folding": False})
    assert module.stats["weight_bytes"] <= w.nbytes + 256 and module.stats["derived_bytes"] == 4 * 4 * w.size


def test_layers_in_branches_and_loops_share_what_is_derived(force_tile):
    force_tile((4, 4))

    def network(x, trips):
        def layer(x):
            return nn.conv(x, scaled(48, 48, 3, 3), pads=([1, 1], [1, 1]))

        [y] = nn.loop(trips, None, [layer(x)], lambda i, carried: (None, [layer(*carried)], []))
        return nn.cond(trips > 1, lambda: [layer(y)], lambda: [y])

    module = check(network, (1, 48, 8, 8), np.array(2))
    assert families(module).count("winograd") > 1 and module.stats["derived_bytes"] == 4 * 36 * 48 * 48


def test_infinite_weights_keep_the_direct_convolution(force_tile):
    force_tile((4, 4))
    w = random((8, 8, 3, 3))
    w[2, 3, 0, 1] = np.inf
    assert "winograd" not in families(check(lambda x: nn.conv(x, nn.constant(w)), (1, 8, 6, 6), optimizers=ON))
